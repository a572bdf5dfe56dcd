#include "prov/udp/provider.hpp"

#include "prov/udp/endpoint.hpp"
#include "prov/udp/info.hpp"
#include "prov/util/api/datagram.hpp"

namespace weft::udp {
namespace {

class UdpBackend final : public IpBackend {
public:
    using IpBackend::IpBackend;

    MessageOps message_ops() const override { return datagram_ops(); }

    fid_ep* open_endpoint(Domain& domain, const fi_info& info, void* context) const override {
        require(info.ep_attr->type == FI_EP_DGRAM || info.ep_attr->type == FI_EP_UNSPEC, FI_EINVAL,
                "udp has only FI_EP_DGRAM endpoints");
        return udp::open_endpoint(domain, info, to_sockaddr(source_name(info)).family(), context);
    }
};

constexpr UdpBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("udp", getinfo);

} // namespace weft::udp
