// A link's life outside its rings: meeting the peer, reading its memory, and parting.
#include "prov/shm/transport.hpp"
#include "src/log.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

namespace weft::shm {

Tether::Tether(ShmLink& link, Reactor& reactor, CellPool& pool, Fd connected)
    : socket(std::move(connected)), cells(pool), link_(&link), watch_(reactor, *this) {
    watch_.set(socket, EPOLLIN);
}

void Tether::linger() noexcept {
    link_ = nullptr;
    cells.follow(nullptr);
    shutdown(socket.get(), SHUT_WR);
    watch_.set(socket, EPOLLRDHUP);
}

void Tether::on_ready(uint32_t /*events*/) noexcept {
    if (link_)
        return link_->on_socket_ready();
    List<Tether>::remove(*this);
    delete this;
}

ShmLink::ShmLink(ShmTransport& transport, Fd socket, Role role)
    : Link(link_traits), transport_(transport), engine_(transport.engine()), peer_pid_(check_peer(socket)) {
    tether_ = std::make_unique<Tether>(*this, engine_.reactor(), transport.pool(), std::move(socket));
    set_state(cold, true);
    set_state(sleeps, transport.may_sleep());
    number = transport.next_number();
    if (role == Role::dialler) {
        const Fd memory = make_sealed_memory("weft-link", sizeof(LinkMemory));
        map_rings(memory, role);
        introduce(tether_->socket, transport.introduction(number), std::array{transport.segment().get(), memory.get()});
    }
    transport.add(*this);
}

ShmLink::~ShmLink() {
    if (!transport_.inherited())
        set_state(gone, true);
    transport_.remove(*this);
    tether_->cells.reclaim();
    if (!hung_up_ && !tether_->cells.empty())
        transport_.keep_until_hang_up(std::move(tether_));
}

std::array<char, 64> ShmLink::origin() const noexcept {
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), "process %d", peer_pid_);
    return text;
}

void ShmLink::map_rings(const Fd& memory, Role role) {
    rings_ = Mapping(memory, 0, sizeof(LinkMemory), Mapping::Access::read_write);
    auto* shared = reinterpret_cast<LinkMemory*>(rings_.data());
    const size_t own = role == Role::dialler ? 0 : 1;
    ours_ = &shared->sides[own];
    theirs_ = &shared->sides[1 - own];
    out_ = shared->rings[own].data();
    in_ = shared->rings[1 - own].data();
    // A ring is polled far more often than it is written, so it goes where its reader is.
    rings_.prefer_local_node(static_cast<size_t>(reinterpret_cast<const std::byte*>(in_) - rings_.data()),
                             sizeof shared->rings[0]);
    ours_->state.store(state_, std::memory_order_release);
    tether_->cells.follow(&theirs_->consumed);
}

bool ShmLink::meet_peer() {
    const std::optional<Introduced> met = await_introduction(tether_->socket);
    if (!met)
        return false;
    const bool accepting = !rings_;
    require(met->descriptors.size() == (accepting ? 2 : 1), FI_ECONNABORTED, "it passed no shared memory");
    const Fd& segment = met->descriptors[0];
    check_sealed_memory(segment, segment_size);
    peer_bell_page_ = Mapping(segment, 0, page, Mapping::Access::read_write);
    peer_cells_ = Mapping(segment, page, cells_size, Mapping::Access::read);
    if (accepting) {
        check_sealed_memory(met->descriptors[1], sizeof(LinkMemory));
        map_rings(met->descriptors[1], Role::acceptor);
        introduce(tether_->socket, transport_.introduction(number), std::array{transport_.segment().get()});
    }
    peer_ = met->introduction;
    peer_bell_ = reinterpret_cast<Bell*>(peer_bell_page_.data());
    return true;
}

void ShmLink::on_socket_ready() noexcept {
    try {
        if (!introduced() && !meet_peer())
            return;
    } catch (const Error& error) {
        return engine_.on_down(*this, error.code(), error.what());
    } catch (const std::bad_alloc&) {
        return engine_.on_down(*this, FI_ENOMEM, "out of memory");
    }
    std::array<char, 256> wake_ups; // NOLINT(*-member-init)
    const ssize_t size = recv(tether_->socket.get(), wake_ups.data(), wake_ups.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        hung_up_ = true;
    if (inspect())
        transport_.note_activity(*this);
}

std::unique_ptr<Exposure> ShmLink::expose(const Buffers& buffers) noexcept {
    return transport_.uses_cma() ? expose_addresses(buffers) : nullptr;
}

bool ShmLink::steal(const wire::Terms::Term& from, MutableBytes to) noexcept {
    if (!may_steal_ || !transport_.uses_cma() || peer_pid_ == 0)
        return false;
    uint64_t cookie = 0;
    const std::array<iovec, 2> local{{{&cookie, sizeof cookie}, {to.data(), to.size()}}};
    // NOLINTBEGIN(performance-no-int-to-ptr)
    const std::array<iovec, 2> remote{{{reinterpret_cast<void*>(peer_.cookie_address), sizeof cookie},
                                       {reinterpret_cast<void*>(from.addr), to.size()}}};
    // NOLINTEND(performance-no-int-to-ptr)
    const ssize_t size = process_vm_readv(peer_pid_, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (size != static_cast<ssize_t>(sizeof cookie + to.size()) || cookie != peer_.cookie) {
        // Yama, seccomp and pid namespaces don't relent, but one buffer may just have been unreadable.
        may_steal_ = size >= 0 || errno == EFAULT || errno == ENOMEM;
        WEFT_LOG(engine_.provider(), FI_LOG_INFO, FI_LOG_EP_DATA, "process_vm_readv failed, so the sender must copy");
        return false;
    }
    full_fence();
    return !has_frame() && (theirs_->state.load(std::memory_order_relaxed) & (closed | gone)) == 0;
}

} // namespace weft::shm
