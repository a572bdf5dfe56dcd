// The records that a rail has sent and the peer may not have yet, packet by packet, for replay on another rail.
#pragma once

#include "prov/util/base/fifo.hpp"
#include "prov/verbs/packets.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class Retention {
public:
    // Makes room for one keep(). Returns false if there is no memory.
    bool reserve() noexcept { return entries_.reserve(1); }

    // A packet that is too long to go inline is only referred to: the send queue has it until `request` completes.
    void keep(const Packet& packet, uint64_t request) noexcept {
        Entry& entry = entries_.push();
        entry.request = request;
        entry.size = packet.size - sizeof(PacketHeader);
        entry.lent = packet.data + sizeof(PacketHeader);
        if (entry.size <= entry.small.size())
            std::memcpy(entry.small.data(), entry.lent, entry.size);
    }

    void drop_up_to(uint64_t request) noexcept {
        while (!entries_.empty() && entries_.front().request <= request)
            entries_.pop();
    }

    // Stops referring to the send queue's packets. Returns false if there is no memory.
    bool copy_lent() noexcept {
        for (size_t index = 0; index != entries_.size(); ++index) {
            Entry& entry = entries_[index];
            if (entry.size <= entry.small.size())
                continue;
            entry.copy.reset(new (std::nothrow) std::byte[entry.size]);
            if (!entry.copy)
                return false;
            std::memcpy(entry.copy.get(), entry.lent, entry.size);
        }
        return true;
    }

    bool empty() const noexcept { return entries_.empty(); }
    // How many packets came before the first that is kept.
    uint64_t dropped() const noexcept { return entries_.popped(); }

    // These two follow copy_lent().
    Bytes front() noexcept {
        const Entry& entry = entries_.front();
        return {entry.copy ? entry.copy.get() : entry.small.data(), entry.size};
    }
    void pop() noexcept {
        entries_.front().copy.reset();
        entries_.pop();
    }

private:
    struct Entry {
        uint64_t request;
        size_t size;
        const std::byte* lent;
        OwnedBytes copy;
        std::array<std::byte, Device::largest_inline - sizeof(PacketHeader)> small;
    };

    Fifo<Entry> entries_;
};

} // namespace weft::verbs
