// Device addresses. They lie in one PROT_NONE mapping, so the CPU faults on them and system calls get EFAULT.
#pragma once

#include "system.hpp"

#include <map>

namespace stand_in {

class AddressSpace {
public:
    class Range {
    public:
        // Prefers `wanted`, then the address that was freed last, then the end of the last range, then the lowest.
        Range(AddressSpace& space, size_t size, size_t alignment, CUdeviceptr wanted = 0);
        Range(const Range&) = delete;
        ~Range();

        CUdeviceptr base() const { return entry_->first; }
        CUdeviceptr end() const { return entry_->second; }

    private:
        AddressSpace& space_;
        std::map<CUdeviceptr, CUdeviceptr>::iterator entry_;
    };

    bool contains(CUdeviceptr address) const { return address - mapping_.address() < mapping_.size(); }

private:
    bool is_free(CUdeviceptr base, size_t size) const;
    CUdeviceptr choose(size_t size, size_t alignment, CUdeviceptr wanted) const;

    Mapping mapping_{size_t{64} << 30, PROT_NONE};
    std::map<CUdeviceptr, CUdeviceptr> taken_; // the end of each range, by its base
    CUdeviceptr last_freed_ = 0, last_end_ = 0;
};

} // namespace stand_in
