#include "prov/util/os/mapping.hpp"

#include "prov/util/base/error.hpp"

#include <climits>
#include <fcntl.h>
#include <linux/magic.h>
#include <numa.h>
#include <numaif.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace weft {

Fd make_sealed_memory(const char* name, size_t size) {
    // Past this limit ftruncate raises SIGXFSZ.
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    require(size <= limit.rlim_cur, FI_ENOSPC, "shared memory is over the file size limit, RLIMIT_FSIZE (ulimit -f)");

    Fd memory(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory");
    checked(ftruncate(memory.get(), static_cast<off_t>(size)), "size shared memory");
    checked(fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "seal shared memory");
    return memory;
}

void check_sealed_memory(const Fd& memory, size_t size) {
    const int seals = fcntl(memory.get(), F_GET_SEALS);
    struct stat status {};
    struct statfs filesystem {};
    require(seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(memory.get(), &status) == 0 &&
                static_cast<size_t>(status.st_size) == size && fstatfs(memory.get(), &filesystem) == 0 &&
                filesystem.f_type == TMPFS_MAGIC,
            EPROTO, "its shared memory is not sealed at the right size");
}

Mapping::Mapping(const Fd& memory, size_t offset, size_t size, Access access) {
    const int protection = access == Access::read ? PROT_READ : PROT_READ | PROT_WRITE;
    void* data = mmap(nullptr, size, protection, MAP_SHARED, memory.get(), static_cast<off_t>(offset));
    if (data == MAP_FAILED)
        throw_errno("map shared memory (see ulimit -v and vm.max_map_count)");
    data_ = {static_cast<std::byte*>(data), Unmap{size}};
    // A core dump would fault in every page of every peer's pool.
    madvise(data, size, MADV_DONTDUMP);
}

bool Mapping::grow(size_t size) noexcept {
    void* data = mremap(data_.get(), this->size(), size, MREMAP_MAYMOVE);
    if (data == MAP_FAILED)
        return false;
    static_cast<void>(data_.release());
    data_ = {static_cast<std::byte*>(data), Unmap{size}};
    return true;
}

void Mapping::prefer_local_node(size_t offset, size_t size) const noexcept {
    unsigned node = 0;
    constexpr unsigned mask_bits = sizeof(unsigned long) * CHAR_BIT;
    if (numa_max_node() <= 0 || getcpu(nullptr, &node) != 0 || node >= mask_bits)
        return;
    // libnuma's higher calls print to stderr when they fail. The kernel reads one bit less than it is told.
    const unsigned long mask = 1UL << node;
    const size_t skew = offset % static_cast<size_t>(getpagesize());
    mbind(data() + offset - skew, size + skew, MPOL_PREFERRED, &mask, mask_bits + 1, 0);
}

void Mapping::Unmap::operator()(std::byte* data) const noexcept {
    munmap(data, size);
}

} // namespace weft
