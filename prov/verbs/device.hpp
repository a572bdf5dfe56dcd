// An RDMA device that is known to work: its limits, its protection domain and its asynchronous events.
// The endpoints of a process share it, from any thread.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/info/nic.hpp"
#include "prov/verbs/cache.hpp"
#include "prov/verbs/library.hpp"

namespace weft::verbs {

class Device final : Registrar {
public:
    // The most that is ever asked for.
    static constexpr uint32_t largest_inline = 256;

    // Throws if it can't create a queue pair.
    static std::shared_ptr<Device> share(ibv_context* context);

    // The same check, for which a process opens each device only once.
    static ibv_device_attr checked_limits(ibv_context* context);
    // The qp_context of a queue pair with an SRQ may point to one. It is set once the pair has failed or been stopped,
    // and has completed the last receive that it took.
    using LastReceive = std::atomic<bool>;
    // The qp_context of a queue pair whose failure says nothing of any link.
    static void* expendable_pair() noexcept;

    Device(ibv_context* context, std::shared_ptr<RegistrationCache> cache);
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    ~Device();

    ibv_context* context() const noexcept { return context_.get(); }
    ibv_pd* domain() const noexcept { return domain_.get(); }
    const char* name() const noexcept { return context_->device->name; }
    const ibv_device_attr& limits() const noexcept { return limits_; }
    bool is_iwarp() const noexcept { return context_->device->transport_type == IBV_TRANSPORT_IWARP; }
    bool has_srq() const noexcept { return limits_.max_srq > 0; }
    bool is_soft_iwarp() const noexcept { return limits_.vendor_id == 0x626d74; }
    uint32_t max_inline() const noexcept { return max_inline_; }
    // -1 if it is unknown.
    int numa_node() const noexcept { return numa_node_; }
    ibv_port_attr port(uint8_t number) const;

    // Calls `attempt` to make a queue, or throws. Real adapters count its ring against RLIMIT_MEMLOCK.
    template <class Attempt>
    auto* create_queue(const char* action, Attempt attempt) const {
        constexpr size_t usual_ring_size = 256 << 10;
        return created(cache_->evicting(usual_ring_size, attempt), action);
    }
    void create_queue_pair(rdma_cm_id& id, ibv_qp_init_attr& wanted) const;

    // On iWARP, the answer to a read arrives as a write.
    unsigned read_target_access() const noexcept {
        return IBV_ACCESS_LOCAL_WRITE | (is_iwarp() ? IBV_ACCESS_REMOTE_WRITE : 0);
    }

    // For a buffer of one transfer. Empty if it can't be registered.
    RegistrationCache::Pin pin(Bytes buffer, unsigned access) noexcept;
    // For a region that the program has registered, which peers reach at `address`. Null, with errno set, if it fails.
    Owned<ibv_mr> register_region(Bytes memory, uint64_t address, unsigned access) noexcept;
    // For the library's own memory. Throws if it fails.
    Owned<ibv_mr> register_memory(Bytes memory, unsigned access);
    void sweep() noexcept { cache_->sweep(); }

    // Call when context()->async_fd, which must not block, is readable.
    void read_events() noexcept;
    // Counts the events that may have broken a queue pair or its port, whoever has read them.
    unsigned alarms() const noexcept { return alarms_.load(std::memory_order_relaxed); }
    bool has_failed() const noexcept { return failed_; }

private:
    ibv_mr* register_pages(const Range& range, unsigned access) noexcept override;
    void deregister(ibv_mr* region) noexcept override { Destroy{fork_guard_}(region); }
    uint32_t try_queue_pair() const;

    // Not librdmacm's context: the host may be reading that one's events, or it may have come through a fork.
    Owned<ibv_context> context_;
    ForkGuard fork_guard_;
    ibv_device_attr limits_{};
    Owned<ibv_pd> domain_;
    uint32_t max_inline_;
    int numa_node_;
    std::shared_ptr<RegistrationCache> cache_;
    std::atomic<unsigned> alarms_{0};
    std::atomic<bool> failed_{false};
    std::atomic<bool> limit_reported_{false};
};

// Returns an errno.
int query_port(ibv_context* context, uint8_t number, ibv_port_attr& attributes) noexcept;
// IBV_QPS_ERR if the query fails.
ibv_qp_state state_of(ibv_qp& pair) noexcept;

inline size_t bytes_in(ibv_mtu mtu) noexcept {
    return size_t{128} << mtu;
}

} // namespace weft::verbs
