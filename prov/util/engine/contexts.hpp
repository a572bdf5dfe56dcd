// An engine's transmit and receive contexts. A plain endpoint uses the first of each, and collectives the last.
#pragma once

#include "prov/util/engine/match_queues.hpp"

namespace weft {

class Contexts {
public:
    explicit Contexts(UnexpectedOwner& owner) noexcept : first_(owner) {}

    TxContext& tx(size_t index) noexcept { return tx_[index]; }
    // Made on first use, since a message may come before its context is opened.
    RxContext& rx(size_t index) { return index == 0 ? first_.rx : other_rx(index); }
    RxContext& first_rx() noexcept { return first_.rx; }
    MatchQueues& first_queues() noexcept { return first_.queues; }

    bool is_for_collectives(const RxContext& rx) const noexcept { return others_.back() && &others_.back()->rx == &rx; }

    template <class Visit>
    void for_each_rx(Visit visit) {
        visit(first_.rx);
        for (const auto& context : others_)
            if (context)
                visit(context->rx);
    }

private:
    struct OwnQueues {
        explicit OwnQueues(UnexpectedOwner& owner) noexcept : rx{&queues, &owner} {}
        MatchQueues queues;
        RxContext rx;
    };

    [[gnu::noinline]] RxContext& other_rx(size_t index) {
        std::unique_ptr<OwnQueues>& context = others_[index - 1];
        if (!context)
            context = std::make_unique<OwnQueues>(*first_.rx.owner);
        return context->rx;
    }

    OwnQueues first_;
    std::array<std::unique_ptr<OwnQueues>, wire::collective_context> others_;
    std::array<TxContext, wire::collective_context + 1> tx_;
};

} // namespace weft
