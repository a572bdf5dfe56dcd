// The bytes behind device addresses, and their charge to a device.
//
// Processes share them through memfds. Locks on open file descriptions say who uses an allocation, because the kernel
// keeps such a lock while a descriptor or a mapping exists, and drops it when their process dies.
#pragma once

#include "system.hpp"

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

namespace stand_in {

constexpr int max_devices = 8;

// Where an allocation lies in a memfd. No offset is used twice.
struct Extent {
    uint64_t offset;
    uint64_t size;
    int device;
};

Fd make_memfd(size_t size);
// Gives a new open file description, which keeps the extent charged. Throws if its owner has freed it.
Fd open_extent(const char* path, const Extent& extent);

// The charges for the allocations that this process made.
class Ledger {
    struct Entry {
        std::shared_ptr<Fd> file;
        Extent extent;
        bool exported = false;
    };

public:
    class Charge {
    public:
        Charge(Ledger& ledger, std::shared_ptr<Fd> file, const Extent& extent);
        Charge(const Charge&) = delete;
        ~Charge();

        // Lets open_extent succeed for as long as this object lasts.
        void allow_imports();
        int fd() const { return entry_->file->get(); }

    private:
        Ledger& ledger_;
        std::list<Entry>::iterator entry_;
    };

    explicit Ledger(size_t capacity) : capacity_(capacity) {}

    size_t charged(int device);

private:
    void collect();

    size_t capacity_;
    size_t charged_[max_devices] = {};
    std::list<Entry> owned_, freed_;
};

struct Storage {
    // An allocation of this process.
    Storage(Ledger& ledger, const std::shared_ptr<Fd>& file, const Extent& extent)
        : extent(extent), charge(std::in_place, ledger, file, extent),
          bytes(extent.size, PROT_READ | PROT_WRITE, file->get(), extent.offset) {}
    // An imported one.
    Storage(int fd, const Extent& extent)
        : extent(extent), bytes(extent.size, PROT_READ | PROT_WRITE, fd, extent.offset) {}
    // Host memory.
    explicit Storage(size_t size) : extent{0, size, 0}, bytes(size, PROT_READ | PROT_WRITE) {}

    Extent extent;
    std::optional<Ledger::Charge> charge;
    Mapping bytes;
};

} // namespace stand_in
