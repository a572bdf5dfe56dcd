#include "fabtests/harness/memory.hpp"

#include "tools/common/gpu.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace weft::suite {
namespace {

constexpr uint8_t blank_byte = 0xa5;
constexpr size_t guard_size = 64;
constexpr size_t block_size = 2048;

// Calls `use` with each block of the pattern's bytes [offset, offset + size). The pattern is the same on every host
// of one byte order. Sanitizers would spend most of the suite's time in this loop.
template <typename Use>
__attribute__((no_sanitize("address", "undefined", "thread"))) void generate(uint64_t seed, size_t offset, size_t size,
                                                                             Use use) {
    constexpr size_t word = sizeof(uint64_t);
    uint64_t words[block_size / word + 1];
    for (size_t done = 0; done < size; done += block_size) {
        const size_t length = size - done < block_size ? size - done : block_size;
        const size_t skew = (offset + done) % word;
        uint64_t state = (seed + 1) * 0xd1342543de82ef95 + (offset + done) / word * 0x9e3779b97f4a7c15;
        for (size_t i = 0; i * word < skew + length; ++i, state += 0x9e3779b97f4a7c15)
            words[i] = state ^ state >> 29;
        use(done, reinterpret_cast<const uint8_t*>(words) + skew, length);
    }
}

void copy_with_gpu(void* to, const void* from, size_t size) {
    try {
        gpu().copy(to, from, size);
    } catch (const std::runtime_error& error) {
        fail({}, "%s", error.what());
    }
}

// Null if there is no room.
uint8_t* allocate(size_t size, Memory kind) {
    try {
        return static_cast<uint8_t*>(kind == Memory::host ? std::malloc(size) : gpu().allocate(size).release());
    } catch (const std::runtime_error& error) {
        if (!std::strstr(error.what(), "OUT_OF_MEMORY"))
            fail({}, "%s", error.what());
        return nullptr;
    }
}

} // namespace

const tools::Gpu& gpu() {
    try {
        static const tools::Gpu first(0);
        return first;
    } catch (const std::runtime_error& error) {
        skip(error.what());
    }
}

std::vector<uint8_t> Span::load() const {
    if (memory == Memory::host)
        return {data, data + size};
    std::vector<uint8_t> bytes(size);
    copy_with_gpu(bytes.data(), data, size);
    return bytes;
}

void Span::store(const void* bytes) const {
    if (memory == Memory::device)
        copy_with_gpu(data, bytes, size);
    else if (size > 0)
        std::memcpy(data, bytes, size);
}

Word Span::word(size_t index) const {
    return Word(part(index * sizeof(uint64_t), sizeof(uint64_t)));
}

Word::operator uint64_t() const {
    uint64_t value = 0;
    if (bytes_.memory == Memory::device)
        copy_with_gpu(&value, bytes_.data, sizeof value);
    else
        std::memcpy(&value, bytes_.data, sizeof value);
    return value;
}

Word& Word::operator=(uint64_t value) {
    bytes_.store(&value);
    return *this;
}

void Span::fill(uint64_t seed, size_t offset) const {
    if (memory == Memory::device) {
        std::vector<uint8_t> bytes(size);
        Span{bytes.data(), size}.fill(seed, offset);
        return store(bytes.data());
    }
    generate(seed, offset, size,
             [&](size_t at, const uint8_t* pattern, size_t length) { std::memcpy(data + at, pattern, length); });
}

void Span::verify(uint64_t seed, size_t offset, Where where) const {
    if (memory == Memory::device)
        return Span{load().data(), size}.verify(seed, offset, where);
    generate(seed, offset, size, [&](size_t at, const uint8_t* pattern, size_t length) {
        if (std::memcmp(data + at, pattern, length) == 0)
            return;
        const auto [expected, actual] = std::mismatch(pattern, pattern + length, data + at);
        fail(where, "byte %td of %zu is %#x%s, not %#x", actual - data, size, *actual,
             *actual == blank_byte ? " (never written)" : "", *expected);
    });
}

void Span::await(uint64_t seed, Where where) const {
    std::vector<uint8_t> expected(size);
    Span{expected.data(), size}.fill(seed);
    for (Waiting waiting("written data", where);
         memory == Memory::device ? load() != expected : !std::equal(expected.begin(), expected.end(), data);)
        waiting.turn();
}

void Span::blank() const {
    if (memory == Memory::device)
        store(std::vector<uint8_t>(size, blank_byte).data());
    else
        std::memset(data, blank_byte, size);
}

void Span::verify_blank(Where where) const {
    if (memory == Memory::device)
        return Span{load().data(), size}.verify_blank(where);
    if (size == 0 || (data[0] == blank_byte && std::memcmp(data, data + 1, size - 1) == 0))
        return;
    const uint8_t* written = std::find_if(data, data + size, [](uint8_t byte) { return byte != blank_byte; });
    fail(where, "byte %td of %zu that must stay untouched was written", written - data, size);
}

Region::Region(const Node& node, Span span, uint64_t access, Where where) {
    static std::atomic<uint64_t> next_key = 100;
    const int mode = node.info->domain_attr->mr_mode;
    if (span.memory == Memory::device) {
        const iovec memory{span.data, span.size};
        const fi_mr_attr attr = gpu().region(memory, access, next_key++);
        check_code(fi_mr_regattr(node.domain, &attr, 0, mr.out()), 0, "fi_mr_regattr", where);
    } else {
        check_code(fi_mr_reg(node.domain, span.data, span.size, access, 0, next_key++, 0, mr.out(), nullptr), 0,
                   "fi_mr_reg", where);
    }
    if (mode & FI_MR_ENDPOINT) {
        check_code(fi_mr_bind(mr, &node.ep->fid, 0), 0, "fi_mr_bind", where);
        check_code(fi_mr_enable(mr), 0, "fi_mr_enable", where);
    }
    const bool by_address = (mode & FI_MR_VIRT_ADDR) || mode == 1; // 1 is FI_MR_BASIC
    remote = {by_address ? reinterpret_cast<uint64_t>(span.data) : 0, fi_mr_key(mr)};
}

Buffer::Buffer(const Node& node, size_t size, Memory kind, Where where) : where_(where) {
    const Span whole{allocate(size + 2 * guard_size, kind), size + 2 * guard_size, nullptr, kind};
    if (!whole.data)
        skip(text("no memory for a buffer of %zu bytes", size));
    whole.blank();
    static_cast<Span&>(*this) = whole.part(guard_size, size);
    if (node.info->domain_attr->mr_mode & (FI_MR_LOCAL | (kind == Memory::device ? FI_MR_HMEM : 0))) {
        local_.mr = Region(node, whole, local_access, where).mr;
        desc = fi_mr_desc(local_.mr);
    }
}

Buffer::Buffer(Buffer&& other) noexcept : Span(other), where_(other.where_), local_(std::move(other.local_)) {
    other.data = nullptr;
}

Buffer::~Buffer() {
    if (!data)
        return;
    local_.mr.close();
    Span{data - guard_size, guard_size, nullptr, memory}.verify_blank(where_);
    part(size, guard_size).verify_blank(where_);
    if (memory == Memory::device)
        gpu().free(data - guard_size);
    else
        std::free(data - guard_size);
}

Window::Window(const Node& node, size_t size, uint64_t access, Where where)
    : Buffer(node, size, where), region(node, *this, access, where), remotes(ranks()) {
    const auto all = gather({reinterpret_cast<const char*>(&region.remote), sizeof(Remote)}, where);
    for (int from = 0; from < ranks(); ++from)
        all[from].copy(reinterpret_cast<char*>(&remotes[from]), sizeof(Remote));
    peer = remotes[initiator() && ranks() > 1];
}

Scatter::Scatter(const Node& node, size_t size, size_t count) {
    for (size_t left = count; left > 0; --left) {
        const size_t length = left == 1 ? size : std::min(size, size / (left + 1) + 1);
        const Buffer& piece = pieces.emplace_back(node, length);
        iov.push_back({piece.data, length});
        desc.push_back(piece.desc);
        size -= length;
    }
}

void Scatter::fill(uint64_t seed) const {
    for (size_t offset = 0; const Buffer& piece : pieces) {
        piece.fill(seed, offset);
        offset += piece.size;
    }
}

void Scatter::verify(uint64_t seed, Where where) const {
    for (size_t offset = 0; const Buffer& piece : pieces) {
        piece.verify(seed, offset, where);
        offset += piece.size;
    }
}

Batch::Batch(const Node& node, const std::vector<size_t>& sizes, Contents contents) : ops(sizes.size()), node_(node) {
    for (const size_t size : sizes) {
        const Buffer& buffer = buffers.emplace_back(node, size);
        if (contents == patterns)
            buffer.fill(buffers.size() - 1);
    }
}

void Batch::send_all(Extra extra, bool tags, Where where) {
    for (size_t i = 0; i < size(); ++i) {
        extra.tag = tags ? i : extra.tag;
        node_.send(&ops[i], buffers[i], extra, where);
    }
}

void Batch::recv_all(Extra extra, bool tags, Where where) {
    for (size_t i = 0; i < size(); ++i) {
        extra.tag = tags ? i : extra.tag;
        node_.recv(&ops[i], buffers[i], extra, where);
    }
}

void Batch::all_succeed(Where where) {
    for (const Op& op : ops)
        success(&op, where);
}

void Batch::all_received(Where where) {
    for (size_t i = 0; i < size(); ++i) {
        note("message %zu of %zu, %zu bytes", i, size(), buffers[i].size);
        received(&ops[i], buffers[i], i, where);
    }
    note("%s", "");
}

std::vector<size_t> all_sizes(size_t limit) {
    std::vector<size_t> sizes;
    for (size_t size = 0; size <= 160; ++size)
        sizes.push_back(size);
    for (size_t power = 256; power <= 2 * mib; power *= 2) {
        for (size_t header = 64; power <= 64 * kib && header > 0; header -= 8)
            sizes.insert(sizes.end(), {power - header, power - header + 1});
        sizes.insert(sizes.end(), {power - 1, power, power + 1, power + power / 2 + 3});
    }
    std::erase_if(sizes, [&](size_t size) { return size >= limit; });
    if (limit <= 4 * mib)
        sizes.push_back(limit);
    return sizes;
}

std::vector<size_t> some_sizes(size_t limit, size_t least) {
    std::vector<size_t> sizes{0, 1, 21, 200, 1400, 4096, 4097, 20011, 70001, 300007, mib + 3};
    std::erase_if(sizes, [&](size_t size) { return size > limit || size < least; });
    return sizes;
}

} // namespace weft::suite
