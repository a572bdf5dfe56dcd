// Moves payloads between GPU memory and the host, through the domain's pinned chunks, so that links see only host
// memory. One chunk is copied while the next is filled or sent.
//
// No copy is in flight once the engine has been left, or once finish() has returned, which comes before a transfer is
// reported. So order, completions, counters, sleep, cancelling and closing need know nothing of copies.
#pragma once

#include "prov/util/engine/region_access.hpp"
#include "prov/util/engine/scheduler.hpp"
#include "prov/util/gpu/gpu_memory.hpp"

namespace weft {

class Stager final : RegionAccess::Finisher {
public:
    // `gpu` is null unless the domain has FI_HMEM, and no buffer is then on a GPU.
    Stager(Scheduler& scheduler, RegionAccess& regions, GpuMemory* gpu) noexcept
        : scheduler_(scheduler), regions_(regions), gpu_(gpu) {}

    GpuMemory* gpu() const noexcept { return gpu_; }

    // These have ended when they return, and take host memory too. gather() returns where the next thing goes.
    std::byte* gather(const Buffers& from, std::byte* out) {
        return from.on_gpu() ? gather_staged(from, out) : from.gather(out);
    }
    [[nodiscard]] CopyFailure scatter(const Buffers& to, size_t offset, Bytes bytes) noexcept;

    // The rest need a RegionAccess::Scope. `failure` stands for the transfer, and must stay until finish(). Once it is
    // set, bytes are dropped.
    // Where bytes for the start of `to` may be put, if write() comes next. It may be short or empty.
    MutableBytes room(const Buffers& to, CopyFailure& failure) noexcept;
    void write(const Buffers& to, Bytes bytes, CopyFailure& failure) noexcept;
    // The start of `from` in host memory, until the next call. It reads ahead for the transfer with this number.
    Bytes read(uint64_t transfer, const Buffers& from);
    uint64_t new_transfer() noexcept { return gpu_->pool().new_transfer(); }

    void finish() noexcept override;

    // Where the first byte is.
    Location locate(const Buffers& buffers) const;

private:
    using Loan = StagingPool::Loan;

    // A chunk on its way to a GPU.
    struct Write {
        Loan chunk;
        Location location{};
        std::byte* to = nullptr;
        size_t size = 0;
        CopyFailure* failure = nullptr;
    };

    std::byte* gather_staged(const Buffers& from, std::byte* out);
    MutableBytes open_room(const Buffers& to, CopyFailure& failure) noexcept;
    void append(const Buffers& to, Bytes bytes, CopyFailure& failure) noexcept;
    void start_write() noexcept;
    void await_write() noexcept;
    Bytes read_chunk(uint64_t transfer, const Buffers& from);
    void start_read(StagingPool::Chunk& chunk, Location location, Bytes from);
    void read_ahead(uint64_t transfer, Location location, Bytes from) noexcept;
    void await_read() noexcept;
    Loan borrow() noexcept;
    // Inside a catch block: tells the user.
    CopyFailure report() const noexcept;

    Scheduler& scheduler_;
    RegionAccess& regions_;
    GpuMemory* gpu_;
    Write filling_;
    Write writing_;
    // The chunk that read() has returned, and the one after it.
    Loan current_;
    Loan next_;
    // Set while `next_` is being copied.
    std::optional<Location> reading_;
};

} // namespace weft
