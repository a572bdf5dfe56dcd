// An engine with its transport. Only the poll loop and the path of a small send know the transport's type.
#pragma once

#include "prov/util/engine/engine.hpp"

namespace weft {

// `Links` are the kinds of link that get a small send without a virtual call.
template <Transport T, class... Links>
class EngineOver final : public Engine {
public:
    template <class... Arguments>
    explicit EngineOver(const EngineSetup& setup, Arguments&&... arguments)
        : Engine(setup), transport_(*this, std::forward<Arguments>(arguments)...) {}

    ~EngineOver() override { shut_down(); }

    T& transport() noexcept { return transport_; }
    Dialler& dialler() noexcept override { return transport_; }
    // Another thread may be polling without a lock, so the transport is told by the next arm().
    void allow_sleep() override { reactor().allow_sleep(); }

    [[gnu::always_inline]] bool try_tiny(const SimpleSend& send) noexcept {
        using First = std::tuple_element_t<0, std::tuple<Links...>>;
        if constexpr (SlottedLink<First>) {
            Peer* peer = peers().cached(send.to.address);
            return peer && Transmitter::try_tiny<First>(*peer, send);
        }
        return false;
    }

    // Needs the lock. Returns false, having done nothing, if the send must go through submit().
    [[gnu::always_inline]] bool try_send(TxContext& tx, const SimpleSend& send) noexcept {
        Peer* peer = peers().cached(send.to.address);
        return peer && (transmitter().template try_send<Links>(*peer, tx, send) || ...);
    }

    void progress() noexcept override {
        if (mutex().needed())
            return progress_locked();
        const bool worked = transport_.poll();
        if (const bool paused = throttle_.step(worked); paused || has_deferred_work(worked)) [[unlikely]]
            return finish_progress(worked, paused);
        // Even a read that finds nothing may have looked up where its bytes would land.
        target().release();
        if (worked)
            triggers().run();
    }

    bool arm() noexcept override {
        bool idle = false;
        {
            const Entry entry(*this);
            if (!std::exchange(has_slept_, true)) {
                transport_.allow_sleep();
                // A peer may be sending just now, unaware that it must wake this side.
                if (!connector().channels().empty())
                    reactor().wake_by(coarse_now());
            }
            if (prepare_to_sleep()) {
                idle = transport_.arm() && sleep_stands();
                // The transport's last look may have taken in a message, whose acknowledgement is now owed.
                if (!idle)
                    flush_channels(true);
            }
        }
        idle = idle && !triggers().due();
        triggers().run();
        return idle;
    }

private:
    [[gnu::noinline]] void progress_locked() noexcept {
        {
            const Entry entry(*this);
            drive();
        }
        triggers().run();
    }

    [[gnu::noinline]] void finish_progress(bool worked, bool paused) noexcept {
        finish_round(worked, paused);
        target().release();
        triggers().run();
    }

    bool drive() noexcept override {
        const bool worked = transport_.poll();
        return finish_round(worked, throttle_.step(worked));
    }

    bool finish_round(bool worked, bool paused) noexcept {
        if (paused && throttle_.reactor_due())
            worked |= poll_fds();
        return has_deferred_work(worked) ? flush_channels(worked) : worked;
    }

    void drain() noexcept override { transport_.drain(); }

    [[gnu::noinline]] bool poll_fds() noexcept {
        const bool worked = reactor().dispatch();
        const Time now = coarse_now();
        if (tick(now))
            transport_.tick(now);
        set_poll_budget(transport_.poll_budget(), now);
        return worked;
    }

    T transport_;
    bool has_slept_ = false;
};

} // namespace weft
