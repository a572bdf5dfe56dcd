// The tables of fi_msg and fi_tagged. A provider instantiates them for its engine, which compiles the path of a small
// send into each call. All else goes through the functions of message_ops.cpp.
#pragma once

#include "prov/util/api/requests.hpp"
#include "prov/util/engine/engine_over.hpp"

namespace weft::message_ops {

// `flags` are complete, with FI_MSG or FI_TAGGED among them.
ssize_t send_slowly(fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address, uint64_t tag, uint64_t data,
                    uint64_t flags, void* context, void* desc) noexcept;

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

constexpr bool injects(uint64_t flags) noexcept {
    return (flags & FI_INJECT) != 0;
}

template <class EngineType>
struct Tables {
    // `flags` are complete.
    [[gnu::noinline]] static ssize_t send_any(fid_ep* handle, const void* buffer, size_t size, fi_addr_t address,
                                              uint64_t tag, uint64_t data, uint64_t flags, void* context,
                                              void* desc) noexcept {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const DataPath& path = endpoint.path();
        if (path.tx && path.is_host(desc) && (flags & unusual_send_flags) == 0 && (buffer || size == 0) &&
            ((flags & FI_INJECT) == 0 || size <= limits::inject_size)) [[likely]] {
            auto& engine = static_cast<EngineType&>(*path.engine);
            engine.mutex().lock();
            const bool sent =
                engine.try_send(*path.tx, {buffer, size, endpoint.destination(address), tag, data, flags, context});
            engine.mutex().unlock();
            if (sent) [[likely]] {
                engine.triggers().run();
                return 0;
            }
        }
        return send_slowly(handle, buffer, size, address, tag, data, flags, context, desc);
    }

    // A call's arguments, whichever of them it has. `Flags` are FI_MSG or FI_TAGGED, FI_INJECT and FI_REMOTE_CQ_DATA.
    struct Call {
        fi_addr_t address;
        uint64_t tag = 0;
        uint64_t data = 0;
        void* context = nullptr;
        void* desc = nullptr;
    };

    // The general case has the call's own signature, so that the tiny one need save nothing to fall back on it.
    template <uint64_t Flags, auto ToCall, class... Arguments>
    [[gnu::noinline]] static ssize_t general(fid_ep* handle, const void* buffer, size_t size,
                                             Arguments... arguments) noexcept {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const TxContext* tx = endpoint.path().tx;
        const Call call = ToCall(arguments...);
        const uint64_t flags =
            injects(Flags) ? endpoint.inject_flags(tx ? tx->sends : nullptr) : endpoint.transmit_flags();
        return send_any(handle, buffer, size, call.address, call.tag, call.data, Flags | FI_SEND | flags, call.context,
                        call.desc);
    }

    template <uint64_t Flags, auto ToCall, class... Arguments>
    static ssize_t entry(fid_ep* handle, const void* buffer, size_t size, Arguments... arguments) noexcept {
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const DataPath& path = endpoint.path();
        const Call call = ToCall(arguments...);
        const uint64_t flags = Flags | FI_SEND | (injects(Flags) ? 0 : endpoint.transmit_flags());
        if (reinterpret_cast<uintptr_t>(call.desc) >= path.direct_send_limit || size > tiny_size || !buffer ||
            call.address > path.address_mask || (flags & unusual_send_flags) != 0 ||
            !static_cast<EngineType&>(*path.engine)
                 .try_tiny({buffer, size, {call.address, 0}, call.tag, call.data, flags})) [[unlikely]]
            return general<Flags, ToCall>(handle, buffer, size, arguments...);
        if ((flags & FI_COMPLETION) != 0)
            path.tx->report(flags, call.context, size, nullptr);
        return 0;
    }

    template <uint64_t Kind, auto Slowly, class Message>
    static ssize_t send_message(fid_ep* handle, const Message* message, uint64_t flags) noexcept {
        if (!is_simple(message, flags))
            return Slowly(handle, message, flags);
        uint64_t tag = 0;
        if constexpr (Kind == FI_TAGGED)
            tag = message->tag;
        const Endpoint& endpoint = object_of<Endpoint>(handle);
        const size_t size = message->msg_iov->iov_len;
        if (endpoint.domain().resolves_descriptors(size) || !is_in_host_memory(endpoint, *message)) [[unlikely]]
            return Slowly(handle, message, flags);
        flags = (flags & transmit_call_mask) | endpoint.path().always_reported | Kind | FI_SEND;
        return send_any(handle, message->msg_iov->iov_base, size, message->addr, tag,
                        (flags & FI_REMOTE_CQ_DATA) != 0 ? message->data : 0, flags, message->context, nullptr);
    }

    static Call of_send(void* desc, fi_addr_t to, void* context) noexcept { return {to, 0, 0, context, desc}; }
    static Call of_inject(fi_addr_t to) noexcept { return {to}; }
    static Call of_senddata(void* desc, uint64_t data, fi_addr_t to, void* context) noexcept {
        return {to, 0, data, context, desc};
    }
    static Call of_injectdata(uint64_t data, fi_addr_t to) noexcept { return {to, 0, data}; }
    static Call of_tsend(void* desc, fi_addr_t to, uint64_t tag, void* context) noexcept {
        return {to, tag, 0, context, desc};
    }
    static Call of_tinject(fi_addr_t to, uint64_t tag) noexcept { return {to, tag}; }
    static Call of_tsenddata(void* desc, uint64_t data, fi_addr_t to, uint64_t tag, void* context) noexcept {
        return {to, tag, data, context, desc};
    }
    static Call of_tinjectdata(uint64_t data, fi_addr_t to, uint64_t tag) noexcept { return {to, tag, data}; }

    static constexpr fi_ops_msg untagged{
        .size = sizeof(fi_ops_msg),
        .recv = recv,
        .recvv = recvv,
        .recvmsg = recvmsg,
        .send = entry<FI_MSG, of_send>,
        .sendv = sendv,
        .sendmsg = send_message<FI_MSG, sendmsg>,
        .inject = entry<FI_MSG | FI_INJECT, of_inject>,
        .senddata = entry<FI_MSG | FI_REMOTE_CQ_DATA, of_senddata>,
        .injectdata = entry<FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA, of_injectdata>,
    };

    static constexpr fi_ops_tagged tagged{
        .size = sizeof(fi_ops_tagged),
        .recv = trecv,
        .recvv = trecvv,
        .recvmsg = trecvmsg,
        .send = entry<FI_TAGGED, of_tsend>,
        .sendv = tsendv,
        .sendmsg = send_message<FI_TAGGED, tsendmsg>,
        .inject = entry<FI_TAGGED | FI_INJECT, of_tinject>,
        .senddata = entry<FI_TAGGED | FI_REMOTE_CQ_DATA, of_tsenddata>,
        .injectdata = entry<FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, of_tinjectdata>,
    };
};

template <class EngineType>
MessageOps for_engine() noexcept {
    return {&Tables<EngineType>::untagged, &Tables<EngineType>::tagged};
}

} // namespace weft::message_ops
