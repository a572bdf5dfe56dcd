// Owners and error checks for programs that use the public API.
#pragma once

#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdexcept>
#include <string>
#include <system_error>

// These programs use no field newer than ABI 1.3, and binding to it lets them load on libfabric 1.x too.
__asm__(".symver fi_getinfo, fi_getinfo@FABRIC_1.3");
__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");

namespace weft::tools {

[[noreturn, gnu::cold]] inline void throw_fabric_error(const std::string& what, long code) {
    throw std::runtime_error(what + ": " + fi_strerror(static_cast<int>(-code)));
}

inline void check(long result, const char* call) {
    if (result < 0)
        throw_fabric_error(call, result);
}

template <class T>
T check_system(T result, const char* call) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

struct FidCloser {
    void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class T>
using Fid = std::unique_ptr<T, FidCloser>;

// Owns what `open` stores through its argument.
template <class T>
Fid<T> open_fid(const char* call, auto open) {
    T* object = nullptr;
    check(open(&object), call);
    return Fid<T>(object);
}

struct InfoFreer {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoFreer>;

inline Info make_hints() {
    Info hints(fi_allocinfo());
    if (!hints)
        throw std::bad_alloc();
    return hints;
}

// Sets one of the names in hints, which fi_freeinfo will free.
inline void set_name(char*& field, std::string_view name) {
    std::free(field);
    field = strdup(std::string(text::clean(name)).c_str());
    if (!field)
        throw std::bad_alloc();
}

inline Info get_info(const fi_info& hints, const char* source_node = nullptr) {
    // Nothing newer is used, and asking for more would hide the plugins that were built for less.
    const uint32_t version = std::min<uint32_t>(fi_version(), FI_VERSION(2, 0));
    fi_info* list = nullptr;
    const int result = fi_getinfo(version, source_node, nullptr, source_node ? FI_SOURCE : 0, &hints, &list);
    if (result == -FI_ENODATA && (hints.caps & FI_HMEM))
        throw std::runtime_error("fi_getinfo offers no such endpoint with FI_HMEM; see `fi_info --check`");
    check(result, "fi_getinfo");
    return Info(list);
}

inline Fid<fid_fabric> open_fabric(fi_info& info) {
    return open_fid<fid_fabric>("fi_fabric", [&](auto out) { return fi_fabric(info.fabric_attr, out, nullptr); });
}

inline Fid<fid_domain> open_domain(fid_fabric& fabric, fi_info& info) {
    return open_fid<fid_domain>("fi_domain", [&](auto out) { return fi_domain(&fabric, &info, out, nullptr); });
}

inline Fid<fid_av> open_av(fid_domain& domain, size_t count) {
    fi_av_attr attr{.type = FI_AV_TABLE, .count = count};
    return open_fid<fid_av>("fi_av_open", [&](auto out) { return fi_av_open(&domain, &attr, out, nullptr); });
}

inline Fid<fid_cq> open_cq(fid_domain& domain, size_t size, fi_cq_format format, fi_wait_obj wait = FI_WAIT_NONE) {
    fi_cq_attr attr{.size = size, .format = format, .wait_obj = wait};
    return open_fid<fid_cq>("fi_cq_open", [&](auto out) { return fi_cq_open(&domain, &attr, out, nullptr); });
}

// An enabled endpoint that reports to one CQ. `peers` is its AV or, if it is connected, its EQ.
inline Fid<fid_ep> open_endpoint(fid_domain& domain, fi_info& info, fid& peers, fid_cq& cq) {
    auto ep = open_fid<fid_ep>("fi_endpoint", [&](auto out) { return fi_endpoint(&domain, &info, out, nullptr); });
    check(fi_ep_bind(ep.get(), &peers, 0), "fi_ep_bind");
    check(fi_ep_bind(ep.get(), &cq.fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check(fi_enable(ep.get()), "fi_enable");
    return ep;
}

inline Fid<fid_mr> enable_region(Fid<fid_mr> mr, const fi_info& info, fid_ep& ep) {
    if (info.domain_attr->mr_mode & FI_MR_ENDPOINT) {
        check(fi_mr_bind(mr.get(), &ep.fid, 0), "fi_mr_bind");
        check(fi_mr_enable(mr.get()), "fi_mr_enable");
    }
    return mr;
}

inline Fid<fid_mr> register_memory(fid_domain& domain, const fi_info& info, fid_ep& ep, const fi_mr_attr& attr) {
    auto mr = open_fid<fid_mr>("fi_mr_regattr", [&](auto out) { return fi_mr_regattr(&domain, &attr, 0, out); });
    return enable_region(std::move(mr), info, ep);
}

inline Fid<fid_mr> register_memory(fid_domain& domain, const fi_info& info, fid_ep& ep, void* data, size_t size,
                                   uint64_t access) {
    auto mr = open_fid<fid_mr>("fi_mr_reg",
                               [&](auto out) { return fi_mr_reg(&domain, data, size, access, 0, 1, 0, out, nullptr); });
    return enable_region(std::move(mr), info, ep);
}

struct Name {
    std::array<char, 256> bytes{};
    size_t size = bytes.size();
};

inline Name name_of(fid& endpoint) {
    Name name;
    check(fi_getname(&endpoint, name.bytes.data(), &name.size), "fi_getname");
    return name;
}

inline fi_addr_t insert_name(fid_av& av, const Name& name) {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    const int inserted = fi_av_insert(&av, name.bytes.data(), 1, &address, 0, nullptr);
    check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert");
    return address;
}

// Reports the failure behind `result`, which a read of `cq` returned.
[[noreturn, gnu::cold]] inline void throw_cq_error(fid_cq& cq, ssize_t result) {
    fi_cq_err_entry entry{};
    if (result != -FI_EAVAIL || fi_cq_readerr(&cq, &entry, 0) != 1)
        throw_fabric_error("fi_cq_read", result);
    std::array<char, 256> buffer{};
    const char* detail = fi_cq_strerror(&cq, entry.prov_errno, entry.err_data, buffer.data(), buffer.size());
    throw std::runtime_error(std::string("an operation failed: ") + fi_strerror(entry.err) + " (" +
                             (detail ? detail : "no detail") + ")");
}

} // namespace weft::tools
