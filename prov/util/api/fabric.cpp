#include "prov/util/api/fabric.hpp"

#include "prov/util/api/cntr.hpp"
#include "prov/util/api/cq.hpp"
#include "prov/util/api/eq.hpp"
#include "prov/util/api/sets.hpp"

namespace weft {
namespace {

constexpr fi_ops_fabric fabric_ops{
    .size = sizeof(fi_ops_fabric),
    .domain = Method<&Fabric::open_domain>::call,
    .passive_ep = Method<&Fabric::open_passive_endpoint>::call,
    .eq_open = Method<&Fabric::open_event_queue>::call,
    .wait_open = Method<&Fabric::open_wait_set>::call,
    .trywait = Method<&Fabric::try_wait>::call,
    .domain2 = Method<&Fabric::open_domain_with_flags>::call,
};

} // namespace

Fabric::Fabric(const Backend& backend, const fi_fabric_attr& attr, void* context)
    : fid_fabric{make_fid<Fabric>(FI_CLASS_FABRIC, context), abi_table(fabric_ops), attr.api_version},
      backend_(backend), name_(attr.name ? attr.name : ""), listed_(&fid, {provider()->name, name_, ""}) {}

void Fabric::keep_alive(std::shared_ptr<void> object) {
    const std::scoped_lock lock(orphans_mutex_);
    orphans_.push_back(std::move(object));
}

int Fabric::open_domain(fi_info* info, fid_domain** domain, void* context) {
    require(info && info->domain_attr, FI_EINVAL, "a domain needs an fi_info with domain attributes");
    return open_object<Domain>(domain, *this, *info, context);
}

int Fabric::open_domain_with_flags(fi_info* info, fid_domain** domain, uint64_t flags, void* context) {
    require(flags == 0, FI_EBADFLAGS, "fi_domain2 takes no flags");
    return open_domain(info, domain, context);
}

int Fabric::open_passive_endpoint(fi_info* info, fid_pep** endpoint, void* context) {
    require(info && endpoint, FI_EINVAL, "a passive endpoint needs an fi_info, and a place for its handle");
    *endpoint = backend_.open_passive_endpoint(*this, *info, context);
    return 0;
}

int Fabric::open_event_queue(fi_eq_attr* attr, fid_eq** queue, void* context) {
    return open_object<Eq>(queue, *this, required(attr, "no attributes"), context);
}

int Fabric::open_wait_set(fi_wait_attr* attr, fid_wait** set) {
    return open_object<WaitSet>(set, *this, required(attr, "no attributes"));
}

int Fabric::try_wait(::fid** handles, int count) {
    require(count >= 0 && (handles || count == 0), FI_EINVAL, "no objects to wait for");
    for (::fid* handle : std::span(handles, static_cast<size_t>(count)))
        if (const int result = required(try_waitable(handle), "fi_trywait needs queues or counters").try_wait())
            return result;
    return 0;
}

Waitable* try_waitable(fid* handle) noexcept {
    if (Cq* queue = try_object<Cq>(handle))
        return queue;
    if (Cntr* counter = try_object<Cntr>(handle))
        return counter;
    if (Eq* queue = try_object<Eq>(handle))
        return queue;
    return try_object<WaitSet>(handle);
}

} // namespace weft
