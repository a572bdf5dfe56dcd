// A short scatter-gather list of the program's memory.
#pragma once

#include "prov/util/base/bytes.hpp"
#include "prov/util/limits.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <sys/uio.h>

namespace weft {

struct Region;

// Where memory is. The values between these two are a GpuDriver's. `unknown` is for a region that covers all of
// memory, about which the driver is asked at each access.
enum class Location : uint8_t { host = 0, unknown = 255 };

class Buffers {
public:
    // Leaves the unused pieces unset: this is built for every operation.
    Buffers() noexcept {} // NOLINT(*-member-init, *-use-equals-default)
    Buffers(const void* data, size_t size) noexcept { assign(data, size); }

    void assign(const void* data, size_t size) noexcept {
        pieces_[0] = {const_cast<void*>(data), size};
        count_ = 1;
        locations_ = {};
        size_ = size;
        region_ = nullptr;
    }

    // Returns false if there are too many pieces, or their sum wraps.
    [[nodiscard]] bool append(const void* data, size_t size) noexcept {
        if (count_ == pieces_.size() || __builtin_add_overflow(size_, size, &size_))
            return false;
        pieces_[count_++] = {const_cast<void*>(data), size};
        return true;
    }

    size_t size() const noexcept { return size_; }
    std::span<const iovec> pieces() const noexcept { return {pieces_.data(), count_}; }
    // Needs a piece.
    void* first() const noexcept { return pieces_[0].iov_base; }
    void* start() const noexcept { return count_ != 0 ? pieces_[0].iov_base : nullptr; }

    // If so, only the Stager and the IpcCopier may touch the pieces.
    bool on_gpu() const noexcept { return std::bit_cast<uint32_t>(locations_) != 0; }
    void set_location(size_t piece, Location location) noexcept { locations_[piece] = location; }

    bool all_on_gpu() const noexcept {
        for (size_t i = 0; i != count_; ++i)
            if (pieces_[i].iov_len != 0 && locations_[i] == Location::host)
                return false;
        return true;
    }

    Location location_at(size_t offset) const noexcept {
        for (size_t i = 0; i != count_; offset -= pieces_[i++].iov_len)
            if (offset < pieces_[i].iov_len)
                return locations_[i];
        return Location::host;
    }

    // The region that held all the pieces when the operation was posted, if it is registered with an RDMA device. The
    // program may have closed it since, so only RegionTable may follow this pointer.
    const Region* region() const noexcept { return region_; }
    void set_region(const Region* region) noexcept { region_ = region; }

    // Whether each piece of `other` lies within one of these.
    bool holds(const Buffers& other) const noexcept {
        return std::ranges::all_of(other.pieces(), [&](const iovec& inner) {
            return inner.iov_len == 0 || std::ranges::any_of(pieces(), [&](const iovec& outer) {
                       const uintptr_t offset =
                           reinterpret_cast<uintptr_t>(inner.iov_base) - reinterpret_cast<uintptr_t>(outer.iov_base);
                       return offset <= outer.iov_len && inner.iov_len <= outer.iov_len - offset;
                   });
        });
    }

    // The contiguous memory from `offset` on. It is empty only past the end.
    MutableBytes at(size_t offset) const noexcept {
        for (const iovec& piece : pieces()) {
            if (offset < piece.iov_len)
                return {static_cast<std::byte*>(piece.iov_base) + offset, piece.iov_len - offset};
            offset -= piece.iov_len;
        }
        return {};
    }

    // At most `size` bytes from `offset` on.
    Buffers slice(size_t offset, size_t size) const noexcept {
        Buffers part;
        part.region_ = region_;
        for (MutableBytes run; size != 0 && !(run = at(offset + part.size_)).empty();) {
            const size_t length = std::min(size, run.size());
            if (on_gpu()) [[unlikely]]
                part.locations_[part.count_] = location_at(offset + part.size_);
            part.pieces_[part.count_++] = {run.data(), length};
            part.size_ += length;
            size -= length;
        }
        return part;
    }

    // These two are for host memory. This one returns where the next thing goes.
    std::byte* gather(std::byte* out) const noexcept {
        for (const iovec& piece : pieces()) {
            copy_bytes(out, piece.iov_base, piece.iov_len);
            out += piece.iov_len;
        }
        return out;
    }

    // Drops what doesn't fit, and skips bytes that are in place already.
    void scatter(size_t offset, Bytes bytes) const noexcept {
        for (MutableBytes run; !bytes.empty() && !(run = at(offset)).empty();) {
            const size_t size = std::min(run.size(), bytes.size());
            if (run.data() != bytes.data())
                copy_bytes(run.data(), bytes.data(), size);
            bytes = bytes.subspan(size);
            offset += size;
        }
    }

private:
    size_t size_ = 0;
    uint32_t count_ = 0;
    std::array<Location, limits::iov_limit> locations_{};
    const Region* region_ = nullptr;
    std::array<iovec, limits::iov_limit> pieces_;
};

} // namespace weft
