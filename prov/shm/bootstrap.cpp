#include "prov/shm/bootstrap.hpp"

#include "prov/shm/transport.hpp"

namespace weft::shm {

void Bootstrap::map_rings(const Fd& memory) {
    rings_ = Mapping(memory, 0, sizeof(LinkMemory), Mapping::Access::read_write);
}

void Bootstrap::create_rings() {
    rings_memory_ = make_sealed_memory("weft-link", sizeof(LinkMemory));
    map_rings(rings_memory_);
}

void Bootstrap::introduce_dialler(ShmTransport& transport, const Fd& socket, size_t link_number) {
    if (!transport.introduce(socket, link_number, std::array{transport.segment().get(), rings_memory_.get()}))
        throw Error(FI_EAGAIN, ShmTransport::congested);
}

bool Bootstrap::receive_introduction(const Fd& socket) {
    rings_memory_ = {};
    const std::optional<Introduced> met = await_introduction(socket);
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
        map_rings(met->descriptors[1]);
    }
    peer_ = met->introduction;
    owes_introduction_ = accepting;
    return true;
}

// An acceptor that can't answer tries again later. If it hung up instead, the descriptors of repeated dials could
// keep the user at the limit on descriptors in flight for ever.
void Bootstrap::introduce_acceptor(ShmTransport& transport, const Fd& socket, size_t link_number) {
    owes_introduction_ = !transport.introduce(socket, link_number, std::array{transport.segment().get()});
    if (owes_introduction_)
        transport.answer_later();
}

bool Bootstrap::map_peer_cells(size_t end) noexcept {
    constexpr size_t step = 1 << 20;
    return peer_cells_.grow(end < step ? std::bit_ceil(end) : (end + step - 1) / step * step);
}

} // namespace weft::shm
