#include "src/info.hpp"

#include "src/export.hpp"
#include "src/log.hpp"

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace weft {
namespace {

void* zeroed(size_t size) {
    void* memory = calloc(1, size);
    if (!memory)
        throw std::bad_alloc();
    return memory;
}

template <class T>
T* zeroed() {
    return static_cast<T*>(zeroed(sizeof(T)));
}

template <class T>
T* copy_of(const T* original) {
    return static_cast<T*>(duplicate_bytes(original, sizeof(T)));
}

char* copy_name(const char* name) {
    return name ? duplicate_string(name) : nullptr;
}

uint8_t* copy_key(const uint8_t* key, size_t size) {
    return size == FI_AV_AUTH_KEY ? nullptr : static_cast<uint8_t*>(duplicate_bytes(key, size));
}

// A NIC that can't be duplicated is left out.
fid_nic* copy_nic(fid_nic* nic) {
    fid_nic* copy = nullptr;
    if (nic && FI_CHECK_OP(nic->fid.ops, fi_ops, control) && fi_control(&nic->fid, FI_DUP, &copy) == -FI_ENOMEM)
        throw std::bad_alloc();
    return copy;
}

void free_entry(fi_info* info) {
    free(info->src_addr);
    free(info->dest_addr);
    free(info->tx_attr);
    free(info->rx_attr);
    if (info->ep_attr)
        free(info->ep_attr->auth_key);
    free(info->ep_attr);
    if (info->domain_attr) {
        free(info->domain_attr->name);
        free(info->domain_attr->auth_key);
    }
    free(info->domain_attr);
    if (info->fabric_attr) {
        free(info->fabric_attr->name);
        free(info->fabric_attr->prov_name);
    }
    free(info->fabric_attr);
    if (info->nic && FI_CHECK_OP(info->nic->fid.ops, fi_ops, close))
        fi_close(&info->nic->fid);
    free(info);
}

} // namespace

void FreeInfo::operator()(fi_info* list) const noexcept {
    while (list)
        free_entry(std::exchange(list, list->next));
}

void* duplicate_bytes(const void* bytes, size_t size) {
    return bytes ? memcpy(zeroed(size ? size : 1), bytes, size) : nullptr;
}

char* duplicate_string(std::string_view text) {
    auto* copy = static_cast<char*>(zeroed(text.size() + 1));
    text.copy(copy, text.size());
    return copy;
}

InfoPtr make_info() {
    InfoPtr info(zeroed<fi_info>());
    info->tx_attr = zeroed<fi_tx_attr>();
    info->rx_attr = zeroed<fi_rx_attr>();
    info->ep_attr = zeroed<fi_ep_attr>();
    info->domain_attr = zeroed<fi_domain_attr>();
    info->fabric_attr = zeroed<fi_fabric_attr>();
    return info;
}

// The copy never points at the original's memory while an allocation can fail, so it can be freed at any step.
InfoPtr copy_info(const fi_info& info) {
    InfoPtr copy(zeroed<fi_info>());
    *copy = {.caps = info.caps,
             .mode = info.mode,
             .addr_format = info.addr_format,
             .src_addrlen = info.src_addrlen,
             .dest_addrlen = info.dest_addrlen,
             .handle = info.handle};
    copy->src_addr = duplicate_bytes(info.src_addr, info.src_addrlen);
    copy->dest_addr = duplicate_bytes(info.dest_addr, info.dest_addrlen);
    copy->tx_attr = copy_of(info.tx_attr);
    copy->rx_attr = copy_of(info.rx_attr);
    if (fi_ep_attr* ep = copy->ep_attr = copy_of(info.ep_attr)) {
        ep->auth_key = nullptr;
        ep->auth_key = copy_key(info.ep_attr->auth_key, ep->auth_key_size);
    }
    if (fi_domain_attr* domain = copy->domain_attr = copy_of(info.domain_attr)) {
        domain->name = nullptr;
        domain->auth_key = nullptr;
        domain->name = copy_name(info.domain_attr->name);
        domain->auth_key = copy_key(info.domain_attr->auth_key, domain->auth_key_size);
    }
    if (fi_fabric_attr* fabric = copy->fabric_attr = copy_of(info.fabric_attr)) {
        fabric->name = fabric->prov_name = nullptr;
        fabric->name = copy_name(info.fabric_attr->name);
        fabric->prov_name = copy_name(info.fabric_attr->prov_name);
    }
    copy->nic = copy_nic(info.nic);
    return copy;
}

void InfoList::append(InfoPtr entry) noexcept {
    fi_info* added = entry.get();
    if (last_)
        last_->next = entry.release();
    else
        first_ = std::move(entry);
    last_ = added;
}

fi_info* InfoList::release() noexcept {
    last_ = nullptr;
    return first_.release();
}

InfoPtr pop_info(InfoPtr& list) noexcept {
    InfoPtr first(list.release());
    if (first)
        list.reset(std::exchange(first->next, nullptr));
    return first;
}

} // namespace weft

WEFT_EXPORT fi_info* fi_dupinfo(const fi_info* info) try {
    return (info ? weft::copy_info(*info) : weft::make_info()).release();
} catch (const std::bad_alloc&) {
    weft::log::out_of_memory(__func__);
    return nullptr;
}

WEFT_EXPORT void fi_freeinfo(fi_info* info) {
    weft::FreeInfo()(info);
}
