// Small pieces of the operating system that the runner and the cases share.
#pragma once

#include <cstdio>
#include <string>
#include <utility>

#include <unistd.h>

namespace weft::suite {

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int fd) : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0)
            close(fd_);
    }
    operator int() const { return fd_; }

private:
    int fd_ = -1;
};

// Empty if the file cannot be read.
inline std::string read_file(const std::string& path) {
    std::string content;
    if (FILE* file = std::fopen(path.c_str(), "re")) {
        char block[4096];
        while (const size_t count = std::fread(block, 1, sizeof block, file))
            content.append(block, count);
        std::fclose(file);
    }
    return content;
}

inline bool write_file(const std::string& path, const std::string& content) {
    FILE* file = std::fopen(path.c_str(), "we");
    if (!file)
        return false;
    const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size();
    return std::fclose(file) == 0 && written;
}

inline bool contains(const std::string& whole, const std::string& part) {
    return whole.find(part) != std::string::npos;
}

} // namespace weft::suite
