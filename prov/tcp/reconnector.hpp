// Keeps an established link connected. After a reset, or silence on any rail, either end dials every path. The first
// connection to be answered replaces all others, and both ends replay what the other lacks. The end that dialled first
// also adds rails, and wins if both ends commit at once.
#pragma once

#include "prov/tcp/outage.hpp"
#include "prov/tcp/output.hpp"
#include "prov/util/engine/link.hpp"

namespace weft::tcp {

class TcpLink;
class TcpTransport;

// It is listed with its transport while it has a deadline.
class Reconnector final : public ListNode<>, Reactor::Handler {
public:
    // `listener` is where the peer listens on the first connection's host. There is none behind NAT.
    Reconnector(TcpLink& link, TcpTransport& transport, const JoinKey& key, const std::optional<SockAddr>& listener);
    Reconnector(const Reconnector&) = delete;
    Reconnector& operator=(const Reconnector&) = delete;
    ~Reconnector() { List<Reconnector>::exclude(*this); }

    const JoinKey& key() const noexcept { return dialler_.key(); }
    const Path& first_path() const noexcept { return first_; }
    JoinDialler dialler_for_closing() const { return dialler_.for_closing(round_trip_); }
    bool has_outage() const noexcept { return outage_.has_value(); }
    bool is_suspended() const noexcept { return suspended_at_.has_value(); }
    // Whether a rail is about to be added, which the peer may be using already.
    bool expects_rail() const noexcept { return dialler_.committed(); }
    size_t describe_rails(std::span<Link::RailState> states) const noexcept;

    // Needs the output's lock.
    void on_addresses(std::vector<SockAddr> theirs);
    void on_bulk(size_t size) noexcept;
    // A connection has failed with `error`.
    void on_break(int error) noexcept;
    // For several times a second while the link is in use.
    void check(Time now) noexcept;
    void tick(Time now) noexcept;
    Time next_deadline() const noexcept { return due_; }
    // The link has ended.
    void stop() noexcept;

    // For the JoinListener. The first returns the epoch, which is given back with the proof.
    uint64_t on_request() noexcept;
    void on_proof(Join& join, const Join::Claims& theirs, uint64_t epoch);

private:
    void on_ready(uint32_t /*events*/) noexcept override { advance(coarse_now()); }
    void advance(Time now) noexcept;
    void wake_at(Time deadline) noexcept;
    void begin_outage(Time now, milliseconds time_limit) noexcept;
    void review_silence(Time now) noexcept;
    void judge(Time now) noexcept;
    void add_rails(Time now) noexcept;
    bool is_free(const Path& path) const noexcept;
    void answer_challenge(Join::Purpose purpose, Time now) noexcept;
    Join::Claims own_claims() const noexcept;
    void take(Join& join, const Join::Claims& theirs) noexcept;
    bool is_stuck(const Join::Claims& theirs, Time now) noexcept;
    // A bit for the local interface of each rail.
    uint32_t interfaces_of(RailMask rails) const noexcept;
    void report_changes(RailMask added) noexcept;

    TcpLink& link_;
    TcpTransport& transport_;
    // The first connection's.
    Path first_;
    std::chrono::microseconds round_trip_;
    JoinDialler dialler_;
    std::optional<Outage> outage_;
    std::optional<Time> suspended_at_;
    Time due_;
    uint64_t epoch_ = 0;
    bool has_addresses_ = false;
    bool stopped_ = false;
    size_t bulk_bytes_ = 0;
    // The lead is moved to a quicker rail no sooner than this.
    Time next_move_;
    // Interfaces that have been silent in this outage, and those that have been reported as lost.
    uint32_t silent_ = 0;
    uint32_t lost_ = 0;
    // Since when silence has had the link resumed at the same position.
    bool was_silent_ = false;
    std::optional<Time> stuck_since_;
    uint64_t stuck_at_ = 0;
};

} // namespace weft::tcp
