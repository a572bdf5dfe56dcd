#include "prov/util/info/ip.hpp"

#include "prov/util/net/private_name.hpp"
#include "src/builtin.hpp"
#include "src/log.hpp"
#include "src/spelling.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <net/if.h>
#include <utility>

namespace weft {
namespace {

const char* family_name(int family) {
    return family == AF_INET6 ? "IPv6" : "IPv4";
}

bool is_socket_format(uint32_t format) {
    return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 || format == FI_SOCKADDR_IP;
}

const SockAddr* first_of_family(const std::vector<SockAddr>& addresses, int family) {
    const auto found =
        std::find_if(addresses.begin(), addresses.end(), [&](auto& each) { return each.family() == family; });
    return found == addresses.end() ? nullptr : &*found;
}

// Narrows the host's interfaces down, step by step. A step that leaves none says why and returns false.
class Chooser {
public:
    Chooser(Query& query, const settings::Text& filter, Adapters* adapters, RdmaPorts* rdma_ports, bool private_names)
        : query_(query), filter_(filter), adapters_(adapters), rdma_ports_(rdma_ports), private_names_(private_names) {}

    bool choose() { return read_format() && read_addresses() && list() && narrow(); }

    const std::vector<Interface>& interfaces() const { return interfaces_; }

    uint32_t format_on(const Interface& interface) const {
        if (query_.hints.info.addr_format == addr_format_auto || is_private() || destination_secret_)
            return addr_format_auto;
        return interface.address.family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
    }

    std::string source_on(const Interface& interface) const {
        const auto secret = is_private() ? std::optional(source_secret_.value_or(Secret())) : std::nullopt;
        return bytes_of(source_address_on(interface), secret);
    }

    // Empty if there is none.
    std::string destination_from(const Interface& interface) const {
        const SockAddr* address = first_of_family(destinations_, interface.address.family());
        return address ? bytes_of(address->on_link_of(interface.address), destination_secret_) : "";
    }

private:
    using Secret = PrivateName::Secret;

    static std::string bytes_of(const SockAddr& address, const std::optional<Secret>& secret) {
        return secret ? PrivateName{address, *secret}.bytes()
                      : std::string(reinterpret_cast<const char*>(address.get()), address.size());
    }

    PartialNames partial_names() const { return adapters_ ? PartialNames::prefix : PartialNames::nothing; }

    bool is_private() const {
        if (!private_names_ || is_socket_format(query_.hints.info.addr_format))
            return false;
        const std::string_view node = query_.node ? query_.node : "";
        const bool names_service = !text::clean(query_.service ? query_.service : "").empty() ||
                                   (node.find("://") != node.npos && !PrivateName::is_url(query_.node));
        return source_secret_ || (!names_service && (sources_.empty() || sources_[0].port() == 0));
    }

    SockAddr source_address_on(const Interface& interface) const {
        const SockAddr* given = first_of_family(sources_, interface.address.family());
        // A wildcard stays one, so that a server is reached by any of its addresses, unless an interface was named.
        if (given && !(given->is_any() && (named_ || filtered_)))
            return given->on_link_of(interface.address);
        SockAddr source = interface.address;
        source.set_port(given ? given->port() : 0);
        return source;
    }

    bool fail(std::string reason, int error = -FI_ENODATA) {
        query_.refuse(std::move(reason), error);
        return false;
    }

    template <class Predicate>
    bool keep(Predicate suits) {
        std::erase_if(interfaces_, [&](const Interface& each) { return !suits(each); });
        return !interfaces_.empty();
    }

    bool read_format() {
        const uint32_t format = query_.hints.info.addr_format;
        family_ = format == FI_SOCKADDR_IN ? AF_INET : format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
        return format == FI_FORMAT_UNSPEC || is_socket_format(format) ||
               (private_names_ && format == addr_format_auto) || fail("lacks " + name_of(&format, FI_TYPE_ADDR_FORMAT));
    }

    bool take_private(const std::optional<PrivateName>& name, std::vector<SockAddr>& out,
                      std::optional<Secret>& secret) {
        if (!private_names_ || is_socket_format(query_.hints.info.addr_format))
            return fail("a private name of auto is not a socket address");
        if (!name)
            return fail("a private name of auto is malformed or cut short");
        out = {name->address};
        secret = name->secret;
        return true;
    }

    bool resolve(std::vector<SockAddr>& out, std::optional<Secret>& secret) {
        if (PrivateName::is_url(query_.node))
            return take_private(PrivateName::from_url(query_.node), out, secret);
        const int error = SockAddr::resolve(query_.node, query_.service, AF_UNSPEC, query_.flags, out);
        if (!error)
            return true;
        std::string reason = "can't resolve";
        if (query_.node)
            reason.append(" node ").append(query_.node);
        if (query_.service)
            reason.append(query_.node ? " with service " : " service ").append(query_.service);
        return fail(std::move(reason), error == -FI_ENOMEM ? error : -FI_ENODATA);
    }

    bool from_hints(const char* field, const void* bytes, size_t size, std::vector<SockAddr>& out,
                    std::optional<Secret>& secret) {
        // A source address that has yet to get its secret, as in auto's own entries, only says where to listen.
        const std::optional<PrivateName> name = PrivateName::from(bytes, size);
        if (name && name->secret != Secret())
            return take_private(name, out, secret);
        if (const auto address = SockAddr::from(bytes, size))
            out.push_back(*address);
        return !bytes || !out.empty() || fail(std::string(field).append(" is not a whole IPv4 or IPv6 address"));
    }

    bool read_addresses() {
        const fi_info& hints = query_.hints.info;
        if (!(query_.names_source()
                  ? resolve(sources_, source_secret_)
                  : from_hints("src_addr", hints.src_addr, hints.src_addrlen, sources_, source_secret_)) ||
            !(query_.names_destination()
                  ? resolve(destinations_, destination_secret_)
                  : from_hints("dest_addr", hints.dest_addr, hints.dest_addrlen, destinations_, destination_secret_)))
            return false;
        for (const auto* addresses : {&sources_, &destinations_})
            if (family_ != AF_UNSPEC && !addresses->empty() && !first_of_family(*addresses, family_))
                return fail(addresses->front().host_str() + " is not an " + family_name(family_) +
                            " address, which addr_format asks for");
        return allows(AF_INET) || allows(AF_INET6) ||
               fail("the address families differ: source " + sources_[0].host_str() + " is " +
                    family_name(sources_[0].family()) + ", destination " + destinations_[0].host_str() + " is " +
                    family_name(destinations_[0].family()));
    }

    bool allows(int family) const {
        return (family_ == AF_UNSPEC || family_ == family) && (sources_.empty() || first_of_family(sources_, family)) &&
               (destinations_.empty() || first_of_family(destinations_, family));
    }

    bool list() {
        const int error = list_interfaces(interfaces_);
        if (error)
            return fail(std::string("can't list the network interfaces: ") + fi_strerror(-error), error);
        if (adapters_)
            return keep([&](const Interface& each) { return adapters_->behind(each); }) || fail(adapters_->why_none());
        return !interfaces_.empty() || fail("no network interface is up");
    }

    bool narrow() {
        const bool bound = !sources_.empty() && !sources_[0].is_any() && !sources_[0].is_multicast();
        if (!keep_named() || !(bound ? keep_source() : keep_filtered()))
            return false;
        if (!keep([&](const Interface& each) { return allows(each.address.family()); }))
            return fail(std::string(named_ || filtered_ ? "no chosen interface" : "no interface") + " has an " +
                        family_name(allows(AF_INET) ? AF_INET : AF_INET6) + " address");
        if (!bound && !keep_routed())
            return false;
        const bool chosen = bound || named_ || filtered_;
        if (!chosen)
            keep_best(interfaces_);
        drop_spares();
        if (!chosen && rdma_ports_)
            rdma_ports_->keep_best(interfaces_);
        // MPIs spread their ranks over like entries, and a link-local address doesn't tell which link it is on.
        if (!chosen && interfaces_[0].address.needs_scope())
            interfaces_.resize(1);
        return true;
    }

    std::string describe_interface(std::string_view name) const {
        if (name.size() < IF_NAMESIZE && if_nametoindex(std::string(name).c_str()))
            return std::string("interface ")
                .append(name)
                .append(adapters_ ? " has no address on a usable device" : " is down or has no address");
        std::vector<std::string_view> names;
        for (const Interface& each : interfaces_)
            names.push_back(each.name);
        return describe_unknown(name.find('/') == name.npos ? "interface" : "interface in", name, names);
    }

    bool keep_named() {
        const std::string_view domain = query_.domain_name();
        const std::string_view fabric = query_.fabric_name();
        named_ = !domain.empty() || !fabric.empty();
        const auto is_domain = [&](const Interface& each) {
            return domain.empty() || text::same(each.name, domain) ||
                   (adapters_ && text::same(adapters_->behind(each)->name, domain));
        };
        if (std::none_of(interfaces_.begin(), interfaces_.end(), is_domain))
            return fail(describe_interface(domain));
        return keep([&](const auto& each) {
                   return is_domain(each) && (fabric.empty() || text::same(each.subnet(), fabric));
               }) ||
               fail(std::string("no fabric ").append(fabric).append("; its fabrics are named like 10.1.0.0/16"));
    }

    bool keep_source() {
        // The whole of 127.0.0.0/8 is this host's.
        const auto owns = [](const Interface& interface, SockAddr source) {
            source.set_port(0);
            if (source.needs_scope() && source.scope() == 0)
                source = source.on_link_of(interface.address);
            return source == interface.address || (source.family() == AF_INET && source.is_loopback() &&
                                                   interface.address == SockAddr::loopback(AF_INET));
        };
        const std::string wanted = sources_[0].host_str();
        std::erase_if(sources_, [&](const SockAddr& source) {
            return std::none_of(interfaces_.begin(), interfaces_.end(), [&](auto& each) { return owns(each, source); });
        });
        return keep([&](const Interface& each) {
                   const SockAddr* source = first_of_family(sources_, each.address.family());
                   return source && owns(each, *source);
               }) ||
               fail(wanted + " is not an address of " +
                    (named_      ? "the named domain"
                     : adapters_ ? "any of its devices"
                                 : "this host"));
    }

    bool keep_filtered() {
        const std::string_view list = filter_.view();
        const text::NameList items(list);
        filtered_ = !items.empty() && !items.negated();
        std::vector<Interface> admitted = interfaces_;
        apply_filter(admitted, list, partial_names());
        if (!admitted.empty()) {
            report_misspelt(list);
            interfaces_ = std::move(admitted);
            return true;
        }
        std::string reason = filter_.name();
        if (named_ || items.negated())
            return fail(reason.append("=").append(list).append(named_ ? " leaves out the named domain"
                                                                      : " leaves no interface"));
        const char* separator = ": ";
        items.for_each(
            [&](auto item) { reason.append(std::exchange(separator, ", and ")).append(describe_interface(item)); });
        if (filter_.is_news(list))
            complain("%s", reason.c_str());
        return fail(std::move(reason));
    }

    // One list often serves unlike hosts, so eth1 on a host that has only eth0 is no mistake. But eht0 is.
    void report_misspelt(std::string_view list) const {
        const auto stem = [](std::string_view name) { return name.substr(0, name.find_first_of("0123456789")); };
        std::string mistakes;
        text::NameList(list).for_each([&](std::string_view item) {
            text::Nearest nearest(item);
            for (const Interface& each : interfaces_) {
                if (is_named_by(each, item, partial_names()) || text::same(stem(each.name), stem(item)))
                    return;
                nearest.consider(each.name);
            }
            if (!nearest.best().empty())
                mistakes.append(" ").append(describe_interface(item));
        });
        if (!mistakes.empty() && filter_.is_news(list))
            complain("%s:%s", filter_.name(), mistakes.c_str());
    }

    bool keep_routed() {
        if (destinations_.empty() || destinations_[0].is_multicast())
            return true;
        std::vector<SockAddr> routed;
        for (const int family : {AF_INET, AF_INET6}) {
            SockAddr source;
            const SockAddr* destination = first_of_family(destinations_, family);
            const int error = destination && allows(family) ? route_source(*destination, source) : -FI_ENETUNREACH;
            if (!error)
                routed.push_back(source);
            else if (error == -FI_EMFILE || error == -ENFILE || error == -FI_ENOMEM)
                return fail(std::string("can't open a socket: ") + fi_strerror(-error), error);
        }
        // A link-local name from another host has that host's scope.
        if (routed.empty() && destinations_[0].needs_scope() &&
            keep([](const Interface& each) { return each.address.needs_scope(); }))
            return true;
        if (routed.empty())
            return fail("no route to " + destinations_[0].host_str());
        const auto is_routed = [&](const Interface& each) {
            return std::find(routed.begin(), routed.end(), each.address) != routed.end();
        };
        // The user may have chosen another interface than the kernel would.
        if (std::any_of(interfaces_.begin(), interfaces_.end(), is_routed))
            keep(is_routed);
        return true;
    }

    // One address per interface and subnet is enough. Those without carrier, and the link-local one that every IPv6
    // interface has, serve only if there is no other.
    void drop_spares() {
        const auto is_spare = [](const Interface& each) { return !each.has_carrier || each.address.needs_scope(); };
        const bool all_spare = std::ranges::all_of(interfaces_, is_spare);
        std::vector<Interface> kept;
        for (Interface& each : interfaces_) {
            const auto is_twin = [&](const Interface& other) {
                return other.name == each.name && other.subnet() == each.subnet();
            };
            if ((all_spare || !is_spare(each)) && std::ranges::none_of(kept, is_twin))
                kept.push_back(std::move(each));
        }
        interfaces_ = std::move(kept);
    }

    Query& query_;
    const settings::Text& filter_;
    Adapters* adapters_;
    RdmaPorts* rdma_ports_;
    bool private_names_;
    int family_ = AF_UNSPEC;
    std::optional<Secret> source_secret_;
    std::optional<Secret> destination_secret_;
    std::vector<SockAddr> sources_;
    std::vector<SockAddr> destinations_;
    std::vector<Interface> interfaces_;
    // The hints name a domain or a fabric.
    bool named_ = false;
    // The filter lists the interfaces to use.
    bool filtered_ = false;
};

} // namespace

void add_ip_entries(Query& query, std::span<const IpOffer> offers, const settings::Text& filter, Adapters* adapters,
                    RdmaPorts* rdma_ports) {
    std::vector<const IpOffer*> accepted;
    for (const IpOffer& each : offers)
        if (query.accepts(each.offer))
            accepted.push_back(&each);
    Chooser chooser(query, filter, adapters, rdma_ports, std::ranges::any_of(offers, &IpOffer::private_names));
    if (accepted.empty() || !chooser.choose())
        return;

    std::vector<Nic> nics;
    for (const Interface& interface : chooser.interfaces()) {
        const auto same_name = [&](const Nic& nic) { return nic.name == interface.name; };
        const auto known = std::find_if(nics.begin(), nics.end(), same_name);
        nics.push_back(adapters              ? *adapters->behind(interface)
                       : known != nics.end() ? *known
                                             : read_interface(interface.name));
        nics.back().state = interface.has_carrier ? FI_LINK_UP : FI_LINK_DOWN;
    }

    // All entries of one endpoint type come together, in the interfaces' order.
    for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
        for (size_t i = 0; i < nics.size(); ++i) {
            const Interface& interface = chooser.interfaces()[i];
            const int family = interface.address.family();
            const auto offer = std::find_if(accepted.begin(), accepted.end(), [&](const IpOffer* each) {
                return each->offer.ep.type == type && (each->family == AF_UNSPEC || each->family == family);
            });
            if (offer == accepted.end())
                continue;
            Offer fitted = (*offer)->offer;
            if (adapters && !(adapters->fit(interface, fitted) && query.accepts(fitted)))
                continue;
            const Nic* rdma_port = rdma_ports ? rdma_ports->behind(interface) : nullptr;
            fitted.device_rma |= rdma_port != nullptr;
            const std::string source = chooser.source_on(interface);
            const std::string destination = chooser.destination_from(interface);
            fi_info& entry =
                query.add(fitted, {interface.subnet(), adapters ? nics[i].name : interface.name,
                                   chooser.format_on(interface), source.data(), source.size(),
                                   destination.empty() ? nullptr : destination.data(), destination.size()});
            entry.nic = make_fid_nic(rdma_port ? *rdma_port : nics[i]);
        }
    }
    // This is reported only if no entry was added.
    query.refuse(
        std::string("can't meet the hints over ").append(family_name(chooser.interfaces()[0].address.family())));
}

} // namespace weft
