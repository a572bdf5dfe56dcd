// What the cases that imitate middleware share. Each makes one client's calls in that client's order, with its hints.
#pragma once

#include "fabtests/harness/memory.hpp"

#include <cstdlib>

namespace weft::suite {

inline constexpr int basic_mr_modes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// Clears what the suite asks for by default, so that only the client's hints remain.
inline void start_hints(fi_info& hints, uint64_t mode, int mr_mode) {
    hints.mode = mode;
    hints.domain_attr->mr_mode = mr_mode;
    hints.domain_attr->resource_mgmt = FI_RM_UNSPEC;
}

inline void name_provider(fi_info& hints, const std::string& name) {
    std::free(hints.fabric_attr->prov_name);
    hints.fabric_attr->prov_name = name.empty() ? nullptr : strdup(name.c_str());
}

// The provider under test, as a client that knows only libfabric's layered name for it would spell it.
inline std::string rxm_spelling(const char* core) {
    return job().provider == core ? job().provider + ";ofi_rxm" : job().provider;
}

// The first entry of this name in the answer to hints that name no provider.
inline Info discover(const Setup& setup, const std::string& name) {
    const Info hints = hints_for(setup);
    name_provider(*hints, "");
    Info list;
    OK(fi_getinfo(setup.version, nullptr, nullptr, 0, hints, list.out()));
    for (const fi_info* entry = list; entry; entry = entry->next)
        if (entry->fabric_attr->prov_name == name)
            return Info(fi_dupinfo(entry));
    fail({}, "no entry is named %s unless it is asked for", name.c_str());
}

// A region under a key of the client's choice, and the way to the other rank's. Both ranks make one at once.
struct Exposed {
    Exposed(const Node& n, Span memory, uint64_t key, uint64_t flags = 0) {
        OK(fi_mr_reg(n.domain, memory.data, memory.size, remote_access, 0, key, flags, mr.out(), nullptr));
        const int mode = n.info->domain_attr->mr_mode;
        if (!(mode & FI_MR_PROV_KEY))
            CHECK_EQ(fi_mr_key(mr), key);
        const Remote mine{mode & FI_MR_VIRT_ADDR ? reinterpret_cast<uint64_t>(memory.data) : 0, fi_mr_key(mr)};
        const Remote both[] = {share(mine, 0), share(mine, 1)};
        peer = both[1 - rank()];
    }
    Exposed(const Exposed&) = delete;
    ~Exposed() { meet(); }

    Fid<fid_mr> mr;
    Remote peer;
};

} // namespace weft::suite
