#include "prov/udp/socket.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/net/interfaces.hpp"

#include <net/if.h>
#include <sys/epoll.h>

namespace weft::udp {
namespace {

// Packets wait here until a receive is posted. The kernel cuts it to net.core.rmem_max.
constexpr int receive_buffer = 4 << 20;

template <class Value>
void set_option(const Fd& socket, int level, int name, const Value& value) {
    checked(setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket option");
}

msghdr message_of(const void* name, socklen_t name_size, const Buffers& buffers) noexcept {
    return {.msg_name = const_cast<void*>(name),
            .msg_namelen = name_size,
            .msg_iov = const_cast<iovec*>(buffers.pieces().data()),
            .msg_iovlen = buffers.pieces().size()};
}

} // namespace

Socket::Socket(Reactor& reactor, const SockAddr& address)
    : fd_(socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket"),
      watch_(reactor, *this) {
    set_option(fd_, SOL_SOCKET, SO_RCVBUF, receive_buffer);
    if (address.is_multicast())
        set_option(fd_, SOL_SOCKET, SO_REUSEADDR, 1);
    // Otherwise it would also hear the groups that the host's other sockets have joined. IPv6 has this from Linux 4.20.
    if (address.family() == AF_INET)
        set_option(fd_, IPPROTO_IP, IP_MULTICAST_ALL, 0);
    else
        set_option(fd_, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
    const std::string action = "bind " + address.str();
    checked(bind(fd_.get(), address.get(), address.size()), action.c_str());
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    checked(getsockname(fd_.get(), reinterpret_cast<sockaddr*>(&bound), &size), action.c_str());
    address_ = SockAddr::from(&bound, size).value_or(address);
    watch_.set(fd_, EPOLLIN);
}

void Socket::listen(bool wanted) noexcept {
    watch_.set(fd_, wanted ? uint32_t{EPOLLIN} : 0);
}

bool Socket::send_to(const SockAddr& destination, const Buffers& payload) const {
    require(destination.family() == address_.family(), FI_EHOSTUNREACH,
            "the endpoint and the destination differ in address family");
    const msghdr message = message_of(destination.get(), destination.size(), payload);
    const ssize_t sent = sendmsg(fd_.get(), &message, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOBUFS))
        return false;
    checked(sent, "send a datagram");
    return true;
}

std::optional<size_t> Socket::receive(const Buffers& room, SockAddr& source) const noexcept {
    sockaddr_in6 name{};
    msghdr message = message_of(&name, sizeof name, room);
    // A socket that is not connected is told of no network errors.
    const ssize_t size = recvmsg(fd_.get(), &message, MSG_TRUNC);
    if (size < 0)
        return {};
    source = SockAddr::from(&name, message.msg_namelen).value_or(SockAddr());
    return static_cast<size_t>(size);
}

void Socket::send_groups_through(unsigned interface) const {
    if (address_.family() == AF_INET)
        set_option(fd_, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{.imr_ifindex = static_cast<int>(interface)});
    else
        set_option(fd_, IPPROTO_IPV6, IPV6_MULTICAST_IF, interface);
}

int Socket::change_membership(int option, const SockAddr& group, unsigned interface) const noexcept {
    group_req request{.gr_interface = interface};
    std::memcpy(&request.gr_group, group.get(), group.size());
    const int level = group.family() == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
    return setsockopt(fd_.get(), level, option, &request, sizeof request);
}

void Socket::join(const SockAddr& group, unsigned interface) const {
    checked(change_membership(MCAST_JOIN_GROUP, group, interface), "join a multicast group");
}

void Socket::leave(const SockAddr& group, unsigned interface) const noexcept {
    change_membership(MCAST_LEAVE_GROUP, group, interface);
}

unsigned interface_of(const SockAddr& address) {
    std::vector<Interface> interfaces;
    const int result = list_interfaces(interfaces);
    require(result == 0, -result, "can't list the network interfaces");
    for (const Interface& interface : interfaces)
        if (std::ranges::equal(interface.address.host(), address.host()))
            return if_nametoindex(interface.name.c_str());
    return 0;
}

} // namespace weft::udp
