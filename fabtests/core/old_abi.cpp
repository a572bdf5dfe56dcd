#include "fabtests/core/client.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

TestSuite(old_abi, .timeout = 60);

namespace {

// The sizes in libfabric's releases on 64-bit Linux, up to each structure's last field.
struct Abi {
    const char* version;
    size_t info, tx, ep, domain, fabric;
};
constexpr Abi abis[] = {
    {"FABRIC_1.0", 112, 72, 80, 120, 28}, {"FABRIC_1.1", 112, 72, 96, 184, 32}, {"FABRIC_1.2", 120, 72, 96, 184, 32},
    {"FABRIC_1.3", 120, 80, 96, 192, 32}, {"FABRIC_1.7", 120, 80, 96, 200, 32}, {"FABRIC_1.8", 120, 80, 96, 208, 32},
    {"FABRIC_1.9", 120, 80, 96, 224, 32},
};

// The first `size` bytes of a value. Reading past their padding faults, and the padding is not zero.
template <class T>
T* cut(const T& value, size_t size) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    auto* pages =
        static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    cr_assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    memset(pages, 0xff, page);
    return static_cast<T*>(memcpy(pages + page - (size + 7) / 8 * 8, &value, size));
}

template <class Function>
Function* symbol(const char* name, const char* version) {
    void* address = dlvsym(RTLD_DEFAULT, name, version);
    cr_assert(address, "no %s@%s", name, version);
    return reinterpret_cast<Function*>(address);
}

char shm[] = "shm";

} // namespace

Test(old_abi, short_hints_are_read_no_further_than_they_go) {
    for (const Abi& abi : abis) {
        const fi_info* hints =
            cut(fi_info{.caps = FI_TAGGED,
                        .tx_attr = cut(fi_tx_attr{.rma_iov_limit = 1}, abi.tx),
                        .ep_attr = cut(fi_ep_attr{.rx_ctx_cnt = 2}, abi.ep),
                        .domain_attr = cut(fi_domain_attr{.threading = FI_THREAD_DOMAIN}, abi.domain),
                        .fabric_attr = cut(fi_fabric_attr{.prov_name = shm}, abi.fabric)},
                abi.info);
        fi_info* list = nullptr;
        const auto getinfo = symbol<decltype(fi_getinfo)>("fi_getinfo", abi.version);
        cr_assert_eq(getinfo(FI_VERSION(1, 5), nullptr, nullptr, 0, hints, &list), 0, "%s", abi.version);
        cr_expect(list->ep_attr->rx_ctx_cnt == 2 && list->domain_attr->threading == FI_THREAD_DOMAIN);
        cr_expect_str_eq(list->fabric_attr->prov_name, "shm");
        symbol<decltype(fi_freeinfo)>("fi_freeinfo", abi.version)(list);

        // A plugin's copy may reach a newer caller, so it has every field.
        const auto dupinfo = symbol<decltype(fi_dupinfo)>("fi_dupinfo", abi.version);
        const Info copy(dupinfo(hints));
        cr_expect(copy->tx_attr->rma_iov_limit == 1 && copy->fabric_attr->prov_name != shm);
        cr_expect(!copy->nic && copy->fabric_attr->api_version == 0 && copy->domain_attr->max_err_cntr_value == 0);
        cr_expect_eq(Info(dupinfo(nullptr))->domain_attr->max_err_cntr_value, 0);
    }
}

Test(old_abi, the_first_fi_fabric_means_api_1_0) {
    fid_fabric* fabric = nullptr;
    fi_fabric_attr* attr = cut(fi_fabric_attr{.name = shm, .prov_name = shm}, abis[0].fabric);
    cr_assert_eq(symbol<decltype(fi_fabric)>("fi_fabric", "FABRIC_1.0")(attr, &fabric, nullptr), 0);
    cr_expect_eq(fabric->api_version, FI_VERSION(1, 0));
    fi_close(&fabric->fid);
}
