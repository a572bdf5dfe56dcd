// The calls of fi_collective(3). A `count` is the number of elements in one member's slice.
#include "prov/util/api/membership.hpp"
#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

using collective::Call;
using collective::Shape;

constexpr size_t max_members = size_t{1} << 31;

// Bytes in one element: 0 for a barrier, and nothing if the combination is unsupported.
std::optional<size_t> element_size(fi_collective_op kind, fi_datatype datatype, fi_op op) noexcept {
    if (kind == FI_BARRIER)
        return 0;
    const bool reduction = op <= FI_BXOR && atomic::valid(atomic::Kind::write, datatype, op);
    if (static_cast<unsigned>(kind) > FI_GATHER || atomic::datatype_size(datatype) == 0 ||
        (collective::reduces(kind) && !reduction))
        return {};
    return atomic::datatype_size(datatype);
}

Shape shape_of(fi_collective_op kind, const collective::Group& group, fi_addr_t root) {
    Shape shape{kind, group.members.size(), group.me, 0, 0};
    if (collective::has_root(kind))
        shape.root = static_cast<size_t>(std::ranges::find(group.members, root) - group.members.begin());
    require(shape.root != shape.members, FI_EINVAL, "the root is not a member of the group");
    return shape;
}

void set_slice(Shape& shape, size_t count, size_t element) {
    require(element == 0 || count <= limits::max_msg_size / element / shape.members, FI_EMSGSIZE,
            "the members' slices together are longer than max_msg_size");
    shape.slice = count * element;
}

void assign(Buffers& buffers, const void* data, size_t size) {
    require(data || size == 0, FI_EINVAL, "a buffer is null");
    buffers.assign(data, size);
}

Buffers buffers_of(const fi_ioc* pieces, size_t count, size_t element) {
    Buffers buffers;
    for (const fi_ioc& piece : local_pieces(pieces, count)) {
        require(piece.count <= limits::max_msg_size, FI_EMSGSIZE, "a buffer is longer than max_msg_size");
        require(piece.addr || piece.count == 0, FI_EINVAL, "a buffer is null");
        static_cast<void>(buffers.append(piece.addr, piece.count * element));
    }
    return buffers;
}

void resolve(fid_ep* handle, Call& call, void* const* input_desc, void* const* output_desc) {
    Domain& domain = object_of<Endpoint>(handle).domain();
    domain.resolve(call.input, input_desc);
    domain.resolve(call.output, output_desc);
}

// `fill` gives the call its slice and its buffers. `flags` are nothing for a call that takes none.
template <class Fill>
ssize_t start(fid_ep* handle, const fi_msg_collective& message, std::optional<uint64_t> flags, Fill fill) noexcept {
    Endpoint& endpoint = object_of<Endpoint>(handle);
    const ssize_t result = guarded(endpoint.provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
        endpoint.require_state(endpoint.path().tx, "the endpoint is not enabled, or can't transmit");
        const uint64_t all = flags ? transmit_call_flags(endpoint, *flags & ~FI_COLLECTIVE) : endpoint.transmit_flags();
        require((all & (FI_TRIGGER | FI_FENCE | FI_REMOTE_CQ_DATA)) == 0, FI_EBADFLAGS,
                "a collective takes no trigger, fence or remote data");
        const std::optional<size_t> element = element_size(message.coll, message.datatype, message.op);
        require(element.has_value(), FI_EOPNOTSUPP, "this collective doesn't support that operation on that type");

        const Engine::Entry entry(*endpoint.path().engine);
        collective::Collectives& collectives =
            required(endpoint.original().collectives(), "the endpoint has joined no group");
        const auto& group = collectives.group(message.coll_addr);
        Call call{shape_of(message.coll, *group, message.root_addr), message.datatype, message.op};
        call.flags = all | FI_COLLECTIVE;
        call.context = message.context;
        fill(call, *element);
        collectives.start(group, call, *endpoint.path().tx);
        return 0;
    });
    endpoint.domain().triggers().run();
    return result;
}

template <fi_collective_op Kind>
ssize_t rooted_reduction(fid_ep* endpoint, const void* input, size_t count, void* desc, void* output, void* output_desc,
                         fi_addr_t group, fi_addr_t root, fi_datatype datatype, fi_op op, uint64_t flags,
                         void* context) noexcept {
    const fi_msg_collective message{nullptr, nullptr, 0, group, root, Kind, datatype, op, context};
    return start(endpoint, message, flags, [&](Call& call, size_t element) {
        set_slice(call.shape, count, element);
        assign(call.input, input, call.shape.input_size());
        assign(call.output, output, call.shape.output_size());
        resolve(endpoint, call, &desc, &output_desc);
    });
}

template <fi_collective_op Kind>
ssize_t reduction(fid_ep* endpoint, const void* input, size_t count, void* desc, void* output, void* output_desc,
                  fi_addr_t group, fi_datatype datatype, fi_op op, uint64_t flags, void* context) noexcept {
    return rooted_reduction<Kind>(endpoint, input, count, desc, output, output_desc, group, FI_ADDR_NOTAVAIL, datatype,
                                  op, flags, context);
}

template <fi_collective_op Kind>
ssize_t rooted(fid_ep* endpoint, const void* input, size_t count, void* desc, void* output, void* output_desc,
               fi_addr_t group, fi_addr_t root, fi_datatype datatype, uint64_t flags, void* context) noexcept {
    return rooted_reduction<Kind>(endpoint, input, count, desc, output, output_desc, group, root, datatype, FI_NOOP,
                                  flags, context);
}

template <fi_collective_op Kind>
ssize_t rootless(fid_ep* endpoint, const void* input, size_t count, void* desc, void* output, void* output_desc,
                 fi_addr_t group, fi_datatype datatype, uint64_t flags, void* context) noexcept {
    return rooted<Kind>(endpoint, input, count, desc, output, output_desc, group, FI_ADDR_NOTAVAIL, datatype, flags,
                        context);
}

ssize_t barrier(fid_ep* endpoint, fi_addr_t group, std::optional<uint64_t> flags, void* context) noexcept {
    const fi_msg_collective message{.coll_addr = group, .coll = FI_BARRIER, .context = context};
    return start(endpoint, message, flags, [](Call&, size_t) {});
}

// The lists give whole buffers, so the slice follows from their sizes.
ssize_t from_message(fid_ep* endpoint, const fi_msg_collective* message, fi_ioc* results, void** result_desc,
                     size_t result_count, uint64_t flags) noexcept {
    if (!message)
        return -FI_EINVAL;
    return start(endpoint, *message, flags, [&](Call& call, size_t element) {
        if (element == 0)
            return;
        Shape& shape = call.shape;
        shape.slice = 1;
        const size_t slices_in = shape.input_size();
        const bool broadcast = shape.kind == FI_BROADCAST;
        if (slices_in != 0 || broadcast)
            call.input = buffers_of(message->msg_iov, message->iov_count, element);
        if (shape.output_size() != 0)
            call.output = broadcast ? call.input : buffers_of(results, result_count, element);
        set_slice(shape, (slices_in != 0 ? call.input.size() / slices_in : call.output.size()) / element, element);
        if (slices_in == 0)
            call.input = {};
        // Before the output is cut, which drops its empty pieces and so would part them from their descriptors.
        resolve(endpoint, call, message->desc, broadcast ? message->desc : result_desc);
        require(call.input.size() == shape.input_size() && call.output.size() >= shape.output_size(), FI_EINVAL,
                "the buffers don't hold one slice for each member");
        call.output = call.output.slice(0, shape.output_size());
    });
}

} // namespace

constexpr fi_ops_collective collective_ops{
    .size = sizeof(fi_ops_collective),
    .barrier = [](fid_ep* endpoint, fi_addr_t group,
                  void* context) noexcept { return barrier(endpoint, group, {}, context); },
    .broadcast =
        [](fid_ep* endpoint, void* buffer, size_t count, void* desc, fi_addr_t group, fi_addr_t root,
           fi_datatype datatype, uint64_t flags, void* context) noexcept {
            return rooted<FI_BROADCAST>(endpoint, buffer, count, desc, buffer, desc, group, root, datatype, flags,
                                        context);
        },
    .alltoall = rootless<FI_ALLTOALL>,
    .allreduce = reduction<FI_ALLREDUCE>,
    .allgather = rootless<FI_ALLGATHER>,
    .reduce_scatter = reduction<FI_REDUCE_SCATTER>,
    .reduce = rooted_reduction<FI_REDUCE>,
    .scatter = rooted<FI_SCATTER>,
    .gather = rooted<FI_GATHER>,
    .msg = from_message,
    .barrier2 = [](fid_ep* endpoint, fi_addr_t group, uint64_t flags,
                   void* context) noexcept { return barrier(endpoint, group, flags, context); },
};

int query_collective(fid_domain* domain, fi_collective_op kind, fi_collective_attr* attr, uint64_t flags) noexcept {
    return call_on(object_of<Domain>(domain), [&](Domain&) {
        require(attr && attr->mode == 0, FI_EINVAL, "the attributes are missing, or their mode is not 0");
        require(flags == 0 || flags == FI_SCATTER, FI_EBADFLAGS, "fi_query_collective takes only FI_SCATTER");
        const std::optional<size_t> element =
            element_size(flags != 0 ? FI_REDUCE_SCATTER : kind, attr->datatype, attr->op);
        if (!element)
            return -FI_EOPNOTSUPP;
        attr->datatype_attr = {*element != 0 ? limits::max_msg_size / *element : 0, *element};
        attr->max_members = max_members;
        return 0;
    });
}

} // namespace weft
