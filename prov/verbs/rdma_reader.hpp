// Reads rendezvous payloads, or parts of them, from their senders' buffers over one rail.
#pragma once

#include "prov/util/engine/wire.hpp"
#include "prov/verbs/pinned_buffers.hpp"
#include "prov/verbs/send_queue.hpp"

namespace weft::verbs {

class RdmaReader {
public:
    // It reads the bytes from `staged` up to `end`.
    struct Fetch : ListNode<> {
        wire::RmaIov from;
        Buffers to;
        size_t end;
        size_t staged = 0;
        PinnedBuffers pins;
        // The number of its last read, once that is staged.
        uint64_t last = UINT64_MAX;
    };

    // `max_read` is the longest work request that the port allows.
    RdmaReader(Device& device, SendQueue& sends, size_t max_read) noexcept
        : device_(device), sends_(sends), max_read_(max_read) {}
    RdmaReader(const RdmaReader&) = delete;
    RdmaReader& operator=(const RdmaReader&) = delete;
    // The queue pair must have stopped.
    ~RdmaReader();

    // Null if `to` can't be registered. `region_mr` is as in PinnedBuffers.
    std::unique_ptr<Fetch> prepare(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept;
    // Queues it for stage_reads().
    void add(std::unique_ptr<Fetch> fetch) noexcept;
    bool empty() const noexcept { return fetches_.empty(); }
    bool has_unstaged() const noexcept { return unstaged_ != nullptr; }
    // Stages reads until the send queue has room for only `reserved` more requests.
    void stage_reads(unsigned reserved) noexcept;
    // Returns whether the oldest fetch has completed, and then forgets it.
    bool take_finished() noexcept;

private:
    void forget_oldest() noexcept { std::default_delete<Fetch>()(&fetches_.pop_front()); }

    Device& device_;
    SendQueue& sends_;
    size_t max_read_;
    List<Fetch> fetches_;
    // The first that has reads left to stage.
    Fetch* unstaged_ = nullptr;
};

} // namespace weft::verbs
