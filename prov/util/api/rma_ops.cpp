// The table of fi_rma.
#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

constexpr bool has(uint64_t flags, uint64_t wanted) noexcept {
    return (flags & wanted) != 0;
}

// `Flags` are FI_READ or FI_WRITE, FI_INJECT and FI_REMOTE_CQ_DATA.
template <uint64_t Flags>
uint64_t all_flags(const Endpoint& endpoint) noexcept {
    return Flags | (has(Flags, FI_INJECT) ? endpoint.inject_flags(nullptr) : endpoint.transmit_flags());
}

template <uint64_t Flags>
ssize_t access_vector(fid_ep* handle, const iovec* pieces, void** desc, size_t count, fi_addr_t address,
                      uint64_t remote, uint64_t key, void* context, uint64_t data = 0) noexcept {
    return transmit(handle, [&](const Endpoint& endpoint) {
        fi_rma_iov segment{remote, 0, key};
        for (size_t i = 0; pieces && i < std::min(count, limits::iov_limit); ++i)
            segment.len += pieces[i].iov_len;
        return rma_request(endpoint, {pieces, desc, count, address, &segment, 1, context, data},
                           has(Flags, FI_READ) ? FI_READ : FI_WRITE, all_flags<Flags>(endpoint));
    });
}

// Returns false, having done nothing, if the write needs a Request.
[[gnu::always_inline]] inline bool try_write(const DataPath& path, const SimpleSend& write,
                                             const fi_rma_iov& remote) noexcept {
    if (!path.tx || !path.engine || !write.buffer || write.size > limits::inject_size ||
        (write.flags & (FI_FENCE | FI_TRIGGER)) != 0)
        return false;
    const std::scoped_lock lock(path.engine->mutex());
    return path.engine->try_write(*path.tx, write, remote);
}

template <uint64_t Flags>
ssize_t access_buffer(fid_ep* handle, const void* buffer, size_t size, void* desc, fi_addr_t address, uint64_t remote,
                      uint64_t key, void* context, uint64_t data = 0) noexcept {
    if constexpr (has(Flags, FI_WRITE)) {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const uint64_t flags = all_flags<Flags | FI_RMA>(endpoint);
        if (endpoint.path().is_host(desc) &&
            try_write(endpoint.path(), {buffer, size, endpoint.destination(address), 0, data, flags, context},
                      {remote, size, key}))
            return 0;
    }
    const iovec piece{const_cast<void*>(buffer), size};
    return access_vector<Flags>(handle, &piece, &desc, 1, address, remote, key, context, data);
}

template <uint64_t Direction>
ssize_t access_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) noexcept {
    if (Direction == FI_WRITE && is_simple(message, flags) && message->rma_iov_count == 1 && message->rma_iov &&
        message->rma_iov->len >= message->msg_iov->iov_len) {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const iovec& piece = *message->msg_iov;
        if (is_in_host_memory(endpoint, *message) &&
            try_write(endpoint.path(),
                      {piece.iov_base, piece.iov_len, endpoint.destination(message->addr), 0, message->data,
                       (flags & transmit_call_mask) | endpoint.path().always_reported | FI_RMA | FI_WRITE,
                       message->context},
                      *message->rma_iov))
            return 0;
    }
    return transmit(handle, [&](const Endpoint& endpoint) {
        return rma_request(endpoint, required(message, "no message"), Direction, transmit_call_flags(endpoint, flags));
    });
}

template <uint64_t Direction>
ssize_t access_pieces(fid_ep* handle, const iovec* pieces, void** desc, size_t count, fi_addr_t address,
                      uint64_t remote, uint64_t key, void* context) noexcept {
    return access_vector<Direction>(handle, pieces, desc, count, address, remote, key, context);
}

template <uint64_t Direction, class Buffer>
ssize_t access_one(fid_ep* handle, Buffer* buffer, size_t size, void* desc, fi_addr_t address, uint64_t remote,
                   uint64_t key, void* context) noexcept {
    return access_buffer<Direction>(handle, buffer, size, desc, address, remote, key, context);
}

ssize_t inject(fid_ep* handle, const void* buffer, size_t size, fi_addr_t address, uint64_t remote,
               uint64_t key) noexcept {
    return access_buffer<FI_WRITE | FI_INJECT>(handle, buffer, size, nullptr, address, remote, key, nullptr);
}

ssize_t write_data(fid_ep* handle, const void* buffer, size_t size, void* desc, uint64_t data, fi_addr_t address,
                   uint64_t remote, uint64_t key, void* context) noexcept {
    return access_buffer<FI_WRITE | FI_REMOTE_CQ_DATA>(handle, buffer, size, desc, address, remote, key, context, data);
}

ssize_t inject_data(fid_ep* handle, const void* buffer, size_t size, uint64_t data, fi_addr_t address, uint64_t remote,
                    uint64_t key) noexcept {
    return access_buffer<FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA>(handle, buffer, size, nullptr, address, remote, key,
                                                                   nullptr, data);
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
