#include "prov/verbs/cm_channel.hpp"

#include "prov/util/base/error.hpp"
#include "src/settings.hpp"

#include <sys/epoll.h>

namespace weft::verbs {
namespace {

Fd open_channel() {
    load_library();
    const std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel(
        created(cm.create_event_channel(), "open /dev/infiniband/rdma_cm"), cm.destroy_event_channel);
    return watchable(channel->fd);
}

// The calls take addresses that they don't change as mutable.
sockaddr* as_argument(const SockAddr& address) noexcept {
    return const_cast<sockaddr*>(address.get());
}

} // namespace

CmChannel::CmChannel()
    : descriptor_(open_channel()), channel_{descriptor_.get()}, timeout_ms_(settings::peer_timeout_ms.get()) {}

CmChannel::CmChannel(Reactor& reactor) : CmChannel() {
    watch_.emplace(reactor, static_cast<Reactor::Handler&>(*this)).set(descriptor_, EPOLLIN);
}

CmChannel::~CmChannel() = default;

Owned<rdma_cm_id> CmChannel::make_id(CmHandler* handler, rdma_port_space space) {
    rdma_cm_id* id = nullptr;
    if (cm.create_id(&channel_, &id, handler, space) != 0)
        throw_verbs_errno("create an RDMA identifier");
    return Owned<rdma_cm_id>(id);
}

Owned<rdma_cm_id> CmChannel::bind(CmHandler* handler, rdma_port_space space, const SockAddr& address) {
    Owned<rdma_cm_id> id = make_id(handler, space);
    const std::string action = "bind " + address.str() + " to an RDMA device";
    if (cm.bind_addr(id.get(), as_argument(address)) != 0)
        throw_verbs_errno(action.c_str());
    return id;
}

void CmChannel::listen(rdma_cm_id& id) {
    // 0 is the longest backlog that the kernel allows.
    if (cm.listen(&id, 0) != 0)
        throw_verbs_errno("listen on an RDMA device");
}

// The kernel shares a port only between identifiers whose destinations it knows when it binds them.
void CmChannel::resolve(rdma_cm_id& id, const SockAddr& source, const SockAddr& peer) const {
    const bool bound = local_address(id).port() != 0;
    const SockAddr own = bound ? local_address(id) : any_port(source);
    require(own.family() == peer.family(), FI_EHOSTUNREACH, "the address families of the two endpoints differ");
    set_option(id, RDMA_OPTION_ID_TOS, settings::verbs_tos);
    if (cm.resolve_addr(&id, bound ? nullptr : as_argument(own), as_argument(peer), timeout_ms_) != 0)
        throw_verbs_errno("resolve its address");
}

bool CmChannel::continue_look_up(rdma_cm_id& id, const CmEvent& event) const {
    const bool has_address = event.type == RDMA_CM_EVENT_ADDR_RESOLVED;
    if (!has_address && event.type != RDMA_CM_EVENT_ROUTE_RESOLVED)
        return false;
    rdma_conn_param nothing{};
    if ((has_address ? cm.resolve_route(&id, timeout_ms_) : cm.connect(&id, &nothing)) != 0)
        throw_verbs_errno("look a peer up");
    return true;
}

void CmChannel::adopt(rdma_cm_id& id, CmHandler& handler) {
    if (id.channel != &channel_ && cm.migrate_id(&id, &channel_) != 0)
        throw_verbs_errno("move an RDMA identifier");
    id.context = &handler;
}

void CmChannel::dispatch() noexcept {
    for (rdma_cm_event* raw = nullptr; cm.get_cm_event(&channel_, &raw) == 0;) {
        const bool request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
        CmEvent event{raw->event, raw->status, Owned<rdma_cm_id>(request ? raw->id : nullptr), raw->param, {}};
        // Both forms of the parameters start with the private data.
        if (const rdma_conn_param& given = raw->param.conn; given.private_data)
            copy_bytes(event.data.data(), given.private_data,
                       std::min<size_t>(given.private_data_len, event.data.size()));
        auto* handler = static_cast<CmHandler*>((request ? raw->listen_id : raw->id)->context);
        if (request)
            raw->id->context = nullptr;
        cm.ack_cm_event(raw);
        if (handler)
            handler->on_event(event);
    }
}

void set_option(rdma_cm_id& id, int option, const settings::Int& setting) {
    auto value = static_cast<uint8_t>(setting.get());
    if (setting.get() >= 0 && cm.set_option(&id, RDMA_OPTION_ID, option, &value, sizeof value) != 0)
        throw_verbs_errno((std::string("apply ") + setting.name()).c_str());
}

SockAddr local_address(rdma_cm_id& id) noexcept {
    return SockAddr::from(rdma_get_local_addr(&id), sizeof(sockaddr_storage)).value_or(SockAddr());
}

SockAddr peer_address(rdma_cm_id& id) noexcept {
    return SockAddr::from(rdma_get_peer_addr(&id), sizeof(sockaddr_storage)).value_or(SockAddr());
}

} // namespace weft::verbs
