#include "prov/tcp/retention.hpp"

#include "prov/tcp/socket.hpp"

#include <bit>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::tcp {
namespace {

constexpr size_t smallest_block = 1 << 10;
constexpr size_t largest_idle_block = 16 << 10;
constexpr size_t largest_idle_size = 96 << 10;
constexpr size_t max_spare_blocks = 32;

Retention::Block allocate(size_t size) noexcept {
    OwnedBytes bytes(new (std::nothrow) std::byte[size]);
    const size_t capacity = bytes ? size : 0;
    return {std::move(bytes), capacity};
}

// Copies through a pipe, so that memory which is no longer mapped gives an error and no signal.
bool copy_if_mapped(std::byte* to, Bytes from) noexcept {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
        // With no descriptor to spare, msync(2) at least tells of a page that is not mapped.
        const size_t skew = reinterpret_cast<uintptr_t>(from.data()) % static_cast<size_t>(getpagesize());
        const bool mapped = msync(const_cast<std::byte*>(from.data()) - skew, skew + from.size(), MS_ASYNC) == 0;
        if (mapped)
            copy_bytes(to, from.data(), from.size());
        return mapped;
    }
    const auto close_end = [](const int* end) { close(*end); };
    const std::unique_ptr<const int, decltype(close_end)> out(&ends.front()), in(&ends.back());
    while (!from.empty()) {
        // A sanitizer's write() would report the freed memory that this is meant to survive.
        const long size = syscall(SYS_write, *in, from.data(), from.size());
        if (size <= 0 || read(*out, to, static_cast<size_t>(size)) != size)
            return false;
        to += size;
        from = from.subspan(static_cast<size_t>(size));
    }
    return true;
}

} // namespace

uint64_t Retention::written() noexcept {
    if (all_unwritten_ == 0)
        return sealed_end_;
    const Segment& first = segment(first_unwritten_);
    return first.start + first.written;
}

uint64_t Retention::owned_end() noexcept {
    if (borrowed_ == 0)
        return end();
    first_borrowed_ = std::max(first_borrowed_, segments_.popped());
    while (!segment(first_borrowed_).borrowed)
        ++first_borrowed_;
    return segment(first_borrowed_).start;
}

Retention::Block Retention::take_block(size_t size) noexcept {
    if (spare_blocks_.empty() || spare_blocks_.back().capacity < size || spare_blocks_.back().capacity > 2 * size)
        return allocate(size);
    Block block = std::move(spare_blocks_.back());
    spare_blocks_.pop_back();
    return block;
}

void Retention::recycle(Block block) noexcept {
    if (block.capacity < block_.capacity || block.capacity > largest_copy || spare_blocks_.size() == max_spare_blocks)
        return;
    try {
        if (block.bytes)
            spare_blocks_.push_back(std::move(block));
    } catch (const std::bad_alloc&) { // NOLINT(*-empty-catch): the block is freed instead
    }
}

bool Retention::make_room(size_t size) noexcept {
    seal();
    if (!segments_.reserve(1) || !full_blocks_.reserve(1))
        return false;
    // A block holds all that is usually unconfirmed, so that two take turns.
    const size_t wanted = std::bit_ceil(std::max(this->size() - borrowed_ - in_regions_ + size, block_.capacity));
    Block block = take_block(std::clamp(wanted, smallest_block, largest_block));
    if (!block.bytes)
        return false;
    if (block_.bytes)
        full_blocks_.push() = {std::move(block_), sealed_end_};
    block_ = std::move(block);
    tail_ = sealed_ = 0;
    return true;
}

void Retention::seal() noexcept {
    const Bytes bytes(block_.bytes.get() + sealed_, unsealed());
    if (bytes.empty())
        return;
    const bool continues = sealed_ != 0 && !segments_.empty() && !segments_.back().borrowed &&
                           !segments_.back().region && !segments_.back().copy.bytes && segments_.back().data &&
                           segments_.back().data + segments_.back().size == bytes.data();
    sealed_ = tail_;
    if (!continues)
        return add(bytes, 0, false);
    segments_.back().size += bytes.size();
    first_unwritten_ = std::min(first_unwritten_, segment_end() - 1);
    sealed_end_ += bytes.size();
    unwritten_[0] += bytes.size();
    all_unwritten_ += bytes.size();
}

void Retention::add(Bytes bytes, size_t rail, bool borrowed) noexcept {
    segments_.push() = {sealed_end_, bytes.data(), bytes.size(), 0, static_cast<uint8_t>(rail), borrowed, {}, {}};
    sealed_end_ += bytes.size();
    unwritten_[rail] += bytes.size();
    all_unwritten_ += bytes.size();
}

void Retention::borrow(Bytes bytes, size_t rail) noexcept {
    seal();
    add(bytes, rail, true);
    borrowed_ += bytes.size();
}

void Retention::refer(Bytes bytes, size_t rail, uint64_t key) noexcept {
    seal();
    add(bytes, rail, false);
    segments_.back().region = key;
    in_regions_ += bytes.size();
}

void Retention::adopt(Segment& segment, Block block) noexcept {
    segment.data = block.bytes.get();
    segment.copy = std::move(block);
    if (std::exchange(segment.borrowed, false))
        borrowed_ -= segment.size;
    if (std::exchange(segment.region, std::nullopt))
        in_regions_ -= segment.size;
}

void Retention::copy_into(Segment& segment, Block block) noexcept {
    copy_bytes(block.bytes.get(), segment.data, segment.size);
    adopt(segment, std::move(block));
}

void Retention::copy_last(Block block) noexcept {
    if (!segments_.empty() && segments_.back().borrowed)
        copy_into(segments_.back(), std::move(block));
    else
        recycle(std::move(block));
}

bool Retention::copy_borrowed(uint64_t position) noexcept {
    while (borrowed_ != 0 && owned_end() < position) {
        Segment& first = segment(first_borrowed_);
        Block block = take_block(first.size);
        if (!block.bytes)
            return false;
        copy_into(first, std::move(block));
    }
    return true;
}

void Retention::rescue(Segment& segment) noexcept {
    Block block = allocate(segment.size);
    const bool copied = block.bytes && copy_if_mapped(block.bytes.get(), {segment.data, segment.size});
    adopt(segment, copied ? std::move(block) : Block());
}

void Retention::copy_abandoned() noexcept {
    for (size_t i = 0; i != segments_.size(); ++i)
        if (segments_[i].borrowed || segments_[i].region)
            rescue(segments_[i]);
}

bool Retention::copy_region(uint64_t key) noexcept {
    for (size_t i = 0; in_regions_ != 0 && i != segments_.size(); ++i)
        if (segments_[i].region == key)
            rescue(segments_[i]);
    return in_regions_ != 0;
}

size_t Retention::gather(size_t rail, std::span<iovec> pieces) noexcept {
    seal();
    size_t count = 0;
    for (size_t number = first_unwritten_; number != segment_end() && count != pieces.size(); ++number) {
        const Segment& each = segment(number);
        if (each.rail == rail && each.written != each.size)
            pieces[count++] = {each.data ? const_cast<std::byte*>(each.data + each.written) : nullptr,
                               each.size - each.written};
    }
    return count;
}

void Retention::note_written(size_t rail, size_t size) noexcept {
    unwritten_[rail] -= size;
    all_unwritten_ -= size;
    for (size_t number = first_unwritten_; size != 0; ++number) {
        Segment& each = segment(number);
        const size_t part = each.rail == rail ? std::min(size, each.size - each.written) : 0;
        each.written += part;
        size -= part;
    }
    while (first_unwritten_ != segment_end() && segment(first_unwritten_).written == segment(first_unwritten_).size)
        ++first_unwritten_;
}

int Retention::write(size_t rail, int socket) noexcept {
    std::array<iovec, 16> pieces;
    for (bool took_all = true; took_all && unwritten(rail) != 0;) {
        const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = gather(rail, pieces)};
        const ssize_t sent = message.msg_iovlen == 1 ? send(socket, pieces[0].iov_base, pieces[0].iov_len, MSG_NOSIGNAL)
                                                     : sendmsg(socket, &message, MSG_NOSIGNAL);
        if (sent < 0)
            return is_transient(errno) ? 0 : errno;
        note_written(rail, static_cast<size_t>(sent));
        size_t offered = 0;
        for (const iovec& piece : std::span(pieces).first(message.msg_iovlen))
            offered += piece.iov_len;
        took_all = static_cast<size_t>(sent) == offered;
    }
    return 0;
}

void Retention::confirm(uint64_t position) noexcept {
    confirmed_ = position;
    while (!segments_.empty() && segments_.front().start < position) {
        Segment& first = segments_.front();
        const size_t part = std::min<uint64_t>(first.size, position - first.start);
        borrowed_ -= first.borrowed ? part : 0;
        in_regions_ -= first.region ? part : 0;
        first.start += part;
        first.data += first.data ? part : 0;
        first.size -= part;
        first.written -= part;
        if (first.size != 0)
            break;
        recycle(std::exchange(first.copy, {}));
        segments_.pop();
    }
    for (; !full_blocks_.empty() && full_blocks_.front().end <= position; full_blocks_.pop())
        recycle(std::exchange(full_blocks_.front().block, {}));
    if (size() == 0)
        tail_ = sealed_ = 0;
}

bool Retention::rewind(uint64_t position) noexcept {
    ever_written_ = std::max(ever_written_, written());
    if (position < confirmed_ || position > ever_written_)
        return false;
    seal();
    for (size_t i = 0; i != segments_.size(); ++i) {
        Segment& each = segments_[i];
        each.rail = 0;
        each.written = std::clamp(position, each.start, each.start + each.size) - each.start;
    }
    confirm(position);
    first_unwritten_ = segments_.popped();
    all_unwritten_ = size();
    unwritten_ = {all_unwritten_};
    return true;
}

void Retention::shrink() noexcept {
    spare_blocks_ = std::vector<Block>();
    if (block_.capacity <= largest_idle_block || size() > largest_idle_size || borrowed_ != 0)
        return;
    seal();
    if (!segments_.reserve(1))
        return;
    for (size_t i = 0; i != segments_.size(); ++i) {
        if (segments_[i].region || !segments_[i].data)
            continue;
        Block block = allocate(segments_[i].size);
        if (!block.bytes)
            return;
        copy_into(segments_[i], std::move(block));
    }
    full_blocks_ = {};
    block_ = {};
    tail_ = sealed_ = 0;
}

} // namespace weft::tcp
