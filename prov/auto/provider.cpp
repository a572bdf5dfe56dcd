#include "prov/auto/provider.hpp"

#include "prov/auto/addressing.hpp"
#include "prov/auto/info.hpp"
#include "prov/auto/transport.hpp"
#include "prov/util/api/message_ops.hpp"
#include "prov/util/net/private_name.hpp"

namespace weft::automatic {
namespace {

using AutoEngine = EngineOver<AutoTransport, shm::ShmLink, tcp::TcpLink>;

class AutoBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    const Addressing& addressing(const fi_info& info) const override { return automatic::addressing(family_of(info)); }

    Name default_name(const fi_info& info) const override {
        const Name address = IpBackend::default_name(info);
        const bool is_private = info.addr_format == addr_format_auto || info.addr_format == FI_FORMAT_UNSPEC;
        return is_private ? PrivateName{to_sockaddr(address)}.bytes() : address;
    }

    void permit_shared_memory(Engine& engine, bool permitted) const override {
        static_cast<AutoEngine&>(engine).transport().permit_shared_memory(permitted, engine.name());
    }

    MessageOps message_ops() const override { return message_ops::for_engine<AutoEngine>(); }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& info) const override {
        return std::make_unique<AutoEngine>(setup, allows_device_rma(info));
    }

    std::unique_ptr<MrBackend> open_mr_backend(const fi_info& info) const override {
        return open_rdma_regions(info, family_of(info));
    }
};

constexpr AutoBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("auto", getinfo, [] {
    tcp::Flusher::finish();
    finish_rdma_routes();
});

} // namespace weft::automatic
