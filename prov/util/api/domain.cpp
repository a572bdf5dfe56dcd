#include "prov/util/api/domain.hpp"

#include "prov/util/api/av.hpp"
#include "prov/util/api/contexts.hpp"
#include "prov/util/api/deferred.hpp"
#include "prov/util/api/membership.hpp"
#include "prov/util/api/mr.hpp"
#include "prov/util/api/sets.hpp"
#include "prov/util/state/progress_thread.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

// FI_REG_MR, which the header deprecates.
constexpr uint64_t bind_registrations = 1ULL << 59;

constexpr fi_ops_domain domain_ops{
    .size = sizeof(fi_ops_domain),
    .av_open = Method<&Domain::open_av>::call,
    .cq_open = Method<&Domain::open_cq>::call,
    .endpoint = Method<&Domain::open_endpoint>::call,
    .scalable_ep = Method<&Domain::open_scalable_endpoint>::call,
    .cntr_open = Method<&Domain::open_counter>::call,
    .poll_open = Method<&Domain::open_poll_set>::call,
    .stx_ctx = Method<&Domain::open_shared_transmit>::call,
    .srx_ctx = Method<&Domain::open_shared_receive>::call,
    .query_atomic = Method<&Domain::query_atomic>::call,
    .query_collective = query_collective,
    .endpoint2 = Method<&Domain::open_endpoint_with_flags>::call,
};

std::string key_from(const uint8_t* key, size_t size) {
    if (!key)
        return {};
    require(size <= limits::auth_key_size, FI_EINVAL, "the authorization key is longer than auth_key_size");
    return {reinterpret_cast<const char*>(key), size};
}

std::string choose_key(const fi_info& endpoint, const std::string& domain_key) {
    std::string key = endpoint.ep_attr ? key_from(endpoint.ep_attr->auth_key, endpoint.ep_attr->auth_key_size) : "";
    if (key.empty())
        key = domain_key;
    return key.empty() ? settings::auth_key.get() : key;
}

std::optional<LinkLocalAddressing> link_local_addressing(const Backend& backend, const fi_info& info) {
    const std::optional<SockAddr> source = backend.source_address(info);
    if (!source || !source->needs_scope())
        return {};
    return std::optional<LinkLocalAddressing>(std::in_place, backend.addressing(info), *source);
}

const fi_info& endpoint_info(const fi_info* info) {
    require(info && info->ep_attr, FI_EINVAL, "an endpoint needs an fi_info with endpoint attributes");
    return *info;
}

} // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : fid_domain{make_fid<Domain>(FI_CLASS_DOMAIN, context), abi_table(domain_ops), abi_table(registration_ops)},
      fabric_(&fabric), link_local_(link_local_addressing(fabric.backend(), info)),
      addressing_(link_local_ ? *link_local_ : fabric.backend().addressing(info)), caps_(info.caps),
      automatic_progress_(info.domain_attr->data_progress == FI_PROGRESS_AUTO),
      // Event queues drive connected endpoints, and belong to the fabric, outside what FI_THREAD_DOMAIN serialises.
      locked_(info.domain_attr->threading != FI_THREAD_DOMAIN || automatic_progress_ ||
              (info.ep_attr && info.ep_attr->type == FI_EP_MSG)),
      virtual_addresses_((info.domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC)) != 0),
      chooses_keys_((info.domain_attr->mr_mode & (FI_MR_PROV_KEY | FI_MR_BASIC)) != 0),
      av_type_(info.domain_attr->av_type),
      auth_key_(key_from(info.domain_attr->auth_key, info.domain_attr->auth_key_size)),
      mr_backend_(fabric.backend().open_mr_backend(info)),
      gpu_(((info.caps | info.domain_attr->caps) & FI_HMEM) != 0 ? std::make_unique<GpuMemory>(provider()) : nullptr),
      takes_bare_pointers_((info.domain_attr->mr_mode & FI_MR_HMEM) == 0),
      listed_(&fid, {provider()->name, fabric.name(), info.domain_attr->name ? info.domain_attr->name : "unnamed"},
              info.domain_attr->mr_mode) {}

Domain::~Domain() {
    ProgressThread::stop(std::move(thread_));
}

std::string Domain::auth_key(const fi_info& endpoint) const {
    return choose_key(endpoint, auth_key_);
}

std::string auth_key_of(const fi_info& info) {
    const fi_domain_attr* domain = info.domain_attr;
    return choose_key(info, domain ? key_from(domain->auth_key, domain->auth_key_size) : "");
}

Waitable* Domain::progress_thread() {
    const std::scoped_lock lock(thread_mutex_);
    if (automatic_progress_ && (!thread_ || thread_->is_inherited()))
        ProgressThread::stop(std::exchange(thread_, std::make_unique<ProgressThread>()));
    return thread_.get();
}

// The driver is asked even about a registered buffer: that costs far less than a copy, and is never out of date.
void Domain::locate(Buffers& buffers, void* const* descriptors) {
    for (size_t i = 0; i != buffers.pieces().size(); ++i) {
        const iovec& piece = buffers.pieces()[i];
        const void* descriptor = descriptors ? descriptors[i] : nullptr;
        const bool on_host = descriptor
                                 ? reinterpret_cast<uintptr_t>(descriptor) == host_descriptor ||
                                       (mr_backend_ && regions_.resolve(descriptor, {piece.iov_base, piece.iov_len}))
                                 : !takes_bare_pointers_;
        if (!on_host && piece.iov_len != 0)
            buffers.set_location(i, gpu_->locate(piece.iov_base));
    }
}

int Domain::set_ops(const char* name, uint64_t flags, void* ops) {
    if (!name || std::string_view(name) != FI_SET_OPS_HMEM_OVERRIDE)
        return -FI_ENOSYS;
    require(gpu(), FI_ENOSYS, "only a domain with FI_HMEM takes hmem_override_ops");
    require(flags == 0, FI_EBADFLAGS, "hmem_override_ops takes no flags");
    gpu_->override_copies(required(static_cast<const fi_hmem_override_ops*>(ops), "no functions"));
    return 0;
}

int Domain::bind(::fid& other, uint64_t flags) {
    Eq& queue = required(try_object<Eq>(&other), "only an event queue can be bound to a domain");
    require((flags & ~bind_registrations) == 0, FI_EBADFLAGS, "unknown flags for binding an event queue");
    require(!events_, FI_EINVAL, "the domain has an event queue already");
    events_ = Use(&queue);
    announces_registrations_ = flags != 0;
    return 0;
}

int Domain::control(int command, void* argument) {
    switch (command) {
    case FI_QUEUE_WORK:
        queue_work(*this, required(static_cast<fi_deferred_work*>(argument), "no work to queue"));
        return 0;
    case FI_CANCEL_WORK:
        return triggers_.cancel(argument) ? 0 : -FI_ENOENT;
    case FI_FLUSH_WORK:
        flush_work(*this, argument);
        return 0;
    case FI_MAP_RAW_MR:
        return map_raw_key(required(static_cast<struct fi_mr_map_raw*>(argument), "no raw key"));
    case FI_UNMAP_KEY:
        return 0;
    default:
        return -FI_ENOSYS;
    }
}

int Domain::open_av(fi_av_attr* attr, fid_av** av, void* context) {
    return open_object<Av>(av, *this, required(attr, "no attributes"), context);
}

int Domain::open_cq(fi_cq_attr* attr, fid_cq** queue, void* context) {
    return open_object<Cq>(queue, *this, required(attr, "no attributes"), context);
}

int Domain::open_counter(fi_cntr_attr* attr, fid_cntr** counter, void* context) {
    return open_object<Cntr>(counter, *this, required(attr, "no attributes"), context);
}

int Domain::open_poll_set(fi_poll_attr* attr, fid_poll** set) {
    require(!attr || attr->flags == 0, FI_EBADFLAGS, "a poll set takes no flags");
    return open_object<PollSet>(set, *this);
}

int Domain::open_endpoint(fi_info* info, fid_ep** endpoint, void* context) {
    require(endpoint, FI_EINVAL, "no place for the new endpoint");
    *endpoint = fabric_->backend().open_endpoint(*this, endpoint_info(info), context);
    return 0;
}

int Domain::open_endpoint_with_flags(fi_info* info, fid_ep** endpoint, uint64_t flags, void* context) {
    require(flags == 0, FI_EBADFLAGS, "fi_endpoint2 takes no flags");
    return open_endpoint(info, endpoint, context);
}

int Domain::open_scalable_endpoint(fi_info* info, fid_ep** endpoint, void* context) {
    require(endpoint_info(info).ep_attr->type == FI_EP_RDM, FI_ENOSYS, "only FI_EP_RDM endpoints can be scalable");
    return open_object<EngineEndpoint>(endpoint, *this, *info, FI_CLASS_SEP, context);
}

int Domain::open_shared_transmit(fi_tx_attr* /*attr*/, fid_stx** shared, void* context) {
    return open_object<SharedTransmit>(shared, *this, context);
}

int Domain::open_shared_receive(fi_rx_attr* attr, fid_ep** shared, void* context) {
    return open_object<SharedReceive>(shared, *this, attr, context);
}

int Domain::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags) {
    if ((flags & FI_TAGGED) != 0)
        return -FI_EOPNOTSUPP;
    require(flags == 0 || flags == FI_FETCH_ATOMIC || flags == FI_COMPARE_ATOMIC, FI_EBADFLAGS,
            "fi_query_atomic takes either FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC");
    const atomic::Kind family = flags == FI_COMPARE_ATOMIC ? atomic::Kind::compare
                                : flags == FI_FETCH_ATOMIC ? atomic::Kind::fetch
                                                           : atomic::Kind::write;
    if (!atomic::valid(family, datatype, op))
        return -FI_EOPNOTSUPP;
    if (attr)
        *attr = {limits::atomic_size / atomic::datatype_size(datatype), atomic::datatype_size(datatype)};
    return 0;
}

} // namespace weft
