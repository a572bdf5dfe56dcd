// Takes an endpoint's incoming connections through the acceptor's side of a Join, and gives each to its link.
#pragma once

#include "prov/tcp/join.hpp"
#include "prov/util/os/reactor.hpp"

#include <list>

namespace weft::tcp {

class TcpTransport;

class JoinListener final : Reactor::Handler {
public:
    explicit JoinListener(TcpTransport& transport) noexcept : transport_(transport) {}

    // `start` has been read from the socket already.
    void add(Fd socket, Bytes start) noexcept;
    void clear() noexcept { callers_.clear(); }
    // Drops the callers that have taken too long.
    void tick(Time now) noexcept;
    Time next_deadline() const noexcept;

private:
    struct Caller {
        explicit Caller(Join started) noexcept : join(std::move(started)) {}

        Join join;
        Time since = coarse_now();
        // The link's, when the caller was challenged.
        std::optional<uint64_t> epoch;
        std::optional<Reactor::Watch> watch;
    };

    void on_ready(uint32_t events) noexcept override;
    // Returns whether the caller is finished with.
    bool hear(Caller& caller) noexcept;

    TcpTransport& transport_;
    // Oldest first.
    std::list<Caller> callers_;
};

} // namespace weft::tcp
