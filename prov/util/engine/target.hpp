// Serves peers' RMA and atomics. Key, access and range are checked for every segment before any byte is touched.
// Its on_...() calls change nothing if they throw std::bad_alloc.
#pragma once

#include "prov/util/engine/contexts.hpp"
#include "prov/util/engine/flow_control.hpp"
#include "prov/util/engine/stager.hpp"

namespace weft {

class Target {
public:
    Target(Scheduler& scheduler, Contexts& contexts, FlowControl& flow, RegionAccess& regions, Stager& stager) noexcept
        : scheduler_(scheduler), contexts_(contexts), flow_(flow), regions_(regions), stager_(stager) {}

    void on_write(Channel& channel, const wire::Access& access, Bytes rest);
    void on_read(Channel& channel, const wire::Access& access, Bytes rest);
    void on_atomic(Channel& channel, const wire::Atomic& request, Bytes rest);

    // For the write whose payload is coming as Stream::request.
    MutableBytes rx_buffer(Channel& channel) noexcept;
    void on_bulk(Channel& channel, Bytes bytes) noexcept;
    static void on_aborted(Channel& channel) noexcept { channel.serving.write = {}; }

    // Writes one frame or piece of the oldest reply, and adds its size to `written`.
    WriteStep write_reply(Channel& channel, size_t& written) noexcept;
    void abandon(Channel& channel) noexcept;

    // Whether accesses to the region are counted, and so must pass through here.
    bool counts(const Region& region) noexcept {
        const RxContext& rx = contexts_.first_rx();
        return region.read_counter || region.write_counter || rx.remote_reads || rx.remote_writes;
    }

private:
    // For a write that is whole in its frame, has no CQ data and goes to a HostRange that nothing counts. Returns
    // false, having done nothing, for any other.
    bool try_write(Channel& channel, const wire::Access& access, Bytes rest) noexcept;
    void start_write(Channel& channel, const wire::Access& access, Bytes rest);
    // Empty unless the access is to one HostRange that nothing counts.
    HostRange uncounted_range(uint8_t context, std::span<const fi_rma_iov> segments, size_t size,
                              uint64_t access) noexcept;
    template <class Fill>
    void reply_at_once(Channel& channel, size_t size, Fill fill);
    template <class Fill>
    bool reply_staged(Channel& channel, size_t size, Fill fill);
    // One of the two, as the memory at `iov` needs.
    template <class Fill>
    bool reply_with(Channel& channel, const wire::RmaIov& iov, size_t size, Fill fill);
    bool is_on_gpu(const wire::RmaIov& iov) noexcept;
    // These two throw if a copy of GPU memory fails.
    Bytes reply_bytes(Reply& reply, const RegionBytes& bytes);
    template <class Apply>
    void modify(const RegionBytes& run, bool writes, Apply apply);
    Reply& queue_reply(Channel& channel, Reply::State state, size_t size);
    void end_reply(Channel& channel) noexcept;
    bool splits_element(const wire::RmaIov& iov, size_t size, size_t element) noexcept;
    void store(TargetState::Write& write, Bytes bytes) noexcept;
    void finish_write(Channel& channel) noexcept;
    void count(uint8_t context, const wire::RmaIov& iov, size_t size, AccessEffect effect) noexcept;
    // For an access that reply_with() has just answered. The program may close or compute once it is counted, so that
    // waits until the reply is in the link.
    void count_answered(Channel& channel, uint8_t context, const wire::RmaIov& iov, size_t size,
                        AccessEffect effect) noexcept;
    void report_data(Channel& channel, const wire::Header& header, uint64_t data, size_t size, uint64_t flags) noexcept;
    // Only an access with CQ data takes credit.
    bool has_credit(Channel& channel, const wire::Header& header) noexcept;
    void charge(Channel& channel, const wire::Header& header) noexcept;
    void reject(Channel& channel, int error) noexcept;

    Scheduler& scheduler_;
    Contexts& contexts_;
    FlowControl& flow_;
    RegionAccess& regions_;
    Stager& stager_;
    Pool<Reply> replies_;
};

} // namespace weft
