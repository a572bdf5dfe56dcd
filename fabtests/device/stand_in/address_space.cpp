#include "address_space.hpp"

namespace stand_in {

AddressSpace::Range::Range(AddressSpace& space, size_t size, size_t alignment, CUdeviceptr wanted) : space_(space) {
    CUdeviceptr base = space.choose(size, alignment, wanted);
    entry_ = space.taken_.emplace(base, base + size).first;
    space.last_end_ = end();
}

AddressSpace::Range::~Range() {
    space_.last_freed_ = base();
    space_.taken_.erase(entry_);
}

bool AddressSpace::is_free(CUdeviceptr base, size_t size) const {
    auto next = taken_.lower_bound(base + size);
    return contains(base) && contains(base + size - 1) && (next == taken_.begin() || std::prev(next)->second <= base);
}

CUdeviceptr AddressSpace::choose(size_t size, size_t alignment, CUdeviceptr wanted) const {
    require(size <= mapping_.size(), CUDA_ERROR_OUT_OF_MEMORY);
    for (CUdeviceptr base : {wanted, last_freed_, last_end_})
        if (is_free(round_up(base, alignment), size))
            return round_up(base, alignment);
    CUdeviceptr base = round_up(mapping_.address(), alignment);
    for (auto next = taken_.begin(); next != taken_.end() && next->first < base + size; ++next)
        base = round_up(next->second, alignment);
    require(is_free(base, size), CUDA_ERROR_OUT_OF_MEMORY);
    return base;
}

} // namespace stand_in
