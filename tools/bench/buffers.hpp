#pragma once

#include "tools/bench/case.hpp"
#include "tools/bench/pair.hpp"

#include <stdexcept>
#include <sys/mman.h>

namespace weft::bench {

// Page-aligned message buffers: one, or for a cold case more than a cache holds, handed out in turn.
class Buffers {
public:
    explicit Buffers(const Case& c)
        : size_(c.size), stride_((c.size / page + 1) * page),
          memory_(c.cold ? (cold_bytes / stride_ + 2) * stride_ : stride_, MAP_PRIVATE) {}

    std::byte* data() const { return memory_.data(); }
    size_t extent() const { return memory_.size(); }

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

    // Writes the pattern of the process `rank` into every buffer.
    void fill(int rank) {
        for (size_t i = 0; i < size_; ++i)
            data()[i] = pattern(rank, i);
        for (size_t offset = stride_; offset < extent(); offset += stride_)
            std::memcpy(data() + offset, data(), size_);
    }

    // Starts again at the first buffer, and wipes it, so that `expect` judges only what follows.
    void restart() {
        offset_ = 0;
        std::memset(data(), 0, size_);
    }

    void expect(int rank) const {
        for (size_t i = 0; i < size_; ++i)
            if (data()[i] != pattern(rank, i))
                throw std::runtime_error("wrong data at byte " + std::to_string(i));
    }

private:
    static constexpr size_t line = 64;
    static constexpr size_t page = 4096;
    static constexpr size_t cold_bytes = size_t{256} << 20;

    // Never zero, and with a period that divides no power of two.
    static std::byte pattern(int rank, size_t index) { return std::byte(1 + (index + 100 * size_t(rank)) % 251); }

    size_t size_;
    size_t stride_;
    Mapping memory_;
    size_t offset_ = 0;
};

} // namespace weft::bench
