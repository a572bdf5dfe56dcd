#include "prov/util/api/message_ops.hpp"

#include "prov/util/api/requests.hpp"

namespace weft::message_ops {
namespace {

// `flags` are the call's own, or nothing for a call that takes none.
ssize_t receive(fid_ep* handle, const fi_msg_tagged* message, uint64_t kind, std::optional<uint64_t> flags) noexcept {
    Endpoint& endpoint = object_of<Endpoint>(handle);
    return guarded(endpoint.provider(), FI_LOG_EP_DATA, [&] {
        const uint64_t all = flags ? receive_call_flags(*flags, kind) : endpoint.receive_flags();
        return endpoint.receive(receive_request(endpoint, required(message, "no message"), kind, all));
    });
}

ssize_t send(fid_ep* handle, const fi_msg_tagged* message, uint64_t kind, std::optional<uint64_t> flags) noexcept {
    return transmit(handle, [&](const Endpoint& endpoint) {
        const uint64_t all = flags ? transmit_call_flags(endpoint, *flags) : endpoint.transmit_flags();
        return send_request(endpoint, required(message, "no message"), kind, all);
    });
}

// Returns false, having done nothing, if the receive needs more care. Needs the lock.
[[gnu::always_inline]] inline bool try_post(const Endpoint& endpoint, void* buffer, size_t size, Filter filter,
                                            uint64_t kind, void* context, bool plain) noexcept {
    const DataPath& path = endpoint.path();
    const uint64_t flags = endpoint.receive_flags();
    if ((flags & ~FI_COMPLETION) != 0 || (!buffer && size != 0))
        return false;
    if ((path.directed & kind) == 0) {
        filter.source = FI_ADDR_UNSPEC;
    } else if (filter.directed()) {
        filter.source &= path.address_mask;
        if (!path.table || !path.table->surely_contains(filter.source))
            return false;
    }
    return path.rx->match_queues->try_post(*path.rx, buffer, size, filter, flags | kind, context, plain);
}

template <uint64_t Kind>
[[gnu::noinline]] ssize_t receive_any(fid_ep* handle, void* buffer, size_t size, void* desc, fi_addr_t source,
                                      uint64_t tag, uint64_t ignore, void* context) noexcept {
    Endpoint& endpoint = object_of<Endpoint>(handle);
    if (const DataPath& path = endpoint.path();
        path.rx && path.is_host(desc) && !(desc && endpoint.domain().resolves_descriptors(size))) {
        path.mutex->lock();
        const bool posted = !path.rx->ended && try_post(endpoint, buffer, size, {tag, ignore, source}, Kind, context,
                                                        path.rx->reports_plainly(endpoint.receive_flags()));
        path.mutex->unlock();
        if (posted) {
            endpoint.domain().triggers().run();
            return 0;
        }
    }
    const iovec piece{buffer, size};
    const fi_msg_tagged message{&piece, &desc, 1, source, tag, ignore, context, 0};
    return receive(handle, &message, Kind, {});
}

template <uint64_t Kind>
[[gnu::always_inline]] inline ssize_t receive_one(fid_ep* handle, void* buffer, size_t size, void* desc,
                                                  fi_addr_t source, uint64_t tag, uint64_t ignore,
                                                  void* context) noexcept {
    const Endpoint& endpoint = object_of<Endpoint>(handle);
    const DataPath& path = endpoint.path();
    if (size < path.direct_receive_limit && path.is_host(desc) &&
        (path.needed_receive_flags & ~endpoint.receive_flags()) == 0 &&
        try_post(endpoint, buffer, size, {tag, ignore, source}, Kind, context, true)) [[likely]]
        return 0;
    return receive_any<Kind>(handle, buffer, size, desc, source, tag, ignore, context);
}

} // namespace

ssize_t send_slowly(fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address, uint64_t tag, uint64_t data,
                    uint64_t flags, void* context, void* desc) noexcept {
    const iovec piece{const_cast<void*>(buffer), size};
    return transmit(endpoint, [&](const Endpoint& self) {
        return send_request(self, {&piece, &desc, 1, address, tag, 0, context, data}, 0, flags);
    });
}

ssize_t recv(fid_ep* endpoint, void* buffer, size_t size, void* desc, fi_addr_t source, void* context) noexcept {
    return receive_one<FI_MSG>(endpoint, buffer, size, desc, source, 0, 0, context);
}

ssize_t trecv(fid_ep* endpoint, void* buffer, size_t size, void* desc, fi_addr_t source, uint64_t tag, uint64_t ignore,
              void* context) noexcept {
    return receive_one<FI_TAGGED>(endpoint, buffer, size, desc, source, tag, ignore, context);
}

ssize_t recvv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t source,
              void* context) noexcept {
    const fi_msg_tagged message{pieces, desc, count, source, 0, 0, context, 0};
    return receive(endpoint, &message, FI_MSG, {});
}

ssize_t trecvv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t source, uint64_t tag,
               uint64_t ignore, void* context) noexcept {
    const fi_msg_tagged message{pieces, desc, count, source, tag, ignore, context, 0};
    return receive(endpoint, &message, FI_TAGGED, {});
}

ssize_t recvmsg(fid_ep* endpoint, const fi_msg* message, uint64_t flags) noexcept {
    const fi_msg_tagged tagged = message ? as_tagged(*message) : fi_msg_tagged();
    return receive(endpoint, message ? &tagged : nullptr, FI_MSG, flags);
}

ssize_t trecvmsg(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) noexcept {
    return receive(endpoint, message, FI_TAGGED, flags);
}

ssize_t sendv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t address,
              void* context) noexcept {
    const fi_msg_tagged message{pieces, desc, count, address, 0, 0, context, 0};
    return send(endpoint, &message, FI_MSG, {});
}

ssize_t tsendv(fid_ep* endpoint, const iovec* pieces, void** desc, size_t count, fi_addr_t address, uint64_t tag,
               void* context) noexcept {
    const fi_msg_tagged message{pieces, desc, count, address, tag, 0, context, 0};
    return send(endpoint, &message, FI_TAGGED, {});
}

ssize_t sendmsg(fid_ep* endpoint, const fi_msg* message, uint64_t flags) noexcept {
    const fi_msg_tagged tagged = message ? as_tagged(*message) : fi_msg_tagged();
    return send(endpoint, message ? &tagged : nullptr, FI_MSG, flags);
}

ssize_t tsendmsg(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) noexcept {
    return send(endpoint, message, FI_TAGGED, flags);
}

} // namespace weft::message_ops
