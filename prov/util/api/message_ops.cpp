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

[[gnu::noinline]] ssize_t receive_slowly(fid_ep* handle, void* buffer, size_t size, Filter filter, uint64_t kind,
                                         void* context) noexcept {
    const iovec piece{buffer, size};
    const fi_msg_tagged message{&piece, nullptr, 1, filter.source, filter.tag, filter.ignore, context, 0};
    return receive(handle, &message, kind, {});
}

[[gnu::always_inline]] inline ssize_t receive_one(fid_ep* handle, void* buffer, size_t size, Filter filter,
                                                  uint64_t kind, void* context) noexcept {
    Endpoint& endpoint = object_of<Endpoint>(handle);
    const DataPath& path = endpoint.path();
    const uint64_t flags = endpoint.receive_flags();
    const bool directed = (path.directed & kind) != 0 && filter.directed();
    const fi_addr_t source = directed ? filter.source & path.address_mask : FI_ADDR_UNSPEC;
    if (!path.inbox || (flags & ~FI_COMPLETION) != 0 || (!buffer && size != 0) ||
        (directed && path.table && !path.table->contains(source))) [[unlikely]]
        return receive_slowly(handle, buffer, size, filter, kind, context);
    try {
        const std::scoped_lock lock(*path.mutex);
        path.inbox->mailbox->post(*path.inbox, buffer, size, {filter.tag, filter.ignore, source}, flags | kind,
                                  context);
    } catch (const std::bad_alloc&) {
        return -log_exception(endpoint.provider(), FI_LOG_EP_DATA);
    }
    endpoint.domain().triggers().run();
    return 0;
}

} // namespace

ssize_t send_slowly(fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address, uint64_t tag, uint64_t data,
                    uint64_t flags, void* context) noexcept {
    const iovec piece{const_cast<void*>(buffer), size};
    return transmit(endpoint, [&](const Endpoint& self) {
        return send_request(self, {&piece, nullptr, 1, address, tag, 0, context, data}, 0, flags);
    });
}

ssize_t recv(fid_ep* endpoint, void* buffer, size_t size, void* /*desc*/, fi_addr_t source, void* context) noexcept {
    return receive_one(endpoint, buffer, size, {0, 0, source}, FI_MSG, context);
}

ssize_t trecv(fid_ep* endpoint, void* buffer, size_t size, void* /*desc*/, fi_addr_t source, uint64_t tag,
              uint64_t ignore, void* context) noexcept {
    return receive_one(endpoint, buffer, size, {tag, ignore, source}, FI_TAGGED, context);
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
