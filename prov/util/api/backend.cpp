#include "prov/util/api/backend.hpp"

#include "prov/util/api/engine_endpoint.hpp"
#include "prov/util/net/interfaces.hpp"

namespace weft {

int IpBackend::family_of(const fi_info& info) noexcept {
    if (const auto source = info.src_addr ? SockAddr::from(info.src_addr, info.src_addrlen) : std::nullopt)
        return source->family();
    if (const auto destination = info.dest_addr ? SockAddr::from(info.dest_addr, info.dest_addrlen) : std::nullopt)
        return destination->family();
    return info.addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
}

Name parse_name(const Addressing& addressing, const void* address, size_t size) {
    require(address, FI_EINVAL, "no address");
    Name name = addressing.parse(address, size).name;
    require(!name.empty(), FI_EINVAL, "the endpoint's address is malformed or too long");
    return name;
}

int Backend::open_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) const noexcept {
    return guarded(core(), FI_LOG_FABRIC,
                   [&] { return open_object<Fabric>(fabric, *this, required(attr, "no attributes"), context); });
}

fid_ep* Backend::open_endpoint(Domain& domain, const fi_info& info, void* context) const {
    require(info.ep_attr->type == FI_EP_RDM || info.ep_attr->type == FI_EP_UNSPEC, FI_EINVAL,
            "this provider lacks that endpoint type");
    return new EngineEndpoint(domain, info, FI_CLASS_EP, context);
}

fid_pep* Backend::open_passive_endpoint(Fabric& /*fabric*/, const fi_info& /*info*/, void* /*context*/) const {
    refuse(FI_ENOSYS, "this provider has no passive endpoints");
}

std::unique_ptr<MrBackend> Backend::open_mr_backend(const fi_info& /*info*/) const {
    return nullptr;
}

std::unique_ptr<Engine> Backend::make_engine(const EngineSetup& /*setup*/, const fi_info& /*info*/) const {
    refuse(FI_ENOSYS, "this provider has no reliable endpoints");
}

MessageOps Backend::message_ops() const {
    refuse(FI_ENOSYS, "this provider has no reliable endpoints");
}

Name Backend::source_name(const fi_info& info) const {
    return info.src_addr ? parse_name(addressing(info), info.src_addr, info.src_addrlen) : default_name(info);
}

void Backend::listen(Engine& engine, const Name& source) const {
    engine.listen(source);
}

std::optional<SockAddr> IpBackend::source_address(const fi_info& info) const {
    const std::optional<SockAddr> given = SockAddr::from(info.src_addr, info.src_addrlen);
    if ((given && !given->is_any()) || family_of(info) != AF_INET6)
        return given;
    return default_source(AF_INET6, info.domain_attr ? info.domain_attr->name : nullptr);
}

const Addressing& IpBackend::addressing(const fi_info& info) const {
    return ip_addressing(family_of(info));
}

Name IpBackend::default_name(const fi_info& info) const {
    const auto source = default_source(family_of(info), info.domain_attr ? info.domain_attr->name : nullptr);
    require(source.has_value(), FI_EADDRNOTAVAIL, "no network interface has an address of that family");
    return to_name(*source);
}

} // namespace weft
