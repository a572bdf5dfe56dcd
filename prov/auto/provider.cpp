#include "prov/auto/provider.hpp"

#include "prov/auto/info.hpp"
#include "prov/auto/transport.hpp"
#include "prov/util/api/message_ops.hpp"

namespace weft::automatic {
namespace {

using AutoEngine = EngineOver<AutoTransport, shm::ShmLink, tcp::TcpLink>;

class AutoBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    MessageOps message_ops() const override { return message_ops::for_engine<AutoEngine>(); }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& /*info*/) const override {
        return std::make_unique<AutoEngine>(setup);
    }
};

constexpr AutoBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("auto", getinfo, [] {
    tcp::Flusher::finish();
    RdmaRoute::finish();
});

} // namespace weft::automatic
