#include "prov/verbs/pinned_buffers.hpp"

namespace weft::verbs {
namespace {

constexpr unsigned remote_rights = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

Bytes bytes_at(const iovec& piece) noexcept {
    return {static_cast<const std::byte*>(piece.iov_base), piece.iov_len};
}

bool can_serve(const VerbsMr& mr, const Device& device, const Buffers& buffers, unsigned access) noexcept {
    if (&mr.device() != &device || (mr.access() & access) != access)
        return false;
    if ((access & remote_rights) == 0)
        return true;
    // The peer gets the rkey, which must allow no more than a registration of these buffers' pages would.
    return (mr.access() & remote_rights) == (access & remote_rights) &&
           pages_of(bytes_at(buffers.pieces().front())).covers(pages_of(mr.memory()));
}

} // namespace

bool PinnedBuffers::pin(Device& device, const Buffers& buffers, unsigned access, Use<DeviceMr> region_mr) noexcept {
    if (region_mr && can_serve(static_cast<const VerbsMr&>(*region_mr), device, buffers, access)) {
        region_mr_ = std::move(region_mr);
        return true;
    }
    auto* next = pins_.begin();
    return std::ranges::all_of(buffers.pieces(), [&](const iovec& piece) {
        if (piece.iov_len != 0)
            *next = device.pin(bytes_at(piece), access);
        return *next++ || piece.iov_len == 0;
    });
}

} // namespace weft::verbs
