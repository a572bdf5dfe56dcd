#pragma once

#include "prov/util/api/fabric.hpp"
#include "prov/util/api/link_local_addressing.hpp"
#include "prov/util/gpu/gpu_memory.hpp"
#include "prov/util/state/progress_set.hpp"
#include "prov/util/state/region_table.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>

namespace weft {

class Eq;
class ProgressThread;

class Domain final : public fid_domain, public Usable {
public:
    using Fid = fid_domain;
    static constexpr fi_log_subsys subsys = FI_LOG_DOMAIN;

    Domain(Fabric& fabric, const fi_info& info, void* context);
    ~Domain();

    Fabric& fabric() const noexcept { return *fabric_; }
    const fi_provider* provider() const noexcept { return fabric_->provider(); }
    const Addressing& addressing() const noexcept { return addressing_; }
    // Whether the data path takes locks.
    bool locked() const noexcept { return locked_; }
    uint64_t caps() const noexcept { return caps_; }
    bool virtual_addresses() const noexcept { return virtual_addresses_; }
    bool chooses_keys() const noexcept { return chooses_keys_; }
    fi_av_type av_type() const noexcept { return av_type_; }
    // An endpoint's own, else the domain's, else FI_AUTH_KEY.
    std::string auth_key(const fi_info& endpoint) const;
    RegionTable& regions() noexcept { return regions_; }
    // Null unless regions are registered with a device.
    MrBackend* mr_backend() const noexcept { return mr_backend_.get(); }
    // Whether a payload of this size has its descriptor looked up.
    bool resolves_descriptors(size_t size) const noexcept { return size > limits::always_copied_size && mr_backend_; }
    // Null unless it has FI_HMEM.
    GpuMemory* gpu() const noexcept { return gpu_.get(); }
    // Whether a buffer with no descriptor may be on a GPU.
    bool takes_bare_pointers() const noexcept { return takes_bare_pointers_; }
    // With FI_HMEM, the descriptor of every region of host memory that has no other use for one.
    static constexpr uintptr_t host_descriptor = 1;
    // A buffer whose descriptor is less than this is surely in host memory.
    uintptr_t host_descriptor_limit() const noexcept {
        return !gpu_ ? UINTPTR_MAX : takes_bare_pointers_ ? 0 : host_descriptor + 1;
    }
    // Gives the buffers their locations, and their region. `descriptors` is a data call's `desc`.
    void resolve(Buffers& buffers, void* const* descriptors) {
        if (gpu_) [[unlikely]]
            locate(buffers, descriptors);
        if (resolves_descriptors(buffers.size()) && descriptors && *descriptors)
            buffers.set_region(regions_.resolve(*descriptors, buffers));
    }
    ProgressSet& progress_set() noexcept { return progress_set_; }
    Triggers& triggers() noexcept { return triggers_; }
    // Where registrations are announced, if anywhere.
    Eq* registration_queue() const noexcept { return announces_registrations_ ? events_.get() : nullptr; }
    Eq* event_queue() const noexcept { return events_.get(); }
    // Under FI_PROGRESS_AUTO, what endpoints attach to. The first call starts the thread. Otherwise null.
    Waitable* progress_thread();

    int bind(::fid& other, uint64_t flags);
    int control(int command, void* argument);
    int set_ops(const char* name, uint64_t flags, void* ops);
    int open_av(fi_av_attr* attr, fid_av** av, void* context);
    int open_cq(fi_cq_attr* attr, fid_cq** queue, void* context);
    int open_counter(fi_cntr_attr* attr, fid_cntr** counter, void* context);
    int open_poll_set(fi_poll_attr* attr, fid_poll** set);
    int open_endpoint(fi_info* info, fid_ep** endpoint, void* context);
    int open_endpoint_with_flags(fi_info* info, fid_ep** endpoint, uint64_t flags, void* context);
    int open_scalable_endpoint(fi_info* info, fid_ep** endpoint, void* context);
    int open_shared_transmit(fi_tx_attr* attr, fid_stx** shared, void* context);
    int open_shared_receive(fi_rx_attr* attr, fid_ep** shared, void* context);
    int query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags);

private:
    void locate(Buffers& buffers, void* const* descriptors);

    Use<Fabric> fabric_;
    std::optional<LinkLocalAddressing> link_local_;
    const Addressing& addressing_;
    uint64_t caps_;
    bool automatic_progress_;
    bool locked_;
    bool virtual_addresses_;
    bool chooses_keys_;
    bool announces_registrations_ = false;
    fi_av_type av_type_;
    std::string auth_key_;
    Use<Eq> events_;
    std::unique_ptr<MrBackend> mr_backend_;
    std::unique_ptr<GpuMemory> gpu_;
    bool takes_bare_pointers_;
    RegionTable regions_;
    Triggers triggers_;
    ProgressSet progress_set_;
    std::mutex thread_mutex_;
    std::unique_ptr<ProgressThread> thread_;
    OpenObject listed_;
};

// For an endpoint outside any domain: the key of its attributes, else that of the domain's, else FI_AUTH_KEY.
std::string auth_key_of(const fi_info& info);

// The base of an object that lives in a domain.
class InDomain {
public:
    explicit InDomain(Domain& domain) noexcept : domain_(&domain) {}

    Domain& domain() const noexcept { return *domain_; }
    const fi_provider* provider() const noexcept { return domain_->provider(); }

    // Null if the handle is not a T. Throws if it is one of another domain.
    template <class T>
    T* sibling(fid* handle) const {
        T* object = try_object<T>(handle);
        require(!object || &object->domain() == &domain(), FI_EINVAL, "the objects belong to different domains");
        return object;
    }

private:
    Use<Domain> domain_;
};

} // namespace weft
