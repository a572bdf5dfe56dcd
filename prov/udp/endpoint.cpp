#include "prov/udp/endpoint.hpp"

#include "prov/udp/info.hpp"
#include "prov/udp/socket.hpp"
#include "prov/util/api/datagram.hpp"
#include "prov/util/net/interfaces.hpp"

namespace weft::udp {
namespace {

constexpr int packets_per_poll = 32;

// An IPv6 group of link or host scope can only be bound together with its interface.
SockAddr scoped(const SockAddr& group, unsigned interface) noexcept {
    if (group.family() != AF_INET6)
        return group;
    sockaddr_in6 address;
    std::memcpy(&address, group.get(), sizeof address);
    if (address.sin6_scope_id == 0)
        address.sin6_scope_id = interface;
    return SockAddr::from(&address, sizeof address).value_or(group);
}

class UdpEndpoint final : public DatagramEndpoint {
public:
    UdpEndpoint(Domain& domain, const fi_info& info, int family, void* context)
        : DatagramEndpoint(domain, info, family == AF_INET6 ? max_payload_ipv6 : max_payload_ipv4, context) {}
    ~UdpEndpoint() override { stop(); }

private:
    // A socket hears only the address that it is bound to, so a group needs its own unless the endpoint's covers it.
    class Member final : public MulticastMembership, public ListNode<> {
    public:
        Member(UdpEndpoint& endpoint, const SockAddr& group, unsigned interface)
            : group_(group), interface_(interface), socket_(endpoint.socket_.get()) {
            const SockAddr& bound = socket_->address();
            if (bound != group && !(bound.is_any() && bound.port() == group.port()))
                socket_ = &own_.emplace(endpoint.reactor(), scoped(group, interface));
            socket_->join(group, interface);
            if (own_)
                endpoint.members_.push_back(*this);
        }

        ~Member() override {
            List<Member>::exclude(*this);
            socket_->leave(group_, interface_);
        }

        Socket& socket() const noexcept { return *socket_; }

    private:
        SockAddr group_;
        unsigned interface_;
        Socket* socket_;
        std::optional<Socket> own_;
    };

    Name bind_name(const Name& wanted) override {
        auto socket = std::make_unique<Socket>(reactor(), to_sockaddr(wanted));
        Name name = to_name(reachable_at(socket->address(), settings::udp_iface));
        socket_ = std::move(socket);
        return name;
    }

    bool send_to(const Name& destination, const Buffers& payload) override {
        return socket_->send_to(to_sockaddr(destination), payload);
    }

    bool poll() noexcept override {
        bool worked = read(*socket_);
        for (const Member& member : members_)
            worked |= read(member.socket());
        // So that one busy group can't take all the receives.
        if (worked && !members_.empty())
            members_.push_back(members_.pop_front());
        return worked;
    }

    bool read(const Socket& socket) noexcept {
        int packets = 0;
        for (SockAddr source; packets < packets_per_poll; ++packets) {
            const std::optional<Buffers> room = rx_buffer();
            const std::optional<size_t> size = room ? socket.receive(*room, source) : std::nullopt;
            if (!size)
                break;
            deliver(*size, {reinterpret_cast<const char*>(source.get()), source.size()});
        }
        return packets != 0;
    }

    void listen(bool wanted) noexcept override {
        socket_->listen(wanted);
        for (const Member& member : members_)
            member.socket().listen(wanted);
    }

    std::unique_ptr<MulticastMembership> enter(const Name& name, bool receives) override {
        const SockAddr group = to_sockaddr(name);
        require(group.is_multicast() && group.port() != 0 && group.family() == socket_->address().family(), FI_EINVAL,
                "a group needs a multicast address of the endpoint's family, and a port");
        const unsigned interface = interface_of(socket_->address());
        socket_->send_groups_through(interface);
        return receives ? std::make_unique<Member>(*this, group, interface) : nullptr;
    }

    std::unique_ptr<Socket> socket_;
    // Those with a socket of their own.
    List<Member> members_;
};

} // namespace

fid_ep* open_endpoint(Domain& domain, const fi_info& info, int family, void* context) {
    return new UdpEndpoint(domain, info, family, context);
}

} // namespace weft::udp
