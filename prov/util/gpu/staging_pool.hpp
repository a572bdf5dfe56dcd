// A domain's pinned host memory, through which GPU memory is staged. Engines borrow its chunks only for the length of
// a call. A chunk that comes back keeps what was read into it, in case its transfer finds it again.
#pragma once

#include "prov/util/gpu/gpu_driver.hpp"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <optional>

namespace weft {

class StagingPool {
public:
    static constexpr size_t chunk_size = 256 << 10;
    static constexpr size_t chunk_count = 32;

    struct Chunk {
        bool holds(uint64_t wanted, const std::byte* address) const noexcept {
            return transfer == wanted && address >= source.data() && address < source.data() + source.size();
        }

        std::byte* data = nullptr;
        // What it has a copy of, and for which transfer. No transfer has the number 0.
        uint64_t transfer = 0;
        Bytes source;
    };

    struct GiveBack {
        void operator()(Chunk* chunk) const noexcept { pool->give_back(*chunk); }
        StagingPool* pool;
    };

    using Loan = std::unique_ptr<Chunk, GiveBack>;

    // Comes before the first loan. Only the first call that succeeds does anything.
    void prepare(GpuDriver& driver, Location location);
    uint64_t new_transfer() noexcept { return ++last_transfer_; }

    // Null if all are on loan.
    Loan try_borrow() noexcept;
    // Waits for other threads to end their calls. The caller must have no loan.
    Loan borrow() noexcept;
    // Null unless a chunk still has the byte at `address` for this transfer.
    Loan find(uint64_t transfer, const std::byte* address) noexcept;

private:
    Loan lend(size_t index) noexcept;
    Loan lend_least_useful() noexcept;
    void give_back(Chunk& chunk) noexcept;

    std::atomic<bool> prepared_{false};
    std::atomic<uint64_t> last_transfer_{0};
    std::mutex mutex_;
    std::condition_variable returned_;
    std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, &std::free};
    std::shared_ptr<std::byte> pinned_;
    std::array<Chunk, chunk_count> chunks_;
    // In the order in which they came back.
    std::array<Chunk*, chunk_count> free_{};
    size_t free_count_ = 0;
};

} // namespace weft
