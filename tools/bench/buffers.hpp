#pragma once

#include "tools/bench/case.hpp"
#include "tools/bench/pair.hpp"
#include "tools/common/gpu.hpp"

#include <stdexcept>
#include <sys/mman.h>

namespace weft::bench {

// Message buffers, handed out in turn: one, a window of fresh ones, or for a cold case more than a cache holds.
class Buffers {
public:
    // Each lies `shift` bytes further into its page than the case's offset. With `gpu` they are in its memory.
    explicit Buffers(const Case& c, size_t shift = 0, const tools::Gpu* gpu = nullptr)
        : size_(c.size), start_((c.offset + shift) % page), stride_(((start_ + c.size) / page + 1) * page),
          extent_(stride_ * (c.cold                     ? cold_bytes / stride_ + 2
                             : c.fresh && c.is_stream() ? c.burst()
                                                        : 1)),
          memory_(start_ + extent_, MAP_PRIVATE), gpu_(gpu),
          device_memory_(gpu ? gpu->allocate(memory_.size()) : tools::Gpu::Allocation()),
          data_((gpu ? static_cast<std::byte*>(device_memory_.get()) : memory_.data()) + start_) {}

    std::byte* data() const { return data_; }
    const tools::Gpu* gpu() const { return gpu_; }
    size_t extent() const { return extent_; }

    std::byte* next() {
        std::byte* buffer = data() + offset_;
        offset_ = offset_ + stride_ == extent() ? 0 : offset_ + stride_;
        return buffer;
    }

    // The same, with every cache line written by this core, as a program's newly computed message is.
    std::byte* next_fresh() {
        volatile std::byte* buffer = next();
        for (size_t at = 0; at < size_; at += line)
            buffer[at] = buffer[at];
        return const_cast<std::byte*>(buffer);
    }

    // Reads every cache line of the last `count` buffers, as a program does with what it has received.
    void read_last(size_t count) const {
        for (size_t offset = offset_; count-- != 0;) {
            offset = (offset == 0 ? extent() : offset) - stride_;
            const volatile std::byte* buffer = data() + offset;
            for (size_t at = 0; at < size_; at += line)
                static_cast<void>(std::byte{buffer[at]});
        }
    }

    // Writes the pattern of the process `rank` into every buffer.
    void fill(int rank) {
        for (size_t i = 0; i < size_; ++i)
            host_data()[i] = pattern(rank, i);
        for (size_t offset = stride_; offset < extent(); offset += stride_)
            std::memcpy(host_data() + offset, host_data(), size_);
        if (gpu_)
            gpu_->copy(data(), host_data(), extent());
    }

    // Starts again at the first buffer, and wipes it, so that `expect` judges only what follows.
    void restart() {
        offset_ = 0;
        std::memset(host_data(), 0, size_);
        if (gpu_)
            gpu_->copy(data(), host_data(), size_);
    }

    void expect(int rank) const {
        if (gpu_)
            gpu_->copy(host_data(), data(), size_);
        for (size_t i = 0; i < size_; ++i)
            if (host_data()[i] != pattern(rank, i))
                throw std::runtime_error("wrong data at byte " + std::to_string(i));
    }

private:
    static constexpr size_t line = 64;
    static constexpr size_t page = 4096;
    static constexpr size_t cold_bytes = size_t{256} << 20;

    // Never zero, and with a period that divides no power of two.
    static std::byte pattern(int rank, size_t index) { return std::byte(1 + (index + 100 * size_t(rank)) % 251); }

    // The buffers themselves, or where the CPU writes and checks those of a GPU.
    std::byte* host_data() const { return memory_.data() + start_; }

    size_t size_;
    size_t start_;
    size_t stride_;
    size_t extent_;
    Mapping memory_;
    const tools::Gpu* gpu_;
    tools::Gpu::Allocation device_memory_;
    std::byte* data_;
    size_t offset_ = 0;
};

} // namespace weft::bench
