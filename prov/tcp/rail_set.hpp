// The connections that carry a link at present. They are added one by one, and only ever closed together.
#pragma once

#include "prov/tcp/output.hpp"
#include "prov/tcp/path.hpp"
#include "prov/tcp/rail_scheduler.hpp"
#include "prov/util/os/reactor.hpp"

namespace weft::tcp {

struct Rail {
    Fd socket;
    // Unset on a link's first connection until the link is established.
    SockAddr local;
    SockAddr remote;
    LivenessCheck liveness;
    std::optional<Reactor::Watch> watch;
};

class RailSet {
public:
    // One handler hears of all the sockets, so an event that was fetched before its socket closed does no harm.
    RailSet(Reactor& reactor, Reactor::Handler& handler) noexcept : reactor_(reactor), handler_(handler) {}

    size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }
    Rail& operator[](size_t rail) const noexcept { return *rails_[rail]; }

    // The socket is watched for `events`, and for failure.
    void add(Fd socket, uint32_t events);
    void note_addresses(size_t rail) noexcept;
    // Resets the connections.
    void abort() noexcept;
    // Stops watching, and gives up the sockets.
    std::array<Fd, max_rails> release() noexcept;

    void watch(RailMask readable, RailMask writable) noexcept;
    bool any_failed() const noexcept;
    // The rails on which the peer's kernel hasn't answered for `patience`.
    RailMask silent(Time now, milliseconds patience) noexcept;
    // The rails that keep-alive probes have found silent.
    RailMask timed_out() const noexcept;
    size_t bytes_queued() const noexcept;
    size_t bytes_at_risk() const noexcept;
    // A rail whose round trip is much shorter than the lead's, or 0.
    size_t quickest() const noexcept;

    // These need two rails or more, and the output's lock.
    std::optional<RailScheduler::Chunk> schedule(const Output& output, size_t left, size_t total) noexcept;
    Time next_schedule() const noexcept { return scheduler_->next_deadline(Clock::now()); }

private:
    std::span<const std::unique_ptr<Rail>> all() const noexcept { return std::span(rails_).first(size_); }

    Reactor& reactor_;
    Reactor::Handler& handler_;
    size_t size_ = 0;
    std::array<std::unique_ptr<Rail>, max_rails> rails_;
    std::unique_ptr<RailScheduler> scheduler_;
};

} // namespace weft::tcp
