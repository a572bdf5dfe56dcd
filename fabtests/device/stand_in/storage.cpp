#include "storage.hpp"

#include <fcntl.h>

namespace stand_in {
namespace {

// The owner locks an extent's first byte, and importers its second. The owner unlocks before it tests, and an importer
// locks before it tests, so the bytes never go while an import succeeds.
enum Role { owner, importer };

flock describe(const Extent& extent, Role role, short type) {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(extent.offset + role), .l_len = 1};
}

bool set_lock(int fd, const Extent& extent, Role role, short type) {
    flock lock = describe(extent, role, type);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool locked_by_another(int fd, const Extent& extent, Role role) {
    flock lock = describe(extent, role, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

} // namespace

Fd make_memfd(size_t size) {
    Fd file(memfd_create("cuda-stand-in", MFD_CLOEXEC));
    require(ftruncate(file.get(), size) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    return file;
}

Fd open_extent(const char* path, const Extent& extent) {
    Fd file(open(path, O_RDWR | O_CLOEXEC));
    require(set_lock(file.get(), extent, importer, F_RDLCK), CUDA_ERROR_OPERATING_SYSTEM);
    require(locked_by_another(file.get(), extent, owner), CUDA_ERROR_INVALID_HANDLE);
    return file;
}

Ledger::Charge::Charge(Ledger& ledger, std::shared_ptr<Fd> file, const Extent& extent) : ledger_(ledger) {
    require(extent.size <= ledger.capacity_ - ledger.charged(extent.device), CUDA_ERROR_OUT_OF_MEMORY);
    entry_ = ledger.owned_.insert(ledger.owned_.end(), {std::move(file), extent});
    ledger.charged_[extent.device] += extent.size;
}

Ledger::Charge::~Charge() {
    if (entry_->exported)
        set_lock(fd(), entry_->extent, owner, F_UNLCK);
    ledger_.freed_.splice(ledger_.freed_.end(), ledger_.owned_, entry_);
    ledger_.collect();
}

void Ledger::Charge::allow_imports() {
    require(entry_->exported || set_lock(fd(), entry_->extent, owner, F_RDLCK), CUDA_ERROR_OPERATING_SYSTEM);
    entry_->exported = true;
}

size_t Ledger::charged(int device) {
    collect();
    return charged_[device];
}

void Ledger::collect() {
    for (auto entry = freed_.begin(); entry != freed_.end();) {
        const Extent& extent = entry->extent;
        if (entry->exported && locked_by_another(entry->file->get(), extent, importer)) {
            ++entry;
            continue;
        }
        fallocate(entry->file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, extent.offset,
                  round_up(extent.size, getpagesize()));
        charged_[extent.device] -= extent.size;
        entry = freed_.erase(entry);
    }
}

} // namespace stand_in
