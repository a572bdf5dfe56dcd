// Turning the program's arguments into the provider's. An Inner<T> lives for the length of the provider's call.
#pragma once

#include "prov/hook/wrapper.hpp"

#include <cstring>
#include <rdma/fi_trigger.h>
#include <type_traits>

namespace weft::hook {

template <typename T, typename... Candidates>
concept OneOf = (std::is_same_v<std::remove_const_t<T>, Candidates> || ...);

template <typename T>
class Inner {
public:
    Inner(const Wrapper&, T value) noexcept : value_(value) {}
    T get() const noexcept { return value_; }

private:
    T value_;
};

template <OneOf<fid, fid_av_set> T>
class Inner<T*> {
public:
    Inner(const Wrapper&, T* object) noexcept : object_(unwrapped(object)) {}
    T* get() const noexcept { return object_; }

private:
    T* object_;
};

// Attributes that may name a wait set. The provider writes its choices into them.
template <OneOf<fi_cntr_attr, fi_cq_attr, fi_eq_attr> T>
class Inner<T*> {
public:
    Inner(const Wrapper&, T* attr) noexcept : given_(attr), copied_(attr && attr->wait_obj == FI_WAIT_SET) {
        if (copied_) {
            copy_ = *attr;
            copy_.wait_set = unwrapped(attr->wait_set);
        }
    }
    Inner(const Inner&) = delete;
    ~Inner() {
        if constexpr (std::is_same_v<T, fi_cq_attr>)
            if (copied_ && given_->format != copy_.format)
                given_->format = copy_.format;
    }
    T* get() noexcept { return copied_ ? &copy_ : given_; }

private:
    T* given_;
    bool copied_;
    T copy_{};
};

// Its handle may be a passive endpoint whose address the new endpoint takes over.
template <>
class Inner<fi_info*> {
public:
    Inner(const Wrapper& parent, fi_info* info) noexcept : info_(info) {
        // Only endpoints use the handle, and elsewhere it may be stale.
        if (info && parent.face.base.fclass == FI_CLASS_DOMAIN && is_wrapper(info->handle)) {
            copy_ = *info;
            copy_.handle = unwrapped(info->handle);
            info_ = &copy_;
        }
    }
    Inner(const Inner&) = delete;
    fi_info* get() const noexcept { return info_; }

private:
    fi_info* info_;
    fi_info copy_{};
};

// Older programs' structures end before base_mr.
template <>
class Inner<const fi_mr_attr*> {
public:
    Inner(const Wrapper& domain, const fi_mr_attr* attr) noexcept : attr_(attr) {
        if (!attr || FI_VERSION_LT(domain.family->api_version, FI_VERSION(2, 0)))
            return;
        copy_ = *attr;
        copy_.base_mr = unwrapped(attr->base_mr);
        if (domain.keys_in_av && attr->auth_key && attr->auth_key_size == sizeof key_) {
            std::memcpy(&key_, attr->auth_key, sizeof key_);
            key_.av = unwrapped(key_.av);
            copy_.auth_key = reinterpret_cast<uint8_t*>(&key_);
        }
        attr_ = &copy_;
    }
    Inner(const Inner&) = delete;
    const fi_mr_attr* get() const noexcept { return attr_; }

private:
    const fi_mr_attr* attr_;
    fi_mr_attr copy_{};
    fi_mr_auth_key key_{};
};

// A triggered context or deferred work keeps its address, and is the provider's until it completes. So the objects
// that it names are replaced in place, and put back only if the provider refuses it.
class Replacements {
public:
    template <typename T>
    void unwrap(T*& member) noexcept {
        if (!is_wrapper(member))
            return;
        made_[count_++] = {&member, member};
        member = unwrapped(member);
    }

    void undo() noexcept {
        for (const auto& [member, wrapper] : std::span(made_, count_))
            std::memcpy(member, &wrapper, sizeof wrapper);
    }

private:
    struct {
        void* member;
        void* wrapper;
    } made_[3]{};
    size_t count_ = 0;
};

} // namespace weft::hook
