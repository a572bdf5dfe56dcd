// The generic operations of the small objects that the core itself hands out.
#pragma once

#include <rdma/fabric.h>

namespace weft {

// The ABI's structures point at tables without const, though nobody may write to them.
template <class Table>
constexpr Table* abi_table(const Table& table) {
    return const_cast<Table*>(&table);
}

// A start for a table: every slot answers -FI_ENOSYS.
inline constexpr fi_ops unsupported_fid_ops{
    .size = sizeof(fi_ops),
    .close = [](fid*) { return -FI_ENOSYS; },
    .bind = [](fid*, fid*, uint64_t) { return -FI_ENOSYS; },
    .control = [](fid*, int, void*) { return -FI_ENOSYS; },
    .ops_open = [](fid*, const char*, uint64_t, void**, void*) { return -FI_ENOSYS; },
    .tostr = [](const fid*, char*, size_t) { return -FI_ENOSYS; },
    .ops_set = [](fid*, const char*, uint64_t, void*, void*) { return -FI_ENOSYS; },
};

} // namespace weft
