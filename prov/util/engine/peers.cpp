#include "prov/util/engine/peers.hpp"

#include "prov/util/base/error.hpp"

namespace weft {

Peer& Peers::at(fi_addr_t address) {
    if (Peer* peer = cached(address))
        return *peer;
    const Name name = table_->name_of(address);
    require(!name.empty(), FI_EINVAL, "the destination is not in the address vector");
    Peer& peer = named(name);
    const size_t page = address / page_size;
    if (page >= cache_.size())
        cache_.resize(page + 1);
    page_count_ = cache_.size();
    if (!cache_[page])
        cache_[page] = std::make_unique<Page>();
    uncache(peer);
    (*cache_[page])[address % page_size] = &peer;
    peer.cached_at = address;
    peer.in_table();
    return peer;
}

Peer& Peers::named(const Name& name) {
    if (const auto known = by_name_.find(name); known != by_name_.end())
        return known->second;
    Name own_name = name;
    std::string label = addressing_.label(name);
    Peer& peer = by_name_[name];
    peer.table = table_;
    peer.name = std::move(own_name);
    peer.label = std::move(label);
    may_be_idle(peer);
    return peer;
}

void Peers::uncache(Peer& peer) noexcept {
    if (peer.cached_at == FI_ADDR_NOTAVAIL)
        return;
    Peer*& slot = (*cache_[peer.cached_at / page_size])[peer.cached_at % page_size];
    if (slot == &peer)
        slot = nullptr;
}

void Peers::sweep() noexcept {
    while (!idle_.empty()) {
        Peer& peer = idle_.pop_front();
        if (peer.channels.empty() && peer.handshakes.empty() && peer.requests.empty() && peer.held_messages == 0 &&
            peer.dial_error == 0 && !peer.unconfirmed && !List<Peer, RedialTag>::holds(peer) &&
            !List<Peer, RemovedTag>::holds(peer)) {
            uncache(peer);
            by_name_.erase(by_name_.find(peer.name));
        }
    }
}

} // namespace weft
