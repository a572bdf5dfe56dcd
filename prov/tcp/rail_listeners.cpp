#include "prov/tcp/rail_listeners.hpp"

#include "prov/util/base/error.hpp"
#include "src/text.hpp"

#include <algorithm>

namespace weft::tcp {
namespace {

// One address of each interface. Tunnels and container bridges count only if FI_TCP_IFACE names them.
std::vector<Interface> choose(std::vector<Interface> interfaces, const SockAddr& listening) {
    const text::NameList filter(settings::tcp_iface.view());
    const Reach worst = filter.empty() || filter.negated() ? Reach::routable : Reach::overlay;
    apply_filter(interfaces, settings::tcp_iface.view());
    std::stable_partition(interfaces.begin(), interfaces.end(),
                          [&](const Interface& each) { return same_host(each.address, listening); });
    std::vector<Interface> chosen;
    for (Interface& each : interfaces) {
        const auto is_same_device = [&](const Interface& other) {
            return device_named(other.name) == device_named(each.name);
        };
        if (each.reach <= worst && each.address.family() == listening.family() && chosen.size() < max_addresses &&
            std::ranges::none_of(chosen, is_same_device))
            chosen.push_back(std::move(each));
    }
    return chosen;
}

} // namespace

RailListeners::RailListeners(const fi_provider* provider, Reactor& reactor, JoinListener& joins,
                             const SockAddr& listening) {
    list_interfaces(all_);
    std::vector<Interface> chosen = choose(all_, listening);
    if (std::ranges::all_of(chosen, [&](const Interface& each) { return same_host(each.address, listening); }) ||
        (listening.is_any() && chosen.size() == 1))
        return;
    for (Interface& each : chosen) {
        SockAddr address = each.address;
        address.set_port(listening.port());
        try {
            if (!listening.is_any() && !same_host(address, listening)) {
                Bound bound = bind_listener(each.address);
                // Its connections inherit this, so that answers leave by the interface that the caller meant.
                bind_to_device(bound.socket, device_named(each.name));
                address = bound.address;
                listeners_.emplace_back(provider, reactor, std::move(bound.socket),
                                        [&joins](Fd socket) { joins.add(std::move(socket), {}); });
            }
            addresses_.push_back(address);
            usable_.push_back(std::move(each));
        } catch (const Error&) {
            log_exception(provider, FI_LOG_EP_CTRL);
        }
    }
}

const Interface* RailListeners::interface_at(const SockAddr& address) const noexcept {
    const auto found =
        std::ranges::find_if(all_, [&](const Interface& each) { return same_host(each.address, address); });
    return found != all_.end() ? &*found : nullptr;
}

} // namespace weft::tcp
