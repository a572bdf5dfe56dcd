#include "prov/tcp/provider.hpp"

#include "prov/tcp/connection.hpp"
#include "prov/tcp/engine.hpp"
#include "prov/tcp/info.hpp"
#include "prov/tcp/passive.hpp"
#include "prov/util/api/message_ops.hpp"

namespace weft::tcp {
namespace {

class TcpBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    fid_ep* open_endpoint(Domain& domain, const fi_info& info, void* context) const override {
        return info.ep_attr->type == FI_EP_MSG ? open_connection(domain, info, context)
                                               : IpBackend::open_endpoint(domain, info, context);
    }

    fid_pep* open_passive_endpoint(Fabric& fabric, const fi_info& info, void* context) const override {
        return open_passive(fabric, info, context);
    }

    MessageOps message_ops() const override { return message_ops::for_engine<TcpEngine>(); }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& /*info*/) const override {
        return std::make_unique<TcpEngine>(setup);
    }
};

constexpr TcpBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("tcp", getinfo, Flusher::finish);

} // namespace weft::tcp
