// A link's life outside its rings: meeting the peer, and parting.
#include "prov/shm/transport.hpp"
#include "src/log.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace weft::shm {

ControlSocket::ControlSocket(ShmLink& link, Reactor& reactor, CellPool& pool, Fd connected)
    : socket(std::move(connected)), cells(pool), link_(&link), watch_(reactor, *this) {
    watch_.set(socket, EPOLLIN);
}

void ControlSocket::linger() noexcept {
    link_ = nullptr;
    cells.follow(nullptr);
    shutdown(socket.get(), SHUT_WR);
    watch_.set(socket, EPOLLRDHUP);
}

void ControlSocket::on_ready(uint32_t /*events*/) noexcept {
    if (link_)
        return link_->on_socket_ready();
    List<ControlSocket>::remove(*this);
    delete this;
}

ShmLink::ShmLink(ShmTransport& transport, Fd socket, Role role)
    : Link(link_traits), transport_(transport), events_(transport.events()), peer_memory_(check_peer(socket)),
      control_(std::make_unique<ControlSocket>(*this, events_.reactor(), transport.pool(), std::move(socket))) {
    remote_memory = this;
    set_state(cold, true);
    set_state(sleeps, transport.may_sleep());
    number = transport.next_number();
    if (role == Role::dialler) {
        rings_memory_ = make_sealed_memory("weft-link", sizeof(LinkMemory));
        map_rings(rings_memory_, role);
        if (!transport.introduce(control_->socket, number, std::array{transport.segment().get(), rings_memory_.get()}))
            throw Error(FI_EAGAIN, ShmTransport::congested);
    }
    transport.add(*this);
}

ShmLink::~ShmLink() {
    if (!transport_.inherited())
        set_state(gone, true);
    transport_.remove(*this);
    control_->cells.reclaim();
    if (!hung_up_ && !control_->cells.empty())
        transport_.keep_until_hang_up(std::move(control_));
}

void ShmLink::map_rings(const Fd& memory, Role role) {
    rings_ = Mapping(memory, 0, sizeof(LinkMemory), Mapping::Access::read_write);
    auto* shared = reinterpret_cast<LinkMemory*>(rings_.data());
    const size_t own = role == Role::dialler ? 0 : 1;
    ours_ = &shared->sides[own];
    theirs_ = &shared->sides[1 - own];
    outgoing_ = &shared->handovers[own];
    incoming_ = &shared->handovers[1 - own];
    out_ = shared->rings[own].data();
    in_ = shared->rings[1 - own].data();
    // A ring is polled far more often than it is written, so it goes where its reader is.
    rings_.prefer_local_node(static_cast<size_t>(reinterpret_cast<const std::byte*>(in_) - rings_.data()),
                             sizeof shared->rings[0]);
    ours_->reads_memory.store(transport_.uses_cma() && !peer_memory_.forbidden(), std::memory_order_relaxed);
    ours_->state.store(state_, std::memory_order_release);
    control_->cells.follow(&theirs_->consumed);
}

bool ShmLink::map_more_cells(size_t end) noexcept {
    constexpr size_t step = 1 << 20;
    if (peer_cells_.grow(end < step ? std::bit_ceil(end) : (end + step - 1) / step * step))
        return true;
    events_.on_down(*this, FI_ENOMEM, "its shared memory can't be mapped (see ulimit -v)");
    return false;
}

bool ShmLink::hear_introduction() {
    rings_memory_ = {};
    const std::optional<Introduced> met = await_introduction(control_->socket);
    if (!met)
        return false;
    const bool accepting = !rings_;
    require(met->descriptors.size() == (accepting ? 2 : 1), FI_ECONNABORTED, "it passed no shared memory");
    const Fd& segment = met->descriptors[0];
    check_sealed_memory(segment, segment_size);
    peer_bell_page_ = Mapping(segment, 0, page, Mapping::Access::read_write);
    peer_cells_ = Mapping(segment, page, page, Mapping::Access::read);
    if (accepting) {
        check_sealed_memory(met->descriptors[1], sizeof(LinkMemory));
        map_rings(met->descriptors[1], Role::acceptor);
    }
    peer_ = met->introduction;
    owes_introduction_ = accepting;
    return true;
}

// An acceptor that can't answer keeps the link. If it hung up, new dials could crowd out every answer for ever.
void ShmLink::meet_peer() {
    if (owes_introduction_ && !transport_.introduce(control_->socket, number, std::array{transport_.segment().get()}))
        return transport_.answer_later();
    owes_introduction_ = false;
    peer_memory_.meet(peer_);
    peer_bell_ = reinterpret_cast<Bell*>(peer_bell_page_.data());
}

void ShmLink::on_socket_ready() noexcept {
    try {
        if (!introduced() && !owes_introduction_ && !hear_introduction())
            return;
        if (!introduced())
            meet_peer();
    } catch (const Error& error) {
        return events_.on_down(*this, error.code(), error.what());
    } catch (const std::bad_alloc&) {
        return events_.on_down(*this, FI_ENOMEM, "out of memory");
    }
    std::array<char, 256> wake_ups; // NOLINT(*-member-init)
    const ssize_t size = recv(control_->socket.get(), wake_ups.data(), wake_ups.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        hung_up_ = true;
    if (inspect())
        transport_.note_activity(*this);
}

} // namespace weft::shm
