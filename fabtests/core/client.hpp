// What the core's API tests share. Criterion runs each in a new process, so each may set its own variables.
#pragma once

#include <criterion/criterion.h>
#include <cstring>
#include <memory>
#include <rdma/fabric.h>

inline constexpr uint32_t newest = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);

struct FreeList {
    void operator()(fi_info* list) const { fi_freeinfo(list); }
};
using Info = std::unique_ptr<fi_info, FreeList>;

inline Info hints_for(const char* provider) {
    Info hints(fi_allocinfo());
    hints->fabric_attr->prov_name = strdup(provider);
    hints->ep_attr->type = FI_EP_RDM;
    return hints;
}

// Null if nothing matches.
inline Info find(const Info& hints, uint32_t version = newest, const char* node = nullptr,
                 const char* service = nullptr, uint64_t flags = 0) {
    fi_info* list = nullptr;
    const int result = fi_getinfo(version, node, service, flags, hints.get(), &list);
    cr_assert(list ? result == 0 : result == -FI_ENODATA, "fi_getinfo returned %d", result);
    return Info(list);
}
