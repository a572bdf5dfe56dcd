// How the two ends of a link come to share memory, and the mappings that result. The dialler creates the rings, and
// sends them with its Introduction and its segment. The acceptor answers with its own Introduction and segment.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/os/mapping.hpp"

namespace weft::shm {

class ShmTransport;

class Bootstrap {
public:
    // The dialler's first two steps. It must set up its Side of the rings in between.
    void create_rings();
    void introduce_dialler(ShmTransport& transport, const Fd& socket, size_t link_number);
    // Maps what the peer has sent. Returns false if that has yet to come.
    bool receive_introduction(const Fd& socket);
    bool owes_introduction() const noexcept { return owes_introduction_; }
    // The acceptor's answer. If the kernel can't pass descriptors now, it is still owed afterwards.
    void introduce_acceptor(ShmTransport& transport, const Fd& socket, size_t link_number);

    const Mapping& rings() const noexcept { return rings_; }
    // These need the peer's introduction.
    const Introduction& peer() const noexcept { return peer_; }
    Bell* peer_bell() const noexcept { return reinterpret_cast<Bell*>(peer_bell_page_.data()); }
    // The peer's pool is mapped from its start, and only as far as this link has needed it.
    const Mapping& peer_cells() const noexcept { return peer_cells_; }
    bool map_peer_cells(size_t end) noexcept;

private:
    void map_rings(const Fd& memory);

    // A dialler keeps it open until the answer comes, so that a descriptor number is free for the answer's segment.
    Fd rings_memory_;
    Mapping rings_;
    Mapping peer_bell_page_;
    Mapping peer_cells_;
    Introduction peer_{};
    bool owes_introduction_ = false;
};

} // namespace weft::shm
