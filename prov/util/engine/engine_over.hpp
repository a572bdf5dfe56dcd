// An engine with its transport. Only the poll loop and the path of a small send know the transport's type.
#pragma once

#include "prov/util/engine/engine.hpp"
#include "prov/util/engine/inline_send.hpp"

namespace weft {

// `Links` are the kinds of link that get a small send without a virtual call.
template <std::derived_from<Transport> T, class... Links>
class EngineOver final : public Engine {
public:
    template <class... Arguments>
    explicit EngineOver(const EngineSetup& setup, Arguments&&... arguments)
        : Engine(setup), transport_(link_events(), std::forward<Arguments>(arguments)...) {}

    ~EngineOver() override { shut_down(); }

    T& transport() noexcept { return transport_; }

    [[gnu::always_inline]] bool try_tiny(const SimpleSend& send) noexcept {
        using First = std::tuple_element_t<0, std::tuple<Links...>>;
        if constexpr (SlottedLink<First>) {
            Peer* peer = peers_.cached(send.to.address);
            return peer && send_tiny<First>(*peer, send);
        }
        return false;
    }

    // Needs the lock. Returns false, having done nothing, if the send must go through submit().
    [[gnu::always_inline]] bool try_send(TxContext& tx, const SimpleSend& send) noexcept {
        Peer* peer = peers_.cached(send.to.address);
        if (!peer)
            return false;
        if ((is_ready<Links>(*peer) || ...)) [[likely]]
            return (send_inline<Links, wire::Kind::message>(transmitter_, *peer, tx, send) || ...);
        return send_on_other_link(*peer, tx, SimpleSend(send));
    }

    bool progress() noexcept override {
        if (mutex().needed())
            return progress_locked();
        bool worked = false;
        {
            const RegionAccess::Scope scope(regions_);
            worked = run_round();
        }
        triggers_.run();
        return worked;
    }

    bool arm() noexcept override {
        bool idle = false;
        {
            const Entry entry(*this);
            idle = prepare_to_sleep();
        }
        idle = idle && !triggers_.due();
        triggers_.run();
        return idle;
    }

private:
    Transport& base_transport() noexcept override { return transport_; }
    bool drive() noexcept override { return run_round(); }

    [[gnu::always_inline]] bool run_round() noexcept {
        const bool worked = transport_.poll();
        if (throttle_.step(worked) && must_poll_fds()) [[unlikely]]
            return finish_round(poll_fds() || worked);
        return finish_round(worked);
    }

    [[gnu::noinline]] bool progress_locked() noexcept {
        bool worked = false;
        {
            const Entry entry(*this);
            count_poll();
            worked = drive();
        }
        triggers_.run();
        return worked;
    }

    [[gnu::noinline]] bool send_on_other_link(Peer& peer, TxContext& tx, const SimpleSend& send) noexcept {
        return send_inline<Link, wire::Kind::message>(transmitter_, peer, tx, send);
    }

    T transport_;
};

} // namespace weft
