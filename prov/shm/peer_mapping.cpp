#include "prov/shm/peer_mapping.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/memory_map.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <dirent.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <string>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft::shm {
namespace {

using Area = MemoryMap::Area;

bool is_file_of(const Area& area, const struct stat& status) noexcept {
    return S_ISREG(status.st_mode) && status.st_dev == area.device && status.st_ino == area.inode;
}

const Area* find_area(MemoryMap& map, uint64_t address) noexcept {
    const Area* area = map.next();
    while (area && area->end <= address)
        area = map.next();
    return area && area->start <= address ? area : nullptr;
}

// The first name needs CAP_CHECKPOINT_RESTORE, the second a file that is still linked, and the rest one that is open.
std::string find_file(const std::string& process, const Area& area) {
    const auto is_the_file = [&](const std::string& path) {
        struct stat status {};
        return stat(path.c_str(), &status) == 0 && is_file_of(area, status);
    };
    std::array<char, 64> entry{};
    std::snprintf(entry.data(), entry.size(), "/map_files/%" PRIx64 "-%" PRIx64, area.start, area.end);
    for (const std::string& path : {process + entry.data(), process + "/root" + std::string(area.path)})
        if (is_the_file(path))
            return path;
    // A System V segment is never open, and shows its id for an inode, which may be that of some memfd.
    if (area.path.starts_with("/SYSV"))
        return {};
    const std::unique_ptr<DIR, int (*)(DIR*)> descriptors(opendir((process + "/fd").c_str()), closedir);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
    for (const dirent* descriptor = nullptr; descriptors && (descriptor = readdir(descriptors.get()));)
        if (std::string path = process + "/fd/" + descriptor->d_name; is_the_file(path))
            return path;
    return {};
}

// Closing any descriptor of a file drops the record locks that the process has on it (fcntl(2)). So the first one whose
// file has a lock is never closed, and no file is opened after it.
std::atomic<bool> has_met_lock;

Fd open_unlocked(const std::string& path, int mode) {
    const int file = open(path.c_str(), mode | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (struct flock lock{.l_type = F_WRLCK};
        file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
        has_met_lock = true;
        return {};
    }
    return {file, "open a peer's shared memory"};
}

} // namespace

PeerMapping::PeerMapping(pid_t peer, uint64_t address, size_t size, Mapping::Access access) noexcept {
    const bool writes = access == Mapping::Access::read_write;
    if (has_met_lock)
        return;
    try {
        const std::string process = "/proc/" + std::to_string(peer);
        MemoryMap map((process + "/maps").c_str());
        const Area* area = find_area(map, address);
        if (area && !area->shared)
            private_range_ = {area->start, area->end};
        if (!area || !area->shared || area->end - address < size || !(writes ? area->writable : area->readable))
            return;
        const Fd file = open_unlocked(find_file(process, *area), writes ? O_RDWR : O_RDONLY);
        struct stat status {};
        if (!file || fstat(file.get(), &status) != 0 || !is_file_of(*area, status))
            return;

        // On hugetlbfs the block is the huge page, to which a mapping must be aligned.
        const auto page_size = static_cast<size_t>(getpagesize());
        const size_t block = std::max(page_size, std::bit_floor(static_cast<size_t>(status.st_blksize)));
        const uint64_t offset = area->offset + (address - area->start);
        const size_t skew = offset % block;
        mapping_ = Mapping(file, offset - skew, (skew + size + block - 1) / block * block, access);
        // Where a touch would raise SIGBUS, this fails instead: past the end of the file, or on a full file system.
        if (madvise(mapping_.data() + skew - skew % page_size, skew % page_size + size,
                    writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
            data_ = mapping_.data() + skew;
    } catch (const std::exception&) {
        data_ = nullptr;
    }
}

} // namespace weft::shm
