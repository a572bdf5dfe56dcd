// What a built-in provider adds to the shared API objects.
#pragma once

#include "prov/util/limits.hpp"
#include "prov/util/state/addressing.hpp"
#include "src/builtin.hpp"

#include <memory>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

namespace weft {

class MrBackend;
class Domain;
class Engine;
class Fabric;
struct EngineSetup;

// The two tables whose small sends are compiled for one engine type. See message_ops.hpp.
struct MessageOps {
    const fi_ops_msg* untagged;
    const fi_ops_tagged* tagged;
};

// Each provider has one constant instance.
class Backend {
public:
    constexpr explicit Backend(const fi_provider& core) noexcept : core_(&core) {}

    const fi_provider* core() const noexcept { return core_; }
    // fi_provider::fabric.
    int open_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) const noexcept;

    virtual const Addressing& addressing(const fi_info& info) const = 0;
    // The default is an FI_EP_RDM endpoint over make_engine().
    virtual fid_ep* open_endpoint(Domain& domain, const fi_info& info, void* context) const;
    virtual fid_pep* open_passive_endpoint(Fabric& fabric, const fi_info& info, void* context) const;

    // For a domain. The default is none.
    virtual std::unique_ptr<MrBackend> open_mr_backend(const fi_info& info) const;

    virtual size_t cm_data_size() const noexcept { return limits::cm_data_size; }

    // For endpoints that have an engine. The defaults refuse.
    virtual std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& info) const;
    virtual MessageOps message_ops() const;
    // FI_OPT_SHARED_MEMORY_PERMITTED, before the engine starts. The default is for a provider that uses none.
    virtual void permit_shared_memory(Engine& /*engine*/, bool /*permitted*/) const {}
    // What to listen on if the info has no source address.
    virtual Name default_name(const fi_info& info) const = 0;
    // The info's source address, or else the default.
    virtual Name source_name(const fi_info& info) const;
    // Makes an engine listen at a source name, or where that leaves a choice, at a free name.
    virtual void listen(Engine& engine, const Name& source) const;
    // The info's source address, if that is an IP one. For IPv6, its domain's address replaces a missing one or a
    // wildcard.
    virtual std::optional<SockAddr> source_address(const fi_info& /*info*/) const { return {}; }

protected:
    ~Backend() = default;

private:
    const fi_provider* core_;
};

// Throws unless the program has given a whole address.
Name parse_name(const Addressing& addressing, const void* address, size_t size);

template <const auto& backend>
constexpr fi_provider describe_provider(const char* name, decltype(fi_provider::getinfo) getinfo,
                                        void (*cleanup)() = nullptr) {
    return {.version = api_version,
            .fi_version = api_version,
            .context = {},
            .name = name,
            .getinfo = getinfo,
            .fabric = [](fi_fabric_attr* attr, fid_fabric** fabric,
                         void* context) { return backend.open_fabric(attr, fabric, context); },
            .cleanup = cleanup};
}

// For providers whose addresses are sockaddrs.
class IpBackend : public Backend {
public:
    using Backend::Backend;

    const Addressing& addressing(const fi_info& info) const override;
    Name default_name(const fi_info& info) const override;
    std::optional<SockAddr> source_address(const fi_info& info) const override;

protected:
    ~IpBackend() = default;

    static int family_of(const fi_info& info) noexcept;
};

} // namespace weft
