// The peers that an endpoint is in touch with, by name and by fi_addr_t.
#pragma once

#include "prov/util/engine/peer.hpp"

#include <unordered_map>

namespace weft {

class Peers {
public:
    explicit Peers(const Addressing& addressing) noexcept : addressing_(addressing) {}

    // Comes before any peer is looked up.
    void start(const AddressTable& table) noexcept { table_ = &table; }
    bool has_started() const noexcept { return table_ != nullptr; }

    // Null if at() must be asked.
    Peer* cached(fi_addr_t address) const noexcept {
        const size_t page = address / page_size;
        if (page >= page_count_ || !cache_[page])
            return nullptr;
        Peer* peer = (*cache_[page])[address % page_size];
        return peer && peer->generation == table_->generation() && peer->entry.address == address ? peer : nullptr;
    }

    const AddressTable& table() const noexcept { return *table_; }
    const Addressing& addressing() const noexcept { return addressing_; }
    // Throws if the address is not in the table.
    Peer& at(fi_addr_t address);
    Peer& named(const Name& name);

    // The peer may have become unused. It stays valid until the next sweep().
    void may_be_idle(Peer& peer) noexcept { idle_.include(peer); }
    void sweep() noexcept;

    template <class Visit>
    void for_each(Visit visit) {
        for (auto& [name, peer] : by_name_)
            visit(peer);
    }

private:
    // Pages keep the cache small when a few addresses of a large table are used.
    static constexpr size_t page_size = 512;
    using Page = std::array<Peer*, page_size>;

    void uncache(Peer& peer) noexcept;

    const AddressTable* table_ = nullptr;
    std::vector<std::unique_ptr<Page>> cache_;
    // Its size, which a send would otherwise have to work out.
    size_t page_count_ = 0;
    const Addressing& addressing_;
    std::unordered_map<Name, Peer> by_name_;
    List<Peer, IdleTag> idle_;
};

} // namespace weft
