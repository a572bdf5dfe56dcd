// Owners of the kernel's resources.
#pragma once

#include "error.hpp"

#include <cstddef>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace stand_in {

constexpr size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) { require(fd >= 0, CUDA_ERROR_OPERATING_SYSTEM); }
    Fd(Fd&& other) noexcept : fd_(other.release()) {}
    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd() {
        if (fd_ >= 0)
            close(fd_);
    }

    int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

// A forked child inherits no mapping of a file, and so keeps no memory charged.
class Mapping {
public:
    Mapping(size_t size, int protection, int fd = -1, off_t offset = 0)
        : size_(size), data_(mmap(nullptr, size, protection,
                                  fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, fd, offset)) {
        require(data_ != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        if (fd >= 0)
            madvise(data_, size, MADV_DONTFORK);
    }
    Mapping(const Mapping&) = delete;
    ~Mapping() { munmap(data_, size_); }

    std::byte* data() const { return static_cast<std::byte*>(data_); }
    CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(data_); }
    size_t size() const { return size_; }

private:
    size_t size_;
    void* data_;
};

} // namespace stand_in
