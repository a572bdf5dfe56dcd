#include "prov/verbs/info.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/info/ip.hpp"
#include "prov/verbs/cm_channel.hpp"
#include "prov/verbs/datagram.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <unistd.h>

namespace weft::verbs {
namespace {

// In bits per second, or 0. ibv_query_port has no room for speeds above NDR, but sysfs says "800 Gb/sec (4X XDR)".
size_t speed_of(const rdma_cm_id& id) {
    const std::string path =
        std::string(id.verbs->device->ibdev_path) + "/ports/" + std::to_string(id.port_num) + "/rate";
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
    size_t gigabits = 0;
    size_t tenths = 0;
    // NOLINTNEXTLINE(cert-err34-c)
    return file && std::fscanf(file.get(), "%zu.%1zu", &gigabits, &tenths) > 0 ? (10 * gigabits + tenths) * 100'000'000
                                                                               : 0;
}

const ibv_gid& gid_of(const rdma_cm_id& id) noexcept {
    return id.route.addr.addr.ibaddr.sgid;
}

// The connection manager takes the GID that belongs to an address, so choosing one means choosing its address.
// Index 0 is libfabric's default, and on RoCE the link-local address, so it chooses nothing.
bool has_chosen_gid(const rdma_cm_id& id) noexcept {
    const int index = settings::verbs_gid_idx.get();
    ibv_gid chosen{};
    return index <= 0 || (ibv.query_gid(id.verbs, id.port_num, index, &chosen) == 0 &&
                          std::ranges::equal(chosen.raw, gid_of(id).raw));
}

// An item that is no device's whole name is a prefix.
bool is_chosen_device(std::string_view name) {
    const text::NameList items(settings::verbs_device_name.view());
    const bool listed = items.any_of([&](std::string_view item) {
        const bool whole = access(std::string("/sys/class/infiniband/").append(item).c_str(), F_OK) == 0;
        return whole ? name == item : text::starts_with(name, item);
    });
    return items.empty() || listed != items.negated();
}

std::vector<Interface> admitted_interfaces() {
    std::vector<Interface> interfaces;
    if (const int error = list_interfaces(interfaces))
        refuse(-error, "can't list the network interfaces");
    apply_filter(interfaces, settings::verbs_iface.view(), PartialNames::prefix);
    return interfaces;
}

// Binding an address is what tells its device and port, on every kind of network.
class Survey final : public Adapters {
public:
    const Nic* behind(const Interface& interface) override {
        if (interface.reach == Reach::loopback)
            return nullptr;
        if (!find(interface))
            ports_.push_back(examine(interface));
        const Port& port = *find(interface);
        return port.context ? &port.nic : nullptr;
    }

    std::string why_none() const override { return reason_; }

    bool fit(const Interface& interface, Offer& offer) const override {
        const Port& port = *find(interface);
        offer.domain.ep_cnt = std::min<size_t>(offer.domain.ep_cnt, port.max_queue_pairs);
        offer.device_rma = !port.is_iwarp;
        if (offer.ep.type != FI_EP_DGRAM)
            return true;
        offer.ep.max_msg_size = offer.tx.inject_size = port.nic.mtu;
        return !port.is_iwarp;
    }

    Port best(int family, const char* domain_name) {
        for (const Interface& each : admitted_interfaces()) {
            const Nic* nic = each.address.family() == family ? behind(each) : nullptr;
            if (nic && (!domain_name || text::same(nic->name, domain_name) || text::same(each.name, domain_name)))
                return *find(each);
        }
        throw Error(FI_EADDRNOTAVAIL, why_none());
    }

    std::vector<Port> usable() {
        std::vector<Port> ports;
        for (const Interface& each : admitted_interfaces())
            if (behind(each))
                ports.push_back(*find(each));
        return ports;
    }

private:
    const Port* find(const Interface& interface) const {
        const auto found = std::ranges::find(ports_, interface.address, &Port::address);
        return found != ports_.end() ? &*found : nullptr;
    }

    Port examine(const Interface& interface) {
        Owned<rdma_cm_id> id = channel_.make_id(nullptr, RDMA_PS_TCP);
        const bool bound = cm.bind_addr(id.get(), const_cast<sockaddr*>(interface.address.get())) == 0;
        if (!bound && errno != ENODEV && errno != EADDRNOTAVAIL)
            WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_CORE, "can't bind to %s: %s", interface.name.c_str(),
                     fi_strerror(errno));
        if (!bound || !id->verbs)
            return {interface.address};
        try {
            return describe(interface.address, *id);
        } catch (const Error& error) {
            reason_ = std::string(id->verbs->device->name) + " is left out: " + error.what();
            if (error.code() == FI_ENODATA)
                WEFT_LOG(&provider, FI_LOG_INFO, FI_LOG_CORE, "%s", reason_.c_str());
            else
                notice(&provider, FI_LOG_CORE, "%s", reason_.c_str());
            return {interface.address};
        }
    }

    static Port describe(const SockAddr& address, const rdma_cm_id& id) {
        require(is_chosen_device(id.verbs->device->name), FI_ENODATA, "FI_VERBS_DEVICE_NAME does not admit it");
        require(has_chosen_gid(id), FI_ENODATA, "FI_VERBS_GID_IDX is not the GID of any of its addresses");
        const ibv_device_attr limits = Device::checked_limits(id.verbs);
        ibv_port_attr port{};
        // Older kernels refuse a context that has come through a fork.
        if (query_port(id.verbs, id.port_num, port) != 0)
            port = Device::share(id.verbs)->port(id.port_num);
        require(port.state == IBV_PORT_ACTIVE, FI_ENODATA, "its port is not active");
        Nic nic = read_device(id.verbs->device->ibdev_path);
        nic.firmware = limits.fw_ver;
        std::array<char, INET6_ADDRSTRLEN> gid{};
        nic.address = inet_ntop(AF_INET6, gid_of(id).raw, gid.data(), gid.size());
        nic.network_type = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand";
        nic.mtu = bytes_in(port.active_mtu);
        nic.speed = speed_of(id);
        nic.state = FI_LINK_UP;
        return {address,
                id.verbs,
                id.port_num,
                std::move(nic),
                static_cast<size_t>(limits.max_qp),
                id.verbs->device->transport_type == IBV_TRANSPORT_IWARP};
    }

    CmChannel channel_;
    std::vector<Port> ports_;
    std::string reason_ = "no RDMA device has an IP address; InfiniBand needs IPoIB";
};

std::array<IpOffer, 3> all_offers() {
    Offer reliable = rdm_offer(protocol::verbs);
    reliable.protocol_aliases = {FI_PROTO_RXM};
    Offer connected = msg_offer(protocol::verbs);
    connected.protocol_aliases = {FI_PROTO_RDMA_CM_IB_RC, FI_PROTO_IWARP};
    connected.ep.auth_key_size = connected.domain.auth_key_size = 0;
    Offer datagram = datagram_offer(FI_PROTO_IB_UD, max_datagram);
    datagram.domain.max_ep_stx_ctx = datagram.domain.max_ep_srx_ctx = 0;
    // Programs that are built for libfabric's verbs count on both.
    for (Offer* offer : {&reliable, &connected, &datagram})
        offer->preferred_mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    return {{{reliable}, {connected}, {datagram}}};
}

} // namespace

int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept {
    return Query::answer("verbs", version, node, service, flags, hints, info, [](Query& query) {
        if (!host_has_devices())
            return query.refuse("this host has no RDMA device");
        const std::array<IpOffer, 3> offers = all_offers();
        if (std::ranges::none_of(offers, [&](const IpOffer& each) { return query.accepts(each.offer); }))
            return;
        try {
            Survey survey;
            add_ip_entries(query, offers, settings::verbs_iface, &survey);
        } catch (const Error& error) {
            WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_CORE, "%s", error.what());
            query.refuse(error.what());
        }
    });
}

SockAddr default_address(int family, const char* domain_name) {
    return Survey().best(family, domain_name).address;
}

std::shared_ptr<Device> default_device(int family, const char* domain_name) {
    return Device::share(Survey().best(family, domain_name).context);
}

UsablePorts usable_ports() try {
    Survey survey;
    std::vector<Port> ports = survey.usable();
    return {std::move(ports), survey.why_none()};
} catch (const Error& error) {
    return {{}, error.what()};
}

Name name_of(rdma_cm_id& id) {
    const SockAddr bound = local_address(id);
    SockAddr address = bound.is_any() ? default_address(bound.family(), nullptr) : bound;
    address.set_port(bound.port());
    return to_name(address);
}

} // namespace weft::verbs
