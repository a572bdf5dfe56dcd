// An engine's way to its domain's regions. The first look-up takes their lock, and holds it until the engine is left,
// so that a region can't be closed while its memory is in use.
#pragma once

#include "prov/util/base/assert.hpp"
#include "prov/util/engine/wire.hpp"
#include "prov/util/state/region_table.hpp"

namespace weft {

struct RegionBytes : MutableBytes {
    Buffers buffers() const noexcept {
        Buffers buffers(data(), size());
        buffers.set_location(0, location);
        return buffers;
    }

    Location location = Location::host;
};

struct HostRange {
    explicit operator bool() const noexcept { return region != nullptr; }

    const Region* region = nullptr;
    std::byte* data = nullptr;
};

class RegionAccess {
public:
    // Something that may go on using the program's memory after it has returned.
    class Finisher {
    public:
        virtual void finish() noexcept = 0;

    protected:
        ~Finisher() = default;
    };

    // Look-ups are allowed, and their results valid, only while one exists.
    class Scope {
    public:
        [[gnu::always_inline]] explicit Scope(RegionAccess& access) noexcept : access_(access) {
            if (WEFT_CHECKS_INVARIANTS)
                ++access.scopes_;
        }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

        [[gnu::always_inline]] ~Scope() {
            if (WEFT_CHECKS_INVARIANTS)
                --access_.scopes_;
            if (access_.held_) [[unlikely]]
                access_.leave();
        }

    private:
        RegionAccess& access_;
    };

    // `key` is the endpoint's authorization key, and must outlive this.
    RegionAccess(RegionTable& regions, const std::string& key)
        : held_(regions.mutex(), std::defer_lock), regions_(regions), key_(key) {}

    // Null if this endpoint serves no region with that key.
    const Region* find(uint64_t key) noexcept { return held_ && key == last_key_ ? last_region_ : look_up(key); }

    // 0, or why the access is refused.
    int check(const wire::RmaIov& iov, uint64_t access) noexcept {
        for (const fi_rma_iov& segment : iov.all()) {
            const Region* region = find(segment.key);
            if (!region)
                return FI_ENOKEY;
            if (!allows(*region, segment, access))
                return FI_EACCES;
        }
        return 0;
    }

    // The contiguous memory at an offset into the segments. It is empty if the region has gone.
    RegionBytes memory_at(const wire::RmaIov& iov, uint64_t offset, uint64_t access) noexcept {
        const fi_rma_iov segment = iov.at(offset);
        const Region* region = find(segment.key);
        if (!region || !allows(*region, segment, access))
            return {};
        const MutableBytes run = region->at(segment.addr);
        return {run.first(std::min<size_t>(run.size(), segment.len)),
                region->memory.on_gpu() ? region->memory.location_at(segment.addr - region->base) : Location::host};
    }

    // The common case of the two calls above: the access is allowed, and lies in one piece of host memory. Otherwise
    // the result is empty.
    [[gnu::always_inline]] HostRange host_range(const fi_rma_iov& segment, uint64_t size, uint64_t access) noexcept {
        const Region* region = find(segment.key);
        if (!region || !allows(*region, segment, access) || size > segment.len || region->memory.on_gpu() ||
            region->memory.pieces().size() != 1)
            return {};
        const uintptr_t start = reinterpret_cast<uintptr_t>(region->memory.first()) + (segment.addr - region->base);
        return {region, std::bit_cast<std::byte*>(start)};
    }

    // It is called when the Scope ends, before any region can be closed.
    void finish_on_leaving(Finisher& finisher) noexcept {
        WEFT_ASSERT(scopes_ != 0);
        finisher_ = &finisher;
        if (!held_)
            look_up(last_key_);
    }

    // These need no Scope.
    RegionTable& table() const noexcept { return regions_; }
    const std::string& auth_key() const noexcept { return key_; }
    Use<DeviceMr> use_device_mr(const Buffers& buffers) const noexcept { return regions_.use_device_mr(buffers); }

private:
    static bool allows(const Region& region, const fi_rma_iov& segment, uint64_t access) noexcept {
        return (region.access & access) == access && region.covers(segment.addr, segment.len);
    }

    [[gnu::noinline]] const Region* look_up(uint64_t key) noexcept {
        WEFT_ASSERT(scopes_ != 0);
        if (!held_)
            held_.lock();
        const Region* region = regions_.find(key);
        last_key_ = key;
        return last_region_ = region && (region->auth_key.empty() || region->auth_key == key_) ? region : nullptr;
    }

    [[gnu::noinline]] void leave() noexcept {
        if (finisher_)
            std::exchange(finisher_, nullptr)->finish();
        held_.unlock();
    }

    // The table's lock has been reset.
    void on_fork() noexcept {
        held_ = std::shared_lock(*held_.release(), std::defer_lock);
        finisher_ = nullptr;
    }

    std::shared_lock<std::shared_mutex> held_;
    Finisher* finisher_ = nullptr;
    uint64_t last_key_ = 0;
    const Region* last_region_ = nullptr;
    RegionTable& regions_;
    const std::string& key_;
    unsigned scopes_ = 0;
    ForkHandler fork_handler_{[](void* self) noexcept { static_cast<RegionAccess*>(self)->on_fork(); }, this};
};

} // namespace weft
