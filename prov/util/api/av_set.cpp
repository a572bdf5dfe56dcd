#include "prov/util/api/av_set.hpp"

namespace weft {
namespace {

constexpr fi_ops_av_set av_set_ops{
    .size = sizeof(fi_ops_av_set),
    .set_union = Method<&AvSet::unite>::call,
    .intersect = Method<&AvSet::intersect>::call,
    .diff = Method<&AvSet::subtract>::call,
    .insert = Method<&AvSet::insert>::call,
    .remove = Method<&AvSet::remove>::call,
    .addr = Method<&AvSet::get_address>::call,
};

// Every set can do every collective, so these hints change nothing.
constexpr uint64_t purposes = FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET | FI_ALLREDUCE_SET |
                              FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET | FI_REDUCE_SET | FI_SCATTER_SET | FI_GATHER_SET;

} // namespace

AvSet::AvSet(Av& av, const fi_av_set_attr& attr, void* context)
    : fid_av_set{make_fid<AvSet>(FI_CLASS_AV_SET, context), abi_table(av_set_ops)}, av_(&av) {
    require((attr.flags & ~(FI_UNIVERSE | purposes)) == 0, FI_EBADFLAGS, "unknown flags for an address vector set");
    require(attr.comm_key_size == 0, FI_EINVAL, "communication keys are not supported");
    const bool everybody = (attr.flags & FI_UNIVERSE) != 0;
    if (!everybody && attr.start_addr == FI_ADDR_NOTAVAIL && attr.end_addr == FI_ADDR_NOTAVAIL)
        return;
    require(everybody || (attr.start_addr <= attr.end_addr && attr.end_addr != FI_ADDR_NOTAVAIL && attr.stride != 0),
            FI_EINVAL, "a range of addresses needs a start, an end that is not before it, and a stride");
    for (const fi_addr_t address : av.table().addresses())
        if (everybody ||
            (address >= attr.start_addr && address <= attr.end_addr && (address - attr.start_addr) % attr.stride == 0))
            append(address);
}

const AvSet& AvSet::of(const fid_av_set* handle, const Av* av) {
    const AvSet* set = handle ? try_object<AvSet>(const_cast<::fid*>(&handle->fid)) : nullptr;
    require(set && set->av_.get() == av, FI_EINVAL, "the set is missing, or belongs to another address vector");
    return *set;
}

void AvSet::append(fi_addr_t address) {
    members_.push_back(address);
    try {
        index_.insert(address);
    } catch (...) {
        members_.pop_back();
        throw;
    }
}

int AvSet::unite(const fid_av_set* other) {
    for (const fi_addr_t address : of(other, av_.get()).members_)
        if (!index_.contains(address))
            append(address);
    return 0;
}

int AvSet::keep_if_shared(const fid_av_set* other, bool shared) {
    const AvSet& theirs = of(other, av_.get());
    std::erase_if(members_, [&](fi_addr_t address) {
        return theirs.index_.contains(address) != shared && index_.erase(address) != 0;
    });
    return 0;
}

int AvSet::insert(fi_addr_t address) {
    require(av_->table().contains(address), FI_EINVAL, "the address is not in the address vector");
    require(!index_.contains(address), FI_EINVAL, "the address is in the set already");
    append(address);
    return 0;
}

int AvSet::remove(fi_addr_t address) {
    require(index_.erase(address) != 0, FI_EINVAL, "the address is not in the set");
    std::erase(members_, address);
    return 0;
}

// A join needs only its own members, so this address is never looked up.
int AvSet::get_address(fi_addr_t* address) {
    required(address, "no place for the address") = reinterpret_cast<uintptr_t>(this);
    return 0;
}

int open_av_set(fid_av* av, fi_av_set_attr* attr, fid_av_set** set, void* context) noexcept {
    return call_on(object_of<Av>(av),
                   [&](Av& self) { return open_object<AvSet>(set, self, required(attr, "no attributes"), context); });
}

} // namespace weft
