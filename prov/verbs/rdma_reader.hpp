// Rendezvous payloads: the sender registers its buffers, and the receiver reads them into its own by RDMA, on the
// link's queue pair.
#pragma once

#include "prov/util/engine/remote_memory.hpp"
#include "prov/verbs/pinned_buffers.hpp"
#include "prov/verbs/send_queue.hpp"

namespace weft::verbs {

class RdmaReader {
public:
    // `max_read` is the longest work request that the port allows.
    RdmaReader(Device& device, SendQueue& sends, size_t max_read) noexcept
        : device_(device), sends_(sends), max_read_(max_read) {}
    RdmaReader(const RdmaReader&) = delete;
    RdmaReader& operator=(const RdmaReader&) = delete;
    // The queue pair must have stopped.
    ~RdmaReader();

    // The sender's side. Null if the buffers can't be registered. `region_mr` is as in PinnedBuffers.
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers, Use<DeviceMr> region_mr) noexcept;

    // Queues a fetch for stage_reads(). Returns false if `to` can't be registered.
    bool add(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept;
    bool empty() const noexcept { return fetches_.empty(); }
    bool has_unstaged() const noexcept { return unstaged_ != nullptr; }
    // Stages reads until the send queue has room for only `reserved` more requests.
    void stage_reads(unsigned reserved) noexcept;
    // Returns whether the oldest fetch has completed, and then forgets it.
    bool take_finished() noexcept;

private:
    struct Fetch : ListNode<> {
        wire::RmaIov from;
        Buffers to;
        PinnedBuffers pins;
        size_t staged = 0;
        // The number of its last read, once that is staged.
        uint64_t last = UINT64_MAX;
    };

    void forget_oldest() noexcept { std::default_delete<Fetch>()(&fetches_.pop_front()); }

    Device& device_;
    SendQueue& sends_;
    size_t max_read_;
    List<Fetch> fetches_;
    // The first that has reads left to stage.
    Fetch* unstaged_ = nullptr;
};

} // namespace weft::verbs
