#include "prov/verbs/provider.hpp"

#include "prov/util/api/message_ops.hpp"
#include "prov/verbs/connection.hpp"
#include "prov/verbs/datagram.hpp"
#include "prov/verbs/engine.hpp"
#include "prov/verbs/info.hpp"
#include "prov/verbs/linger.hpp"
#include "prov/verbs/regions.hpp"

namespace weft::verbs {
namespace {

class VerbsBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    fid_ep* open_endpoint(Domain& domain, const fi_info& info, void* context) const override {
        if (info.ep_attr->type == FI_EP_DGRAM)
            return open_datagram(domain, info, context);
        return info.ep_attr->type == FI_EP_MSG ? open_connection(domain, info, context)
                                               : IpBackend::open_endpoint(domain, info, context);
    }

    fid_pep* open_passive_endpoint(Fabric& fabric, const fi_info& info, void* context) const override {
        return open_passive(fabric, info, context);
    }

    std::unique_ptr<MrBackend> open_mr_backend(const fi_info& info) const override {
        return registers_regions(info) ? mr_backend_for(default_device(family_of(info), info.domain_attr->name))
                                       : nullptr;
    }

    size_t cm_data_size() const noexcept override { return ConnectionData::capacity; }
    MessageOps message_ops() const override { return message_ops::for_engine<VerbsEngine>(); }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& info) const override {
        return std::make_unique<VerbsEngine>(
            setup, info.ep_attr->type == FI_EP_MSG ? Service::connection : Service::rdm, registers_regions(info));
    }

    Name default_name(const fi_info& info) const override {
        return to_name(default_address(family_of(info), info.domain_attr ? info.domain_attr->name : nullptr));
    }
};

constexpr VerbsBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("verbs", getinfo, finish_sends);

} // namespace weft::verbs
