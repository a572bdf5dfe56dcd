#include "prov/auto/rdma.hpp"

#include "config.h"
#include "src/log.hpp"

#if WEFT_WITH_VERBS
#include "prov/verbs/info.hpp"
#include "prov/verbs/linger.hpp"
#include "prov/verbs/regions.hpp"
#include "prov/verbs/transport.hpp"
#include "src/text.hpp"
#endif

namespace weft::automatic {

void report_unused_device(const fi_provider* provider, const RdmaRoute& route) noexcept {
    static constinit std::atomic<bool> reported{false};
    if (!route.why_none.empty() && !reported.exchange(true))
        notice(provider, FI_LOG_EP_CTRL, "remote peers will use tcp, although this host has an RDMA device: %s",
               route.why_none.c_str());
}

#if WEFT_WITH_VERBS

namespace {

using verbs::Port;

bool is_turned_off() noexcept {
    return settings::verbs_iface.view() == "^*" || !verbs::host_has_devices();
}

// The ports on which an endpoint can listen for both tcp and verbs.
verbs::UsablePorts ports_for_auto() {
    verbs::UsablePorts usable = verbs::usable_ports();
    if (std::erase_if(usable.ports, [](const Port& port) { return port.is_iwarp; }) != 0)
        usable.why_none = "iWARP shares TCP's ports, so it takes FI_PROVIDER=verbs";
    else if (!settings::verbs_iface.view().empty())
        usable.why_none = "FI_VERBS_IFACE admits no port that works";
    return usable;
}

const Port* port_at(const std::vector<Port>& ports, const SockAddr& address) noexcept {
    const auto found = std::ranges::find(ports, verbs::any_port(address), &Port::address);
    return found != ports.end() ? &*found : nullptr;
}

// At equal speed InfiniBand wins, because an Ethernet network may not carry RoCE.
std::pair<size_t, bool> rank_of(const Port& port) noexcept {
    return {port.nic.speed, port.nic.network_type == "InfiniBand"};
}

// The best port that is not `first`. Among equals it is the next in the list, so that a host's ranks spread over them.
const Port* second_port(const std::vector<Port>& ports, const Port& first) noexcept {
    const Port* best = nullptr;
    for (size_t step = 1; step < ports.size(); ++step) {
        const Port& port = ports[(static_cast<size_t>(&first - ports.data()) + step) % ports.size()];
        const bool fits = port.address.family() == first.address.family() && !port.address.needs_scope() &&
                          (port.context != first.context || port.number != first.number);
        if (fits && (!best || rank_of(port) > rank_of(*best)))
            best = &port;
    }
    return best;
}

void open_second_port(verbs::VerbsTransport& transport, const std::vector<Port>& ports, const Port& first) try {
    if (const Port* second = second_port(ports, first))
        transport.streams().open_second_port(second->address, second->nic.speed >= first.nic.speed);
} catch (const Error& error) {
    notice(transport.events().provider(), FI_LOG_EP_CTRL, "an endpoint will use only one RDMA port: %s", error.what());
}

class HostPorts final : public RdmaPorts {
public:
    void keep_best(std::vector<Interface>& interfaces) override {
        const text::NameList named(settings::verbs_iface.view());
        const bool ranked = named.empty() || named.negated();
        std::vector<Interface> kept;
        const Port* best = nullptr;
        for (const Port& port : ports()) {
            const auto interface = std::ranges::find(interfaces, port.address, &Interface::address);
            if (interface == interfaces.end() || (ranked && best && rank_of(port) < rank_of(*best)))
                continue;
            if (ranked && best && rank_of(port) > rank_of(*best))
                kept.clear();
            best = &port;
            kept.push_back(*interface);
        }
        if (!kept.empty())
            interfaces = std::move(kept);
    }

    const Nic* behind(const Interface& interface) override {
        const Port* port = port_at(ports(), interface.address);
        return port ? &port->nic : nullptr;
    }

private:
    // A query that auto can't answer loads nothing.
    const std::vector<Port>& ports() {
        if (!ports_)
            ports_ = ports_for_auto().ports;
        return *ports_;
    }

    std::optional<std::vector<Port>> ports_;
};

} // namespace

std::unique_ptr<RdmaPorts> find_rdma_ports() {
    return is_turned_off() ? nullptr : std::make_unique<HostPorts>();
}

RdmaRoute open_rdma_route(LinkEvents& events, const Name& name, bool device_rma) try {
    const SockAddr address = to_sockaddr(name);
    if (address.is_loopback() || is_turned_off())
        return {};
    const verbs::UsablePorts usable = ports_for_auto();
    if (usable.ports.empty())
        return {.why_none = usable.why_none};
    const Port* first = port_at(usable.ports, address);
    if (!first)
        return {.why_none = "the endpoint's address is " + address.host_str() + ", and " + usable.ports[0].nic.name +
                            " has " + usable.ports[0].address.host_str()};
    auto transport = std::make_unique<verbs::VerbsTransport>(events, verbs::Service::automatic, device_rma);
    transport->listen(name);
    open_second_port(*transport, usable.ports, *first);
    return {.transport = std::move(transport)};
} catch (const Error& error) {
    return {.why_none = error.what(), .port_taken = error.code() == FI_EADDRINUSE || error.code() == FI_EADDRNOTAVAIL};
}

bool allows_device_rma(const fi_info& info) noexcept {
    return verbs::registers_regions(info);
}

// Local peers need no registration, so a lack of locked memory must not cost them the region.
std::unique_ptr<MrBackend> open_rdma_regions(const fi_info& info, int family) try {
    if (!allows_device_rma(info) || is_turned_off())
        return nullptr;
    return verbs::mr_backend_for(verbs::default_device(family, info.domain_attr->name), verbs::OverLimit::copy);
} catch (const Error& error) {
    WEFT_LOG(&verbs::provider, FI_LOG_WARN, FI_LOG_DOMAIN, "RMA will be copied: %s", error.what());
    return nullptr;
}

void finish_rdma_routes() noexcept {
    verbs::finish_sends();
}

#else

std::unique_ptr<RdmaPorts> find_rdma_ports() {
    return nullptr;
}

RdmaRoute open_rdma_route(LinkEvents& /*events*/, const Name& /*name*/, bool /*device_rma*/) {
    return {};
}

bool allows_device_rma(const fi_info& /*info*/) noexcept {
    return false;
}

std::unique_ptr<MrBackend> open_rdma_regions(const fi_info& /*info*/, int /*family*/) {
    return nullptr;
}

void finish_rdma_routes() noexcept {}

#endif

} // namespace weft::automatic
