// Redials a link that has lost its connections, or hears nothing on one, and judges from the answers what has become
// of the peer.
#pragma once

#include "prov/tcp/join_dialler.hpp"
#include "prov/tcp/probe.hpp"

namespace weft::tcp {

class Outage {
public:
    enum class Verdict : uint8_t { waiting, unreachable, dead };

    // The peer is unreachable once nothing has been heard of it for `patience`.
    Outage(JoinDialler& dialler, Time now, milliseconds patience) noexcept
        : dialler_(dialler), deadline_(now + patience) {
        dialler.reset();
    }

    // Dials the paths that are due.
    void redial(Time now) noexcept;
    // Follows JoinDialler::advance(). A peer that has closed its endpoint refuses dials and may still be sending, so
    // a link that is `connected` is never found dead.
    Verdict judge(Time now, bool connected) noexcept;
    // The peer has shown that it lives.
    void note_life(Time now) noexcept;
    Time next_deadline(Time now) const noexcept;

private:
    JoinDialler& dialler_;
    Time deadline_;
    // Set once all paths have been dialled for the last time before the deadline.
    bool last_round_ = false;
    std::optional<Time> refused_at_;
    unsigned checks_since_refusal_ = 0;
    std::optional<DialProbe> probe_;
};

// How long a connection may go unanswered before the peer is dialled. With one path, TCP gets longer to recover.
milliseconds silence_limit(size_t paths) noexcept;

inline constexpr const char* silent_network = "the network has been silent for too long (FI_PEER_TIMEOUT_MS)";
inline constexpr const char* peer_died = "it has died, or exited without closing its endpoint";

} // namespace weft::tcp
