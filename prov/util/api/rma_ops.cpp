// The table of fi_rma.
#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

enum class Style : uint8_t { plain, inject };

ssize_t access_vector(fid_ep* handle, uint64_t direction, const iovec* pieces, size_t count, fi_addr_t address,
                      uint64_t remote, uint64_t key, void* context, Style style = Style::plain,
                      std::optional<uint64_t> data = {}) noexcept {
    return transmit(handle, [&](const Endpoint& endpoint) {
        fi_rma_iov term{remote, 0, key};
        for (size_t i = 0; pieces && i < std::min(count, limits::iov_limit); ++i)
            term.len += pieces[i].iov_len;
        const uint64_t flags = style == Style::inject ? endpoint.inject_flags(nullptr) : endpoint.transmit_flags();
        return rma_request(endpoint, {pieces, nullptr, count, address, &term, 1, context, data.value_or(0)}, direction,
                           flags | (data ? FI_REMOTE_CQ_DATA : 0));
    });
}

template <class... Rest>
ssize_t access_buffer(fid_ep* handle, uint64_t direction, const void* buffer, size_t size, Rest... rest) noexcept {
    const iovec piece{const_cast<void*>(buffer), size};
    return access_vector(handle, direction, &piece, 1, rest...);
}

template <uint64_t Direction>
ssize_t access_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) noexcept {
    return transmit(handle, [&](const Endpoint& endpoint) {
        return rma_request(endpoint, required(message, "no message"), Direction, transmit_call_flags(endpoint, flags));
    });
}

template <uint64_t Direction>
ssize_t access_pieces(fid_ep* handle, const iovec* pieces, void** /*desc*/, size_t count, fi_addr_t address,
                      uint64_t remote, uint64_t key, void* context) noexcept {
    return access_vector(handle, Direction, pieces, count, address, remote, key, context);
}

template <uint64_t Direction, class Buffer>
ssize_t access_one(fid_ep* handle, Buffer* buffer, size_t size, void* /*desc*/, fi_addr_t address, uint64_t remote,
                   uint64_t key, void* context) noexcept {
    return access_buffer(handle, Direction, buffer, size, address, remote, key, context);
}

ssize_t inject(fid_ep* handle, const void* buffer, size_t size, fi_addr_t address, uint64_t remote,
               uint64_t key) noexcept {
    return access_buffer(handle, FI_WRITE, buffer, size, address, remote, key, nullptr, Style::inject);
}

ssize_t write_data(fid_ep* handle, const void* buffer, size_t size, void* /*desc*/, uint64_t data, fi_addr_t address,
                   uint64_t remote, uint64_t key, void* context) noexcept {
    return access_buffer(handle, FI_WRITE, buffer, size, address, remote, key, context, Style::plain, data);
}

ssize_t inject_data(fid_ep* handle, const void* buffer, size_t size, uint64_t data, fi_addr_t address, uint64_t remote,
                    uint64_t key) noexcept {
    return access_buffer(handle, FI_WRITE, buffer, size, address, remote, key, nullptr, Style::inject, data);
}

} // namespace

constexpr fi_ops_rma rma_ops{
    .size = sizeof(fi_ops_rma),
    .read = access_one<FI_READ>,
    .readv = access_pieces<FI_READ>,
    .readmsg = access_message<FI_READ>,
    .write = access_one<FI_WRITE>,
    .writev = access_pieces<FI_WRITE>,
    .writemsg = access_message<FI_WRITE>,
    .inject = inject,
    .writedata = write_data,
    .injectdata = inject_data,
};

} // namespace weft
