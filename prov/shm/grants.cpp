#include "prov/shm/grants.hpp"

#include <sodium.h>

namespace weft::shm {
namespace {

// A key's grant is one of this many neighbouring entries.
constexpr size_t ways = 8;

// Peers can see the grants, but must not learn keys from them.
uint64_t hash_of(uint64_t key) noexcept {
    const std::array<uint64_t, crypto_shorthash_KEYBYTES / sizeof key> secret{key};
    const unsigned char message = 0;
    uint64_t hash = 0;
    crypto_shorthash(reinterpret_cast<unsigned char*>(&hash), &message, sizeof message,
                     reinterpret_cast<const unsigned char*>(secret.data()));
    return hash;
}

auto entries_for(auto& grants, uint64_t hash) noexcept {
    return std::span(grants).subspan(hash % (grants.size() / ways) * ways, ways);
}

} // namespace

GrantPublisher::GrantPublisher(RegionTable& regions, const std::string& auth_key, Grants& grants)
    : regions_(regions), auth_key_(auth_key), grants_(grants) {
    regions.add_mirror(*this);
}

GrantPublisher::~GrantPublisher() {
    regions_.remove_mirror(*this);
}

void GrantPublisher::add_gate(GateKeeper& gate) noexcept {
    const std::scoped_lock lock(gates_mutex_);
    gates_.push_back(gate);
}

void GrantPublisher::remove_gate(GateKeeper& gate) noexcept {
    if (fork_guard_.inherited())
        return;
    const std::scoped_lock lock(gates_mutex_);
    gate.revoke_any();
    List<GateKeeper>::remove(gate);
}

void GrantPublisher::on_added(uint64_t key, const Region& region, uint64_t access) noexcept {
    if (fork_guard_.inherited() || region.memory.pieces().size() != 1 ||
        (!region.auth_key.empty() && region.auth_key != auth_key_))
        return;
    const uint64_t hash = hash_of(key);
    for (Grant& grant : entries_for(grants_, hash)) {
        if (grant.serial.load(std::memory_order_relaxed) != 0)
            continue;
        grant.key_hash.store(hash, std::memory_order_release);
        grant.base.store(region.base, std::memory_order_release);
        grant.address.store(reinterpret_cast<uintptr_t>(region.memory.first()), std::memory_order_release);
        grant.size.store(region.memory.size(), std::memory_order_release);
        grant.access.store(access, std::memory_order_release);
        grant.entered.store(0, std::memory_order_release);
        grant.serial.store(++last_serial_, std::memory_order_release);
        return;
    }
}

void GrantPublisher::on_removed(uint64_t key) noexcept {
    if (fork_guard_.inherited() || last_serial_ == 0)
        return;
    const uint64_t hash = hash_of(key);
    for (Grant& grant : entries_for(grants_, hash)) {
        if (grant.key_hash.load(std::memory_order_relaxed) != hash)
            continue;
        // The exchange is a fence: readers see it before anything that the program then writes to the memory.
        const uint64_t serial = grant.serial.exchange(0);
        if (grant.entered.load() == 0)
            continue;
        const std::scoped_lock lock(gates_mutex_);
        for (const GateKeeper& gate : gates_)
            gate.revoke(serial);
    }
}

std::optional<GrantedRange> find_grant(Grants& grants, const fi_rma_iov& remote, uint64_t access) noexcept {
    const uint64_t hash = hash_of(remote.key);
    for (Grant& grant : entries_for(grants, hash)) {
        const uint64_t serial = grant.serial.load(std::memory_order_acquire);
        if (serial == 0 || grant.key_hash.load(std::memory_order_acquire) != hash)
            continue;
        const uint64_t base = grant.base.load(std::memory_order_acquire);
        const uint64_t size = grant.size.load(std::memory_order_acquire);
        const uint64_t offset = remote.addr - base;
        const GrantedRange range{grant, serial, grant.address.load(std::memory_order_acquire) + offset};
        if ((grant.access.load(std::memory_order_acquire) & access) == access && remote.addr >= base &&
            offset <= size && remote.len <= size - offset && range.is_still_granted())
            return range;
    }
    return std::nullopt;
}

} // namespace weft::shm
