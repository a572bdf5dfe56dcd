// Registered buffers of our own, on the adapter's NUMA node.
#pragma once

#include "prov/util/base/list.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/verbs/device.hpp"

namespace weft::verbs {

// Zeroed pages that a forked child doesn't get.
class RegisteredMemory {
public:
    RegisteredMemory(Device& device, size_t size, unsigned access);

    std::byte* data() const noexcept { return pages_.get(); }
    const ibv_mr& region() const noexcept { return *region_; }

private:
    struct Unmap {
        size_t size;
        ForkGuard fork_guard;
        void operator()(std::byte* data) const noexcept;
    };

    std::unique_ptr<std::byte, Unmap> pages_;
    Owned<ibv_mr> region_;
};

struct Packet : ListNode<> {
    std::byte* data = nullptr;
    uint32_t key = 0;
    // How much of it is filled.
    uint32_t size = 0;

    ibv_sge span(size_t length) const noexcept {
        return {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(length), key};
    }
};

// Packets of one size. It grows by one registration at a time, and never shrinks.
class PacketPool {
public:
    static constexpr size_t step = 16;

    PacketPool(Device& device, size_t packet_size, size_t limit) noexcept
        : device_(device), packet_size_(packet_size), limit_(limit) {}

    size_t total() const noexcept { return total_; }
    size_t spare() const noexcept { return spare_count_; }
    // Adds at least `count` packets, or throws.
    void grow(size_t count);
    // After a failure, which is logged, it doesn't try again for a while.
    bool try_grow(size_t count) noexcept;

    // Needs a spare one. It is the one that was used last.
    Packet& take() noexcept {
        --spare_count_;
        Packet& packet = spares_.back();
        List<Packet>::remove(packet);
        return packet;
    }

    void give(Packet& packet) noexcept {
        ++spare_count_;
        spares_.push_back(packet);
    }

    // Posts all the spare packets as receives, `step` to a call. Returns false if the device refuses.
    bool post_spares(ibv_srq& queue) noexcept;
    bool post_spares(ibv_qp& queue) noexcept;
    // The packet of such a receive, with its size set. Null for a send's completion, whose identifier is a number.
    static Packet* received_by(const ibv_wc& completion) noexcept {
        if ((completion.wr_id & receive_bit) == 0)
            return nullptr;
        auto* packet = reinterpret_cast<Packet*>(completion.wr_id & ~receive_bit); // NOLINT(performance-no-int-to-ptr)
        packet->size = completion.byte_len;
        return packet;
    }

private:
    static constexpr uint64_t receive_bit = uint64_t{1} << 63;

    template <class Post>
    bool post_all(Post post) noexcept;

    struct Slab {
        RegisteredMemory memory;
        std::vector<Packet> packets;
    };

    Device& device_;
    size_t packet_size_;
    size_t limit_;
    size_t total_ = 0;
    size_t spare_count_ = 0;
    List<Packet> spares_;
    std::vector<Slab> slabs_;
    Time retry_at_;
};

} // namespace weft::verbs
