#include "prov/util/state/address_table.hpp"

#include "prov/util/base/error.hpp"

#include <utility>

namespace weft {

std::string_view AddressTable::name_at(uint32_t index) const noexcept {
    return {&names_[index * stride_], slots_[index].name_size};
}

size_t AddressTable::chain_of(std::string_view name) const noexcept {
    return std::hash<std::string_view>()(name) & (chains_.size() - 1);
}

uint32_t AddressTable::index_of(std::string_view name) const noexcept {
    uint32_t index = chains_.empty() ? none : chains_[chain_of(name)];
    while (index != none && name_at(index) != name)
        index = slots_[index].next;
    return index;
}

// Only called when no slot is free.
void AddressTable::grow() {
    require(slots_.size() < (size_t{1} << 31), FI_ENOSPC, "the address vector is full");
    const size_t capacity = std::max<size_t>(16, 2 * slots_.size());
    names_.reserve(capacity * stride_);
    slots_.reserve(capacity);
    chains_ = std::vector<uint32_t>(capacity, none);
    for (uint32_t index = 0; index < slots_.size(); ++index)
        slots_[index].next = std::exchange(chains_[chain_of(name_at(index))], index);
}

uint32_t AddressTable::add(const Name& name) {
    uint32_t index = 0;
    if (free_.empty()) {
        if (slots_.size() == chains_.size())
            grow();
        index = static_cast<uint32_t>(slots_.size());
        slots_.emplace_back();
        names_.resize(slots_.size() * stride_);
    } else {
        index = free_.top();
        free_.pop();
    }
    name.copy(&names_[index * stride_], stride_);
    slots_[index] = {std::exchange(chains_[chain_of(name)], index), 0, static_cast<uint8_t>(name.size()), 0};
    return index;
}

void AddressTable::extend_user_ids(size_t size) {
    while (user_ids_.size() < size)
        user_ids_.push_back(default_id(user_ids_.size()));
}

void AddressTable::publish() noexcept {
    dense_size_.store(free_.empty() ? slots_.size() : free_.top(), std::memory_order_relaxed);
    generation_.fetch_add(1, std::memory_order_release);
}

fi_addr_t AddressTable::insert(const Name& name, std::optional<fi_addr_t> user_id) {
    const std::scoped_lock lock(mutex_);
    if (user_id)
        extend_user_ids(slots_.size() + 1);
    uint32_t index = index_of(name);
    if (index == none)
        index = add(name);
    require(slots_[index].inserts < (1U << 24) - 1, FI_ENOSPC, "one address has been inserted too many times");
    ++slots_[index].inserts;
    slots_[index].insertion = static_cast<uint32_t>(generation());
    if (user_id)
        user_ids_[index] = *user_id;
    publish();
    return index;
}

bool AddressTable::remove(fi_addr_t address) {
    const std::scoped_lock lock(mutex_);
    if (!in_use(address))
        return false;
    const auto index = static_cast<uint32_t>(address);
    if (slots_[index].inserts == 1) {
        free_.push(index);
        uint32_t* link = &chains_[chain_of(name_at(index))];
        while (*link != index)
            link = &slots_[*link].next;
        *link = slots_[index].next;
        if (index < user_ids_.size())
            user_ids_[index] = default_id(index);
    }
    --slots_[index].inserts;
    publish();
    return true;
}

bool AddressTable::set_user_id(fi_addr_t address, fi_addr_t user_id) {
    const std::scoped_lock lock(mutex_);
    if (!in_use(address))
        return false;
    extend_user_ids(address + 1);
    user_ids_[address] = user_id;
    publish();
    return true;
}

Name AddressTable::name_of(fi_addr_t address) const {
    const std::scoped_lock lock(mutex_);
    return in_use(address) ? Name(name_at(static_cast<uint32_t>(address))) : Name();
}

AddressTable::Entry AddressTable::find(const Name& name) const noexcept {
    const std::scoped_lock lock(mutex_);
    const uint32_t index = index_of(name);
    if (index == none)
        return {};
    return {index, index < user_ids_.size() ? user_ids_[index] : default_id(index), slots_[index].insertion};
}

std::vector<fi_addr_t> AddressTable::addresses() const {
    const std::scoped_lock lock(mutex_);
    std::vector<fi_addr_t> used;
    for (fi_addr_t address = 0; address < slots_.size(); ++address)
        if (in_use(address))
            used.push_back(address);
    return used;
}

bool AddressTable::contains_slowly(fi_addr_t address) const noexcept {
    const std::scoped_lock lock(mutex_);
    return in_use(address);
}

} // namespace weft
