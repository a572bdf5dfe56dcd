// What makes and polls an endpoint's links. The engine knows its transport's final type, so poll() is no virtual call.
#pragma once

#include "prov/util/engine/link.hpp"
#include "prov/util/os/clock.hpp"

namespace weft {

// How many polls may pass between looks at the Reactor, which cost a system call. It is also looked at on every tick
// of the coarse clock.
struct PollBudget {
    // Polls in a row that find nothing.
    unsigned idle;
    unsigned total;
};

class Transport {
public:
    Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    virtual ~Transport() = default;

    // Binds `wanted`, or a name of its choice where that leaves one, and returns it. A later call replaces the first.
    virtual Name listen(const Name& wanted) = 0;
    // Never blocks. `attempt` counts the links to this peer that were dropped in their handshake. Throws an Error, with
    // FI_EAGAIN to be called again later. Null means the same, and costs less where many dials must wait.
    virtual std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) = 0;

    // Writes what is held, then reads the busy links. Returns whether anything happened.
    virtual bool poll() noexcept = 0;
    // Whether this poll is so close to the last look at the Reactor that the next one can wait.
    virtual bool is_pausing() const noexcept { return false; }
    // Called when the coarse clock has moved.
    virtual void tick(Time now) noexcept = 0;
    virtual PollBudget poll_budget() const noexcept = 0;
    // Makes new input, and room on a link that was full, wake the Reactor. Returns false if there is some already.
    virtual bool arm() noexcept = 0;
    // Every link has said goodbye: stop listening, and wait a second at most for what is still to leave.
    virtual void drain() noexcept = 0;
};

} // namespace weft
