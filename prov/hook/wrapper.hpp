// The program holds wrappers, and the provider sees only its own objects.
#pragma once

#include "prov/hook/observer.hpp"
#include "src/builtin.hpp"

#include <memory>
#include <mutex>
#include <unordered_map>

namespace weft::hook {

struct Wrapper;

// What the wrappers of one fabric share.
struct Family {
    std::unique_ptr<Observer> observer;
    uint32_t api_version;
    // Held from before an object opens until it is listed, so that no event can name one that isn't.
    std::mutex mutex;
    std::unordered_map<const fid*, Wrapper*> by_inner;
};

// The public part of an object of any class.
union Face {
    fid_ep ep;
    fid base;
    fid_av av;
    fid_av_set av_set;
    fid_cntr cntr;
    fid_cq cq;
    fid_domain domain;
    fid_eq eq;
    fid_fabric fabric;
    fid_mc mc;
    fid_mr mr;
    fid_poll poll;
    fid_wait wait;
};

struct Wrapper {
    static Wrapper& of(const void* face) noexcept { return *static_cast<Wrapper*>(const_cast<void*>(face)); }

    // Lists a new wrapper for `inner`, or returns null if memory is short. The family's mutex must be held.
    static Wrapper* create(const std::shared_ptr<Family>& family, fid* inner, size_t fclass) noexcept;
    void destroy() noexcept;

    // Copies again the members that a provider may fill in late: a region's key, and a group's address.
    void refresh() noexcept;

    // Takes flags as fi_ep_alias does, with FI_TRANSMIT or FI_RECV to say whose defaults they are.
    void set_default_flags(uint64_t flags) noexcept;

    Face face{};
    fid* inner = nullptr;
    std::shared_ptr<Family> family;
    LastCall last;
    // Of an endpoint: its default flags include FI_TRIGGER.
    bool sends_triggered = false;
    bool receives_triggered = false;
    // Of a domain: a region's auth_key names an address vector.
    bool keys_in_av = false;
};

// Points a face at the tables for its class.
void set_tables(Face& face) noexcept;
void set_endpoint_tables(fid_ep& ep) noexcept;

bool is_wrapper(const void* object) noexcept;

// Null, and objects that were never wrapped, such as connection requests, stand for themselves.
template <typename T>
T* unwrapped(T* object) noexcept {
    return is_wrapper(object) ? reinterpret_cast<T*>(Wrapper::of(object).inner) : object;
}

// Replaces the provider's object at the start of an event by its wrapper.
void rewrite_event(Family& family, void* event) noexcept;

int wrap_fabric(std::unique_ptr<Observer> observer, const fi_fabric_attr& attr, fid_fabric** wrapped) noexcept;

template <typename HookObserver>
int open_fabric(fi_fabric_attr* attr, fid_fabric** wrapped, void* provider) noexcept {
    if (!attr || !attr->fabric || !wrapped)
        return -FI_EINVAL;
    std::unique_ptr<Observer> observer(new (std::nothrow) HookObserver(static_cast<const fi_provider*>(provider)));
    return observer ? wrap_fabric(std::move(observer), *attr, wrapped) : -FI_ENOMEM;
}

template <typename HookObserver>
constexpr fi_provider hook_provider(const char* name, void (*cleanup)() = nullptr) noexcept {
    return {.version = api_version,
            .fi_version = api_version,
            .name = name,
            .fabric = open_fabric<HookObserver>,
            .cleanup = cleanup};
}

} // namespace weft::hook
