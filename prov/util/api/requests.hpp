// Checks a data call's arguments and turns them into a request. These throw an Error that names what is wrong.
#pragma once

#include "prov/util/api/endpoint.hpp"

#include <rdma/fi_tagged.h>

namespace weft {

inline constexpr uint64_t transmit_call_mask = transmit_op_flags | FI_REMOTE_CQ_DATA;
// Programs often pass what they expect in the completion, or the same flags in both directions.
inline constexpr uint64_t harmless_flags =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

// Whether a transmit call that takes a structure has one buffer and valid flags, and so may try the fast path.
template <class Message>
bool is_simple(const Message* message, uint64_t flags) noexcept {
    return message && message->iov_count == 1 && message->msg_iov &&
           (flags & ~(transmit_call_mask | harmless_flags)) == 0;
}

// For a message that is simple. Only a domain with FI_HMEM follows `desc`, which programs leave unset otherwise.
template <class Message>
bool is_in_host_memory(const Endpoint& endpoint, const Message& message) noexcept {
    const DataPath& path = endpoint.path();
    return path.host_descriptor_limit == UINTPTR_MAX || path.is_host(message.desc ? *message.desc : nullptr);
}

// A call's own flags, checked, with FI_COMPLETION added unless completions are selective.
uint64_t transmit_call_flags(const Endpoint& endpoint, uint64_t flags);
uint64_t receive_call_flags(uint64_t flags, uint64_t kind);

template <class Piece>
std::span<const Piece> local_pieces(const Piece* pieces, size_t count) {
    require(count <= limits::iov_limit, FI_EINVAL, "there are more buffers than iov_limit");
    require(pieces || count == 0, FI_EINVAL, "the list of buffers is null");
    return {pieces, count};
}

// `kind` is FI_MSG or FI_TAGGED.
Request send_request(const Endpoint& endpoint, const fi_msg_tagged& message, uint64_t kind, uint64_t flags);
ReceiveRequest receive_request(const Endpoint& endpoint, const fi_msg_tagged& message, uint64_t kind, uint64_t flags);
// `direction` is FI_READ or FI_WRITE.
Request rma_request(const Endpoint& endpoint, const fi_msg_rma& message, uint64_t direction, uint64_t flags);

struct AtomicArrays {
    const fi_ioc* compare = nullptr;
    size_t compare_count = 0;
    void* const* compare_desc = nullptr;
    const fi_ioc* results = nullptr;
    size_t result_count = 0;
    void* const* result_desc = nullptr;
};

Request atomic_request(const Endpoint& endpoint, const fi_msg_atomic& message, atomic::Kind family,
                       const AtomicArrays& arrays, uint64_t flags);

inline fi_msg_tagged as_tagged(const fi_msg& message) noexcept {
    return {message.msg_iov, message.desc, message.iov_count, message.addr, 0, 0, message.context, message.data};
}

// Runs a data call whose request `make` builds.
template <class Make>
ssize_t transmit(fid_ep* handle, Make make) noexcept {
    Endpoint& endpoint = object_of<Endpoint>(handle);
    return guarded(endpoint.provider(), FI_LOG_EP_DATA, [&] { return endpoint.transmit(make(endpoint)); });
}

} // namespace weft
