#include "prov/verbs/device.hpp"

#include "prov/util/base/error.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft::verbs {
namespace {

// The open devices of this process. It lives as long as any of them, so nothing is left to destroy at exit.
struct Shared {
    RegistrationCache cache{&provider, {settings::mr_cache_max_count.get(), settings::mr_cache_max_size.get()}};
    std::map<ibv_device*, std::weak_ptr<Device>> devices;
    std::mutex mutex;
    ForkGuard fork_guard;
    std::weak_ptr<Shared> self;

    static std::shared_ptr<Shared> get();
    ~Shared();
};

// Guarded by fork_mutex().
constinit Shared* current = nullptr;

std::shared_ptr<Shared> Shared::get() {
    auto fresh = std::make_shared<Shared>();
    fresh->self = fresh;
    const std::scoped_lock lock(fork_mutex());
    if (auto known = current && !current->fork_guard.inherited() ? current->self.lock() : nullptr)
        return known;
    current = fresh.get();
    return fresh;
}

Shared::~Shared() {
    const std::scoped_lock lock(fork_mutex());
    if (current == this)
        current = nullptr;
}

struct Checked {
    const ibv_device* device;
    ibv_device_attr limits;
};

// Guarded by fork_mutex(). librdmacm keeps a device's structure for as long as the device exists.
constinit std::array<Checked, 32> checked_devices{};

// EPYC's PCIe bridges reach full speed only with it, and some of Intel's are slower with it.
bool wants_relaxed_ordering() noexcept {
    if (const int setting = settings::verbs_relaxed_ordering.get(); setting >= 0)
        return setting != 0;
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

} // namespace

ibv_device_attr Device::checked_limits(ibv_context* context) {
    const auto place = [&] {
        return std::ranges::find_if(
            checked_devices, [&](const Checked& each) { return !each.device || each.device == context->device; });
    };
    if (const std::scoped_lock lock(fork_mutex()); place() != checked_devices.end() && place()->device)
        return place()->limits;
    const ibv_device_attr limits = share(context)->limits();
    if (const std::scoped_lock lock(fork_mutex()); place() != checked_devices.end())
        *place() = {context->device, limits};
    return limits;
}

void* Device::expendable_pair() noexcept {
    static constinit char mark = 0;
    return &mark;
}

std::shared_ptr<Device> Device::share(ibv_context* context) {
    const std::shared_ptr<Shared> shared = Shared::get();
    const std::scoped_lock lock(shared->mutex);
    std::weak_ptr<Device>& known = shared->devices[context->device];
    std::shared_ptr<Device> device = known.lock();
    if (!device)
        known = device = std::make_shared<Device>(context, std::shared_ptr<RegistrationCache>(shared, &shared->cache));
    return device;
}

Device::Device(ibv_context* context, std::shared_ptr<RegistrationCache> cache)
    : context_(created(ibv.open_device(context->device), "open the device")),
      domain_(created(ibv.alloc_pd(context_.get()), "allocate a protection domain")), max_inline_(try_queue_pair()),
      numa_node_(read_device(context->device->ibdev_path).numa_node), cache_(std::move(cache)) {
    errno = ibv.query_device(context_.get(), &limits_);
    if (errno != 0)
        throw_verbs_errno("query the device");
}

Device::~Device() {
    cache_->forget(*this);
}

// No query tells how much a device takes inline. Most refuse too much, but hfi1 accepts any size and reports 0.
uint32_t Device::try_queue_pair() const {
    const Owned<ibv_cq> queue(
        created(ibv.create_cq(context_.get(), 2, nullptr, nullptr, 0), "create a completion queue"));
    for (const uint32_t size : {largest_inline, 192U, 128U, 96U, 64U, 48U, 32U, 0U}) {
        ibv_qp_init_attr wanted{
            .send_cq = queue.get(), .recv_cq = queue.get(), .cap = {1, 1, 1, 1, size}, .qp_type = IBV_QPT_RC};
        if (const Owned<ibv_qp> pair{ibv.create_qp(domain(), &wanted)})
            return std::min(size, wanted.cap.max_inline_data);
    }
    throw_verbs_errno("create a queue pair");
}

void Device::create_queue_pair(rdma_cm_id& id, ibv_qp_init_attr& wanted) const {
    // The call insists that the identifier and the domain have the same context.
    id.verbs = context();
    create_queue("create a queue pair", [&] { return cm.create_qp(&id, domain(), &wanted) == 0 ? id.qp : nullptr; });
}

ibv_qp_state state_of(ibv_qp& pair) noexcept {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    return ibv.query_qp(&pair, &attributes, IBV_QP_STATE, &unused) == 0 ? attributes.qp_state : IBV_QPS_ERR;
}

// The exported call fills the structure's older, shorter form.
int query_port(ibv_context* context, uint8_t number, ibv_port_attr& attributes) noexcept {
    return ibv.query_port(context, number, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
}

ibv_port_attr Device::port(uint8_t number) const {
    ibv_port_attr attributes{};
    errno = query_port(context(), number, attributes);
    if (errno != 0)
        throw_verbs_errno("query a port");
    return attributes;
}

// These pages are read only after a completion, which relaxed ordering keeps behind the data. Regions are different.
ibv_mr* Device::register_pages(const Range& range, unsigned access) noexcept {
    auto* start = reinterpret_cast<void*>(range.start); // NOLINT(performance-no-int-to-ptr)
    if (ibv.reg_mr_iova2 && wants_relaxed_ordering())
        return ibv.reg_mr_iova2(domain(), start, range.size(), range.start, access | IBV_ACCESS_RELAXED_ORDERING);
    return ibv.reg_mr(domain(), start, range.size(), static_cast<int>(access));
}

RegistrationCache::Pin Device::pin(Bytes buffer, unsigned access) noexcept {
    if (buffer.size() > limits_.max_mr_size)
        return {};
    RegistrationCache::Pin pin = cache_->pin(*this, buffer, access);
    if (!pin && (errno == ENOMEM || errno == EPERM) && !limit_reported_.exchange(true))
        notice(&provider, FI_LOG_MR,
               "%s can't register a buffer of %zu bytes, so such messages are copied; see RLIMIT_MEMLOCK (ulimit -l)",
               name(), buffer.size());
    return pin;
}

Owned<ibv_mr> Device::register_region(Bytes memory, uint64_t address, unsigned access) noexcept {
    return Owned<ibv_mr>(cache_->evicting(memory.size(), [&] {
        return ibv.reg_mr_iova(domain(), const_cast<std::byte*>(memory.data()), memory.size(), address,
                               static_cast<int>(access));
    }));
}

Owned<ibv_mr> Device::register_memory(Bytes memory, unsigned access) {
    const Range range = pages_of(memory);
    return Owned<ibv_mr>(
        created(cache_->evicting(range.size(), [&] { return register_pages(range, access); }), "register memory"));
}

void Device::read_events() noexcept {
    for (ibv_async_event event{}; ibv.get_async_event(context_.get(), &event) == 0;) {
        const ibv_event_type type = event.event_type;
        // The queue pair can't be destroyed until its event has been acknowledged.
        const bool link_failed =
            (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR) &&
            event.element.qp->qp_context != expendable_pair();
        if (type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp->srq && event.element.qp->qp_context)
            *static_cast<LastReceive*>(event.element.qp->qp_context) = true;
        ibv.ack_async_event(&event);
        // A queue that has overrun reports nothing more, and the event doesn't say whose it is.
        const bool fatal = type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR;
        if (fatal)
            failed_ = true;
        if (fatal || link_failed || type == IBV_EVENT_PORT_ERR)
            ++alarms_;
        if (fatal || type == IBV_EVENT_PORT_ERR)
            notice(&provider, FI_LOG_DOMAIN, "%s reports: %s", name(), ibv.event_type_str(type));
        else
            WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_DOMAIN, "%s reports: %s", name(), ibv.event_type_str(type));
    }
}

} // namespace weft::verbs
