#pragma once

#include "tools/common/fabric.hpp"

#include <unistd.h>
#include <utility>

namespace weft::tools {

// Owns the file descriptor that `call` returned, or throws that call's error.
class Descriptor {
public:
    Descriptor(int fd, const char* call) : fd_(check_system(fd, call)) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ~Descriptor() {
        if (fd_ >= 0)
            close(fd_);
    }

    int get() const { return fd_; }

private:
    int fd_;
};

} // namespace weft::tools
