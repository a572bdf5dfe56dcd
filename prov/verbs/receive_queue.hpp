// A receive queue and its packets: an SRQ, or one queue pair's own. Links book receives before they let a peer send.
// That many packets are always either posted, or received and waiting for a link to read them.
#pragma once

#include "prov/verbs/packets.hpp"
#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class ReceiveQueue {
public:
    // Receives are posted this many at a time, so the pool has as many beyond what is booked.
    static constexpr size_t batch = PacketPool::step;

    ReceiveQueue(Device& device, size_t capacity) noexcept
        : capacity_(capacity), packets_(device, packet_size, capacity) {}

    // One of these makes it post. The queue pair must be destroyed first.
    void create_srq(const Device& device);
    void attach(ibv_qp& pair) noexcept;

    ibv_srq* srq() const noexcept { return srq_.get(); }
    size_t capacity() const noexcept { return capacity_; }
    size_t booked() const noexcept { return booked_; }
    bool broken() const noexcept { return post_failed_; }

    // Throws if there is no memory for them.
    void book(size_t count);
    bool try_book(size_t count) noexcept {
        if (booked_ + count + batch > packets_.total() && !grow(count))
            return false;
        booked_ += count;
        return true;
    }
    // Books one that has no packet. If all that are booked are used at once, a sender's device has to retry.
    void overbook() noexcept { ++booked_; }
    void unbook(size_t count) noexcept { booked_ -= count; }

    void recycle(Packet& packet) noexcept {
        packets_.give(packet);
        if (packets_.spare() >= batch)
            post();
    }

private:
    bool grow(size_t count) noexcept;
    void post() noexcept;

    size_t capacity_;
    PacketPool packets_;
    Owned<ibv_srq> srq_;
    ibv_qp* pair_ = nullptr;
    size_t booked_ = 0;
    bool post_failed_ = false;
};

} // namespace weft::verbs
