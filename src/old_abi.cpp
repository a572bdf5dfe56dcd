// The entry points that programs built against older headers bind to. Such a program's structures end early, so they
// are widened on the way in. What we return always has the full size, which harms nobody.
#include "src/export.hpp"

#include <cstddef>
#include <cstring>
#include <rdma/fabric.h>

namespace {

// How many bytes of each structure an ABI version has. Fields were only ever appended.
struct Layout {
    size_t domain;
    size_t tx = sizeof(fi_tx_attr);
    size_t info = sizeof(fi_info);
    size_t ep = sizeof(fi_ep_attr);
    size_t fabric = sizeof(fi_fabric_attr);
};

constexpr Layout abi_1_8{offsetof(fi_domain_attr, max_cntr_value)};
constexpr Layout abi_1_7{offsetof(fi_domain_attr, max_group_id)};
constexpr Layout abi_1_3{offsetof(fi_domain_attr, max_ep_auth_key)};
constexpr Layout abi_1_2{offsetof(fi_domain_attr, tclass), offsetof(fi_tx_attr, tclass)};
constexpr Layout abi_1_1{abi_1_2.domain, abi_1_2.tx, offsetof(fi_info, nic)};
constexpr Layout abi_1_0{offsetof(fi_domain_attr, cntr_cnt), abi_1_1.tx, abi_1_1.info,
                         offsetof(fi_ep_attr, auth_key_size), offsetof(fi_fabric_attr, api_version)};

template <class T>
T* widen(T& wide, const T* narrow, size_t size) {
    return narrow ? static_cast<T*>(memcpy(&wide, narrow, size)) : nullptr;
}

// A full-size view of an old fi_info, sharing its strings and addresses.
class WideInfo {
public:
    WideInfo(const fi_info* narrow, const Layout& layout) : view_(widen(info_, narrow, layout.info)) {
        info_.tx_attr = widen(tx_, info_.tx_attr, layout.tx);
        info_.ep_attr = widen(ep_, info_.ep_attr, layout.ep);
        info_.domain_attr = widen(domain_, info_.domain_attr, layout.domain);
        info_.fabric_attr = widen(fabric_, info_.fabric_attr, layout.fabric);
    }
    WideInfo(const WideInfo&) = delete;
    WideInfo& operator=(const WideInfo&) = delete;

    const fi_info* get() const { return view_; }

private:
    fi_info info_{};
    fi_tx_attr tx_{};
    fi_ep_attr ep_{};
    fi_domain_attr domain_{};
    fi_fabric_attr fabric_{};
    const fi_info* view_;
};

} // namespace

#define OLD_SYMBOL(name, minor) __asm__(".symver weft_" #name "_1_" #minor ", " #name "@FABRIC_1." #minor)

#define OLD_INFO_CALLS(minor)                                                                                          \
    WEFT_EXPORT int weft_fi_getinfo_1_##minor(uint32_t version, const char* node, const char* service, uint64_t flags, \
                                              const fi_info* hints, fi_info** info) {                                  \
        return fi_getinfo(version, node, service, flags, WideInfo(hints, abi_1_##minor).get(), info);                  \
    }                                                                                                                  \
    WEFT_EXPORT fi_info* weft_fi_dupinfo_1_##minor(const fi_info* info) {                                              \
        return fi_dupinfo(WideInfo(info, abi_1_##minor).get());                                                        \
    }                                                                                                                  \
    WEFT_EXPORT void weft_fi_freeinfo_1_##minor(fi_info* info) {                                                       \
        fi_freeinfo(info);                                                                                             \
    }                                                                                                                  \
    OLD_SYMBOL(fi_getinfo, minor);                                                                                     \
    OLD_SYMBOL(fi_dupinfo, minor);                                                                                     \
    OLD_SYMBOL(fi_freeinfo, minor)

OLD_INFO_CALLS(0);
OLD_INFO_CALLS(1);
OLD_INFO_CALLS(2);
OLD_INFO_CALLS(3);
OLD_INFO_CALLS(7);
OLD_INFO_CALLS(8);

WEFT_EXPORT int weft_fi_fabric_1_0(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
    fi_fabric_attr wide{.api_version = FI_VERSION(1, 0)};
    return fi_fabric(widen(wide, attr, abi_1_0.fabric), fabric, context);
}
OLD_SYMBOL(fi_fabric, 0);
