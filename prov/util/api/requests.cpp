#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

void append(Buffers& buffers, const void* data, size_t size) {
    require(data || size == 0, FI_EINVAL, "a buffer is null");
    require(buffers.append(data, size), FI_EINVAL, "there are more buffers than iov_limit, or their sizes wrap");
}

void fill(Buffers& buffers, const iovec* pieces, size_t count) {
    for (const iovec& piece : local_pieces(pieces, count))
        append(buffers, piece.iov_base, piece.iov_len);
}

size_t bytes_in(size_t count, size_t element) {
    require(count <= limits::atomic_size / element, FI_EMSGSIZE, "an atomic has more elements than the limit");
    return count * element;
}

void fill(Buffers& buffers, const fi_ioc* pieces, size_t count, size_t element) {
    for (const fi_ioc& piece : local_pieces(pieces, count))
        append(buffers, piece.addr, bytes_in(piece.count, element));
}

void begin(Request& request, const Endpoint& endpoint, wire::Kind kind, uint64_t flags, fi_addr_t address,
           void* context, uint64_t data) {
    endpoint.require_state(endpoint.path().tx, "the endpoint is not enabled, or can't transmit");
    request.kind = kind;
    request.flags = flags;
    request.to = endpoint.destination(address);
    request.context = context;
    request.data = (flags & FI_REMOTE_CQ_DATA) != 0 ? data : 0;
}

void check_size(const Request& request) {
    require(request.size() <= limits::max_msg_size, FI_EMSGSIZE, "the transfer is longer than max_msg_size");
    require((request.flags & FI_INJECT) == 0 || request.size() <= limits::inject_size, FI_EMSGSIZE,
            "an inject is longer than inject_size");
}

template <class Segment>
std::span<const Segment> remote_segments(const Segment* iov, size_t count) {
    require(count <= limits::rma_iov_limit, FI_EINVAL, "there are more remote buffers than rma_iov_limit");
    require(iov || count == 0, FI_EINVAL, "the list of remote buffers is null");
    return {iov, count};
}

} // namespace

uint64_t transmit_call_flags(const Endpoint& endpoint, uint64_t flags) {
    require((flags & ~(transmit_call_mask | harmless_flags)) == 0, FI_EBADFLAGS,
            "unknown flags for a transmit operation");
    return (flags & transmit_call_mask) | endpoint.path().always_reported;
}

uint64_t receive_call_flags(uint64_t flags, uint64_t kind) {
    const uint64_t known = receive_op_flags | (kind == FI_TAGGED ? FI_PEEK | FI_CLAIM | FI_DISCARD : 0);
    require((flags & ~(known | harmless_flags | transmit_op_flags | FI_REMOTE_CQ_DATA)) == 0, FI_EBADFLAGS,
            "unknown flags for a receive");
    const bool probing = (flags & (FI_PEEK | FI_CLAIM)) != 0;
    require(probing || (flags & FI_DISCARD) == 0, FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
    return flags & known & ~(probing ? FI_MULTI_RECV : 0);
}

Request send_request(const Endpoint& endpoint, const fi_msg_tagged& message, uint64_t kind, uint64_t flags) {
    Request request;
    begin(request, endpoint, wire::Kind::message, flags | kind | FI_SEND, message.addr, message.context, message.data);
    request.tag = message.tag;
    fill(request.local, message.msg_iov, message.iov_count);
    endpoint.domain().resolve(request.local, message.desc);
    check_size(request);
    return request;
}

ReceiveRequest receive_request(const Endpoint& endpoint, const fi_msg_tagged& message, uint64_t kind, uint64_t flags) {
    const DataPath& path = endpoint.path();
    endpoint.require_state(path.rx, "the endpoint is not enabled, or can't receive");
    ReceiveRequest request;
    request.filter = {message.tag, message.ignore, FI_ADDR_UNSPEC};
    request.flags = flags | kind;
    request.context = message.context;
    request.min_space = endpoint.min_multi_receive();
    const bool claiming = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
    if ((path.directed & kind) != 0 && message.addr != FI_ADDR_UNSPEC && !claiming) {
        request.filter.source = message.addr & path.address_mask;
        require(!path.table || path.table->contains(request.filter.source), FI_EINVAL,
                "the source is not in the address vector");
    }
    require((flags & FI_CLAIM) == 0 || message.context, FI_EINVAL, "FI_CLAIM needs a context");
    const bool empty =
        path.null_buffer_is_empty && message.iov_count == 1 && message.msg_iov && !message.msg_iov->iov_base;
    if ((flags & (FI_PEEK | FI_DISCARD)) == 0 && !empty)
        fill(request.buffers, message.msg_iov, message.iov_count);
    endpoint.domain().resolve(request.buffers, message.desc);
    return request;
}

Request rma_request(const Endpoint& endpoint, const fi_msg_rma& message, uint64_t direction, uint64_t flags) {
    const bool reading = direction == FI_READ;
    Request request;
    begin(request, endpoint, reading ? wire::Kind::read : wire::Kind::write,
          (flags & ~(reading ? FI_INJECT | FI_REMOTE_CQ_DATA : 0)) | FI_RMA | direction, message.addr, message.context,
          message.data);
    fill(request.local, message.msg_iov, message.iov_count);
    endpoint.domain().resolve(request.local, message.desc);
    check_size(request);
    for (const fi_rma_iov& segment : remote_segments(message.rma_iov, message.rma_iov_count))
        static_cast<void>(request.remote.append(segment));
    require(request.remote.hold(request.size()), FI_EINVAL, "the remote buffers are shorter than the local ones");
    return request;
}

Request atomic_request(const Endpoint& endpoint, const fi_msg_atomic& message, atomic::Kind family,
                       const AtomicArrays& arrays, uint64_t flags) {
    const bool fetches = family != atomic::Kind::write;
    Request request;
    begin(request, endpoint, wire::Kind::atomic, flags | FI_ATOMIC | (fetches ? FI_READ : FI_WRITE), message.addr,
          message.context, message.data);
    require(atomic::valid(family, message.datatype, message.op), FI_EOPNOTSUPP,
            "this call doesn't support that operation on that type");
    request.code = {family, message.datatype, message.op};
    const size_t element = atomic::datatype_size(message.datatype);
    if (message.op != FI_ATOMIC_READ)
        fill(request.operands, message.msg_iov, message.iov_count, element);
    fill(request.compare, arrays.compare, arrays.compare_count, element);
    fill(request.local, arrays.results, arrays.result_count, element);
    if (Domain& domain = endpoint.domain(); domain.gpu()) [[unlikely]] {
        domain.resolve(request.operands, message.desc);
        domain.resolve(request.compare, arrays.compare_desc);
        domain.resolve(request.local, arrays.result_desc);
    }
    const size_t size = message.op == FI_ATOMIC_READ ? request.local.size() : request.operands.size();
    require(size <= limits::atomic_size, FI_EMSGSIZE, "an atomic has more elements than the limit");
    require((!fetches || request.local.size() >= size) &&
                (family != atomic::Kind::compare || request.compare.size() >= size),
            FI_EINVAL, "an atomic has fewer results or compare values than operands");
    if (request.local.size() > size)
        request.local = request.local.slice(0, size);
    if (request.compare.size() > size)
        request.compare = request.compare.slice(0, size);
    for (const fi_rma_ioc& segment : remote_segments(message.rma_iov, message.rma_iov_count)) {
        require(segment.count <= SIZE_MAX / element, FI_EINVAL, "a remote buffer's length wraps");
        static_cast<void>(request.remote.append({segment.addr, segment.count * element, segment.key}));
    }
    require(request.remote.hold(size), FI_EINVAL, "the remote buffers are shorter than the local ones");
    return request;
}

} // namespace weft
