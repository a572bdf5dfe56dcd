// The tables of fi_msg and fi_tagged. A provider instantiates them for its engine, which compiles the path of a small
// send into each call. All else goes through the functions of message_ops.cpp.
#pragma once

#include "prov/util/api/endpoint.hpp"
#include "prov/util/engine/engine_over.hpp"

namespace weft::message_ops {

// `flags` are complete, with FI_MSG or FI_TAGGED among them.
ssize_t send_slowly(fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address, uint64_t tag, uint64_t data,
                    uint64_t flags, void* context) noexcept;

ssize_t recv(fid_ep* endpoint, void* buffer, size_t size, void* desc, fi_addr_t source, void* context) noexcept;
ssize_t recvv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t source,
              void* context) noexcept;
ssize_t recvmsg(fid_ep* endpoint, const fi_msg* message, uint64_t flags) noexcept;
ssize_t sendv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t address,
              void* context) noexcept;
ssize_t sendmsg(fid_ep* endpoint, const fi_msg* message, uint64_t flags) noexcept;
ssize_t trecv(fid_ep* endpoint, void* buffer, size_t size, void* desc, fi_addr_t source, uint64_t tag, uint64_t ignore,
              void* context) noexcept;
ssize_t trecvv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t source, uint64_t tag,
               uint64_t ignore, void* context) noexcept;
ssize_t trecvmsg(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) noexcept;
ssize_t tsendv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t address, uint64_t tag,
               void* context) noexcept;
ssize_t tsendmsg(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) noexcept;

inline constexpr uint64_t unusual_send_flags = FI_FENCE | FI_TRIGGER | FI_MATCH_COMPLETE;
// A send of at most this size has a path of its own, on which sizes need no checking and copying needs no call.
inline constexpr size_t tiny = 32;

template <class EngineType>
struct Tables {
    // `flags` are complete.
    [[gnu::noinline]] static ssize_t send_any(fid_ep* handle, const void* buffer, size_t size, fi_addr_t address,
                                              uint64_t tag, uint64_t data, uint64_t flags, void* context) noexcept {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const DataPath& path = endpoint.path();
        if (path.outbox && (flags & unusual_send_flags) == 0 && (buffer || size == 0) &&
            ((flags & FI_INJECT) == 0 || size <= limits::inject_size)) [[likely]] {
            auto& engine = static_cast<EngineType&>(*path.engine);
            engine.mutex().lock();
            const bool sent =
                engine.try_send(*path.outbox, {buffer, size, endpoint.destination(address), tag, data, flags, context});
            engine.mutex().unlock();
            if (sent) [[likely]] {
                engine.triggers().run();
                return 0;
            }
        }
        return send_slowly(handle, buffer, size, address, tag, data, flags, context);
    }

    template <bool Inject>
    [[gnu::always_inline]] static ssize_t send(fid_ep* handle, const void* buffer, size_t size, fi_addr_t address,
                                               uint64_t tag, uint64_t data, uint64_t flags, void* context) noexcept {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const DataPath& path = endpoint.path();
        flags |= FI_SEND | (Inject ? FI_INJECT : endpoint.transmit_flags());
        if (path.direct_sends && size <= tiny && buffer && address <= path.address_mask &&
            (flags & unusual_send_flags) == 0) [[likely]] {
            if (path.outbox->sends)
                __builtin_unreachable();
            const SimpleSend send{buffer, size, {address, 0}, tag, data, flags, context};
            if (static_cast<EngineType&>(*path.engine).try_send(*path.outbox, send)) [[likely]]
                return 0;
        }
        if (Inject && path.outbox)
            flags |= endpoint.inject_flags(path.outbox->sends);
        return send_any(handle, buffer, size, address, tag, data, flags, context);
    }

    static constexpr fi_ops_msg untagged{
        .size = sizeof(fi_ops_msg),
        .recv = recv,
        .recvv = recvv,
        .recvmsg = recvmsg,
        .send =
            [](fid_ep* endpoint, const void* buffer, size_t size, void*, fi_addr_t address, void* context) noexcept {
                return send<false>(endpoint, buffer, size, address, 0, 0, FI_MSG, context);
            },
        .sendv = sendv,
        .sendmsg = sendmsg,
        .inject =
            [](fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address) noexcept {
                return send<true>(endpoint, buffer, size, address, 0, 0, FI_MSG, nullptr);
            },
        .senddata =
            [](fid_ep* endpoint, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t address,
               void* context) noexcept {
                return send<false>(endpoint, buffer, size, address, 0, data, FI_MSG | FI_REMOTE_CQ_DATA, context);
            },
        .injectdata =
            [](fid_ep* endpoint, const void* buffer, size_t size, uint64_t data, fi_addr_t address) noexcept {
                return send<true>(endpoint, buffer, size, address, 0, data, FI_MSG | FI_REMOTE_CQ_DATA, nullptr);
            },
    };

    static constexpr fi_ops_tagged tagged{
        .size = sizeof(fi_ops_tagged),
        .recv = trecv,
        .recvv = trecvv,
        .recvmsg = trecvmsg,
        .send =
            [](fid_ep* endpoint, const void* buffer, size_t size, void*, fi_addr_t address, uint64_t tag,
               void* context) noexcept {
                return send<false>(endpoint, buffer, size, address, tag, 0, FI_TAGGED, context);
            },
        .sendv = tsendv,
        .sendmsg = tsendmsg,
        .inject =
            [](fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address, uint64_t tag) noexcept {
                return send<true>(endpoint, buffer, size, address, tag, 0, FI_TAGGED, nullptr);
            },
        .senddata =
            [](fid_ep* endpoint, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t address, uint64_t tag,
               void* context) noexcept {
                return send<false>(endpoint, buffer, size, address, tag, data, FI_TAGGED | FI_REMOTE_CQ_DATA, context);
            },
        .injectdata =
            [](fid_ep* endpoint, const void* buffer, size_t size, uint64_t data, fi_addr_t address,
               uint64_t tag) noexcept {
                return send<true>(endpoint, buffer, size, address, tag, data, FI_TAGGED | FI_REMOTE_CQ_DATA, nullptr);
            },
    };
};

template <class EngineType>
MessageOps for_engine() noexcept {
    return {&Tables<EngineType>::untagged, &Tables<EngineType>::tagged};
}

} // namespace weft::message_ops
