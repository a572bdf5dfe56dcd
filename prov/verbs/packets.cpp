#include "prov/verbs/packets.hpp"

#include "prov/util/base/error.hpp"
#include "prov/verbs/provider.hpp"

#include <climits>
#include <numaif.h>
#include <sys/mman.h>

namespace weft::verbs {

RegisteredMemory::RegisteredMemory(Device& device, size_t size, unsigned access) : pages_(nullptr, Unmap{size}) {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        throw_errno("map packet buffers");
    pages_.reset(static_cast<std::byte*>(pages));
    checked(madvise(pages, size, MADV_DONTFORK), "keep packet buffers from a fork");
    // Where this is forbidden, the pages come from the caller's node.
    constexpr int mask_bits = sizeof(unsigned long) * CHAR_BIT;
    if (const int node = device.numa_node(); node >= 0 && node < mask_bits) {
        const unsigned long mask = 1UL << node;
        mbind(pages, size, MPOL_PREFERRED, &mask, mask_bits + 1, 0);
    }
    region_ = device.register_memory({data(), size}, access);
}

void RegisteredMemory::Unmap::operator()(std::byte* data) const noexcept {
    if (!fork_guard.inherited())
        munmap(data, size);
}

void PacketPool::grow(size_t count) {
    const size_t added = std::min((count + step - 1) / step * step, limit_ - total_);
    require(added >= count, FI_ENOSPC, "the device's queues are too short for more buffers");
    Slab& slab =
        slabs_.emplace_back(Slab{{device_, added * packet_size_, IBV_ACCESS_LOCAL_WRITE}, std::vector<Packet>(added)});
    std::byte* next = slab.memory.data();
    for (Packet& packet : slab.packets) {
        packet.data = std::exchange(next, next + packet_size_);
        packet.key = slab.memory.region().lkey;
        give(packet);
    }
    total_ += added;
}

bool PacketPool::try_grow(size_t count) noexcept {
    if (count > limit_ - total_ || coarse_now() < retry_at_)
        return false;
    try {
        grow(count);
        return true;
    } catch (const std::exception&) {
        log_exception(&provider, FI_LOG_EP_DATA);
        retry_at_ = coarse_now() + milliseconds(1000);
        return false;
    }
}

template <class Post>
bool PacketPool::post_all(Post post) noexcept {
    std::array<ibv_recv_wr, step> requests; // NOLINT(*-member-init)
    std::array<ibv_sge, step> pieces;       // NOLINT(*-member-init)
    while (const size_t count = std::min(spare(), step)) {
        for (size_t i = 0; i < count; ++i) {
            Packet& packet = take();
            pieces[i] = packet.span(packet_size_);
            requests[i] = {reinterpret_cast<uintptr_t>(&packet) | receive_bit,
                           i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
        }
        if (ibv_recv_wr* refused = nullptr; post(requests.data(), &refused) != 0)
            return false;
    }
    return true;
}

bool PacketPool::post_spares(ibv_srq& queue) noexcept {
    return post_all(
        [&](ibv_recv_wr* first, ibv_recv_wr** refused) { return ibv_post_srq_recv(&queue, first, refused); });
}

bool PacketPool::post_spares(ibv_qp& queue) noexcept {
    return post_all([&](ibv_recv_wr* first, ibv_recv_wr** refused) { return ibv_post_recv(&queue, first, refused); });
}

} // namespace weft::verbs
