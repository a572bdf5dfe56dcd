// The memory of unexpected messages, and its charge on the budget.
#pragma once

#include "prov/util/engine/flow_control.hpp"
#include "prov/util/engine/spare_blocks.hpp"

namespace weft {

class UnexpectedStore {
public:
    UnexpectedStore(FlowControl& flow, Statistics& statistics) noexcept : flow_(flow), statistics_(statistics) {}

    // Queues a message for matching, with room for so much of its payload.
    UnexpectedMessage& keep(const Envelope& envelope, size_t room) {
        const bool small = room <= small_payload && (room != 0 || envelope.size == 0);
        const MutableBytes block = small ? MutableBytes() : large_.take(sizeof(UnexpectedMessage) + room);
        auto* message = new (small ? small_.take() : block.data()) UnexpectedMessage;
        message->block_size = static_cast<uint32_t>(block.size());
        message->envelope = envelope;
        message->capacity = static_cast<uint32_t>(small ? small_payload : room);
        flow_.hold(*envelope.peer, room);
        envelope.rx->match_queues->queues(envelope.flags).unexpected.push(*message);
        ++statistics_.unexpected_messages;
        return *message;
    }

    // It must be off its queue.
    void release(UnexpectedMessage& message) noexcept {
        if (message.rendezvous_payload)
            flow_.release_rendezvous(message.envelope.size);
        flow_.release(*message.envelope.peer, 1, credit_cost(message.capacity));
        const size_t block_size = message.block_size;
        message.~UnexpectedMessage();
        if (block_size == 0)
            small_.give(&message);
        else
            large_.give({reinterpret_cast<std::byte*>(&message), block_size});
    }

    SpareBlocks& spares() noexcept { return large_; }

private:
    // Messages with no more payload than this share one size of block.
    static constexpr size_t small_payload = 32;

    FlowControl& flow_;
    Statistics& statistics_;
    BlockCache<sizeof(UnexpectedMessage) + small_payload> small_;
    SpareBlocks large_;
};

} // namespace weft
