#include "prov/tcp/outage.hpp"

#include <algorithm>

namespace weft::tcp {
namespace {

// A peer that has closed its endpoint refuses too. It needs this long to dial, and deliver what it had sent.
constexpr milliseconds refusal_grace(300);
// Its call takes this many polls to be heard, however far apart they are.
constexpr unsigned refusal_checks = 3;

milliseconds last_round_time() noexcept {
    return std::min(peer_timeout() / 8, milliseconds(1000));
}

} // namespace

milliseconds silence_limit(size_t paths) noexcept {
    return std::min(peer_timeout() / 4, milliseconds(paths > 1 ? 1000 : 3000));
}

void Outage::note_life(Time now) noexcept {
    deadline_ = now + peer_timeout();
    last_round_ = false;
    refused_at_.reset();
    probe_.reset();
}

void Outage::redial(Time now) noexcept {
    for (size_t path = 0; path != dialler_.path_count(); ++path)
        dialler_.dial(path, Join::Purpose::resume, now);
}

Outage::Verdict Outage::judge(Time now, bool connected) noexcept {
    if (dialler_.peer_is_busy()) {
        note_life(now);
        return Verdict::waiting;
    }
    if (dialler_.refused() && !connected) {
        if (!refused_at_) {
            refused_at_ = now;
            checks_since_refusal_ = 0;
        }
        const bool certain = ++checks_since_refusal_ > refusal_checks && now - *refused_at_ >= refusal_grace;
        return certain ? Verdict::dead : Verdict::waiting;
    }
    // A full backlog drops dials as a dead network does.
    if (!probe_ && dialler_.path_count() != 0 && dialler_.path(0).proven && !last_round_)
        probe_.emplace(dialler_.path(0).destination, now);
    if (probe_ && !connected && probe_->check(now, peer_timeout()) == DialProbe::Verdict::busy)
        note_life(now);
    if (now < deadline_)
        return Verdict::waiting;
    // This program may have computed for all of the time, so the last round gets time of its own.
    if (!std::exchange(last_round_, true)) {
        deadline_ = now + last_round_time();
        dialler_.reset();
        redial(now);
        return Verdict::waiting;
    }
    probe_.reset();
    return Verdict::unreachable;
}

Time Outage::next_deadline(Time now) const noexcept {
    const Time soon = refused_at_ ? now + refusal_grace / refusal_checks : Time::max();
    return std::min({dialler_.next_deadline(now), deadline_ > now ? deadline_ : Time::max(), soon});
}

} // namespace weft::tcp
