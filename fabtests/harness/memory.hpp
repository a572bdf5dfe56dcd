// Buffers with checked contents, registered regions, and the sizes worth trying.
#pragma once

#include "fabtests/harness/node.hpp"

namespace weft::tools {
class Gpu;
}

namespace weft::suite {

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = kib * kib;
inline constexpr uint64_t remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr uint64_t local_access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

// The device of Memory::device. The first call loads the driver, or skips the case.
const tools::Gpu& gpu();

class Region {
public:
    Region() = default;
    Region(const Node& node, Span span, uint64_t access = remote_access, Where where = {});

    Fid<fid_mr> mr;
    Remote remote; // how a peer names its first byte
};

// Memory between two guards, which must be intact when it is freed.
class Buffer : public Span {
public:
    Buffer(const Node& node, size_t size, Memory kind, Where where = {});
    Buffer(const Node& node, size_t size, Where where = {}) : Buffer(node, size, node.memory, where) {}
    Buffer(const Node& node, size_t size, uint64_t seed, Where where = {}) : Buffer(node, size, where) { fill(seed); }
    Buffer(Buffer&& other) noexcept;
    ~Buffer();

private:
    Where where_;
    Region local_;
};

// Every rank makes one at once: a blank, registered buffer, and the way to the others'.
class Window : public Buffer {
public:
    Window(const Node& node, size_t size, uint64_t access = remote_access, Where where = {});

    Region region;
    std::vector<Remote> remotes; // by rank
    Remote peer;                 // that of Node::peer
};

// One pattern spread over separate buffers of uneven sizes.
class Scatter {
public:
    Scatter(const Node& node, size_t size, size_t count);
    void fill(uint64_t seed) const;
    void verify(uint64_t seed, Where where = {}) const;

    std::vector<Buffer> pieces;
    std::vector<iovec> iov;
    std::vector<void*> desc;
};

// Many operations in flight, each with its own buffer. Buffer i starts with the pattern of seed i.
class Batch {
public:
    enum Contents { blank, patterns };
    Batch(const Node& node, const std::vector<size_t>& sizes, Contents contents);

    [[nodiscard]] size_t size() const { return ops.size(); }
    // These use tag i if `tags` is set, and otherwise the one in `extra`.
    void send_all(Extra extra = {}, bool tags = false, Where where = {});
    void recv_all(Extra extra = {}, bool tags = false, Where where = {});
    void all_succeed(Where where = {});
    void all_received(Where where = {});

    std::vector<Op> ops;
    std::vector<Buffer> buffers;

private:
    const Node& node_;
};

// Waits for a receive, which must have filled exactly `span` with the seed's pattern.
Completion received(const void* context, Span span, uint64_t seed, Where where = {});

// Every size up to 160, and sizes around each power of two, with and without room for a header, up to 2 MiB.
std::vector<size_t> all_sizes(size_t limit);
// One size for each protocol that a provider is likely to have.
std::vector<size_t> some_sizes(size_t limit, size_t least = 0);

} // namespace weft::suite
