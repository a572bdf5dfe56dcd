// What is left to send of a link whose endpoint has closed, or whose process is ending. It discards input, and if its
// connections fail it dials the peer and resumes.
#pragma once

#include "prov/tcp/outage.hpp"
#include "prov/tcp/retention.hpp"
#include "prov/util/os/linger.hpp"

namespace weft::tcp {

class ClosingStream {
public:
    struct Remains {
        // By rail. All are empty if the connections have failed.
        std::array<Fd, max_rails> sockets;
        Retention retention;
        std::array<char, 64> peer{};
        // Unless the link can't be resumed.
        std::optional<JoinDialler> dialler{};
        // The last position that the peer may have had a receipt for.
        uint64_t received = 0;
        // How long the network may stay silent.
        milliseconds time_limit{};
    };

    using Progress = LingerProgress;

    explicit ClosingStream(Remains remains) noexcept : remains_(std::move(remains)) {}
    ClosingStream(const ClosingStream&) = delete;
    ClosingStream& operator=(const ClosingStream&) = delete;

    // Never blocks.
    Progress serve() noexcept;
    void report_loss(const char* cause) const noexcept;

private:
    bool connected() const noexcept { return static_cast<bool>(remains_.sockets[0]); }
    Progress transfer() noexcept;
    bool is_silent(Time now) noexcept;
    Progress resume(Time now) noexcept;
    void disconnect() noexcept;

    Remains remains_;
    size_t at_risk_ = 0;
    std::array<LivenessCheck, max_rails> liveness_;
    std::optional<Outage> outage_;
};

} // namespace weft::tcp
