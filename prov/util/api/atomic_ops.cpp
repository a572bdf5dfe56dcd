// The table of fi_atomic.
#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

using atomic::Kind;

// What the calls that take no message structure have in common.
struct Call {
    fi_addr_t address;
    uint64_t remote;
    uint64_t key;
    fi_datatype datatype;
    fi_op op;
    void* context;
    bool inject = false;
};

// One buffer of a call that takes no lists.
struct Operand {
    const void* data = nullptr;
    void* desc = nullptr;
};

// Returns false, having done nothing, if the atomic needs a Request, as one that is invalid does.
[[gnu::always_inline]] inline bool try_atomic(const Endpoint& endpoint, Kind family, Operand operands, size_t count,
                                              Operand compare, Operand results, const Call& call,
                                              uint64_t flags) noexcept {
    const DataPath& path = endpoint.path();
    const bool fetches = family != Kind::write;
    const bool modifies = call.op != FI_ATOMIC_READ;
    if (!path.tx || !path.engine || (flags & (FI_FENCE | FI_TRIGGER | FI_REMOTE_CQ_DATA)) != 0 ||
        !atomic::valid(family, call.datatype, call.op) || count > limits::atomic_size || !path.is_host(operands.desc) ||
        !path.is_host(compare.desc) || !path.is_host(results.desc) || (modifies && !operands.data) ||
        (family == Kind::compare && !compare.data) || (fetches && !results.data))
        return false;
    const size_t size = count * atomic::datatype_size(call.datatype);
    if (size > limits::atomic_size)
        return false;
    const std::scoped_lock lock(path.engine->mutex());
    return path.engine->try_atomic(*path.tx, {.code = {family, call.datatype, call.op},
                                              .size = size,
                                              .operands = modifies ? operands.data : nullptr,
                                              .compare = compare.data,
                                              .results = const_cast<void*>(results.data),
                                              .to = endpoint.destination(call.address),
                                              .remote = {call.remote, size, call.key},
                                              .flags = flags | FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
                                              .context = call.context});
}

size_t elements_in(const fi_ioc* pieces, size_t count) noexcept {
    size_t total = 0;
    for (size_t i = 0; pieces && i < std::min(count, limits::iov_limit); ++i)
        total += pieces[i].count;
    return total;
}

ssize_t with_vectors(fid_ep* handle, Kind family, const fi_ioc* operands, void** desc, size_t count,
                     const AtomicArrays& arrays, const Call& call) noexcept {
    return transmit(handle, [&](const Endpoint& endpoint) {
        const size_t elements =
            call.op == FI_ATOMIC_READ ? elements_in(arrays.results, arrays.result_count) : elements_in(operands, count);
        const fi_rma_ioc segment{call.remote, elements, call.key};
        return atomic_request(
            endpoint, {operands, desc, count, call.address, &segment, 1, call.datatype, call.op, call.context, 0},
            family, arrays, call.inject ? endpoint.inject_flags(nullptr) : endpoint.transmit_flags());
    });
}

ssize_t with_buffers(fid_ep* handle, Kind family, Operand operands, size_t count, Operand compare, Operand results,
                     const Call& call) noexcept {
    const Endpoint& endpoint = object_of<Endpoint>(handle);
    if (try_atomic(endpoint, family, operands, count, compare, results, call,
                   call.inject ? endpoint.inject_flags(nullptr) : endpoint.transmit_flags()))
        return 0;
    const fi_ioc pieces[] = {{const_cast<void*>(operands.data), count},
                             {const_cast<void*>(compare.data), count},
                             {const_cast<void*>(results.data), count}};
    return with_vectors(handle, family, &pieces[0], &operands.desc, 1,
                        {&pieces[1], family == Kind::compare ? 1U : 0U, &compare.desc, &pieces[2],
                         family != Kind::write ? 1U : 0U, &results.desc},
                        call);
}

// The same for a message, if each of its lists has one piece of the same length.
bool try_message(const Endpoint& endpoint, Kind family, const fi_msg_atomic* message, const AtomicArrays& arrays,
                 uint64_t flags) noexcept {
    if (!is_simple(message, flags) || (flags & FI_TAGGED) != 0 || message->rma_iov_count != 1 || !message->rma_iov ||
        endpoint.domain().gpu())
        return false;
    const size_t count = message->msg_iov->count;
    const auto fits = [&](const fi_ioc* pieces, size_t length) {
        return length == 1 && pieces && pieces->count == count;
    };
    const bool compares = family == Kind::compare;
    const bool fetches = family != Kind::write;
    if (message->rma_iov->count != count || (compares && !fits(arrays.compare, arrays.compare_count)) ||
        (fetches && !fits(arrays.results, arrays.result_count)))
        return false;
    const fi_rma_ioc& remote = *message->rma_iov;
    return try_atomic(endpoint, family, {message->msg_iov->addr}, count, {compares ? arrays.compare->addr : nullptr},
                      {fetches ? arrays.results->addr : nullptr},
                      {message->addr, remote.addr, remote.key, message->datatype, message->op, message->context},
                      (flags & transmit_call_mask) | endpoint.path().always_reported);
}

ssize_t with_message(fid_ep* handle, Kind family, const fi_msg_atomic* message, const AtomicArrays& arrays,
                     uint64_t flags) noexcept {
    if (try_message(object_of<Endpoint>(handle), family, message, arrays, flags))
        return 0;
    return transmit(handle, [&](const Endpoint& endpoint) {
        require((flags & FI_TAGGED) == 0, FI_EBADFLAGS, "atomics on tagged buffers are not supported");
        return atomic_request(endpoint, required(message, "no message"), family, arrays,
                              transmit_call_flags(endpoint, flags));
    });
}

template <uint64_t Family>
int is_valid(fid_ep* handle, fi_datatype datatype, fi_op op, size_t* count) noexcept {
    fi_atomic_attr attr{};
    const int result = fi_query_atomic(&object_of<Endpoint>(handle).domain(), datatype, op, &attr, Family);
    if (result == 0 && count)
        *count = attr.count;
    return result;
}

ssize_t write(fid_ep* handle, const void* operands, size_t count, void* desc, fi_addr_t address, uint64_t remote,
              uint64_t key, fi_datatype datatype, fi_op op, void* context) noexcept {
    return with_buffers(handle, Kind::write, {operands, desc}, count, {}, {},
                        {address, remote, key, datatype, op, context});
}

ssize_t writev(fid_ep* handle, const fi_ioc* operands, void** desc, size_t count, fi_addr_t address, uint64_t remote,
               uint64_t key, fi_datatype datatype, fi_op op, void* context) noexcept {
    return with_vectors(handle, Kind::write, operands, desc, count, {}, {address, remote, key, datatype, op, context});
}

ssize_t writemsg(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) noexcept {
    return with_message(handle, Kind::write, message, {}, flags);
}

ssize_t inject(fid_ep* handle, const void* operands, size_t count, fi_addr_t address, uint64_t remote, uint64_t key,
               fi_datatype datatype, fi_op op) noexcept {
    return with_buffers(handle, Kind::write, {operands}, count, {}, {},
                        {address, remote, key, datatype, op, nullptr, true});
}

ssize_t fetch(fid_ep* handle, const void* operands, size_t count, void* desc, void* results, void* result_desc,
              fi_addr_t address, uint64_t remote, uint64_t key, fi_datatype datatype, fi_op op,
              void* context) noexcept {
    return with_buffers(handle, Kind::fetch, {operands, desc}, count, {}, {results, result_desc},
                        {address, remote, key, datatype, op, context});
}

ssize_t fetchv(fid_ep* handle, const fi_ioc* operands, void** desc, size_t count, fi_ioc* results, void** result_desc,
               size_t result_count, fi_addr_t address, uint64_t remote, uint64_t key, fi_datatype datatype, fi_op op,
               void* context) noexcept {
    return with_vectors(handle, Kind::fetch, operands, desc, count,
                        {nullptr, 0, nullptr, results, result_count, result_desc},
                        {address, remote, key, datatype, op, context});
}

ssize_t fetchmsg(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results, void** result_desc, size_t result_count,
                 uint64_t flags) noexcept {
    return with_message(handle, Kind::fetch, message, {nullptr, 0, nullptr, results, result_count, result_desc}, flags);
}

ssize_t compare(fid_ep* handle, const void* operands, size_t count, void* desc, const void* values, void* compare_desc,
                void* results, void* result_desc, fi_addr_t address, uint64_t remote, uint64_t key,
                fi_datatype datatype, fi_op op, void* context) noexcept {
    return with_buffers(handle, Kind::compare, {operands, desc}, count, {values, compare_desc}, {results, result_desc},
                        {address, remote, key, datatype, op, context});
}

ssize_t comparev(fid_ep* handle, const fi_ioc* operands, void** desc, size_t count, const fi_ioc* values,
                 void** compare_desc, size_t value_count, fi_ioc* results, void** result_desc, size_t result_count,
                 fi_addr_t address, uint64_t remote, uint64_t key, fi_datatype datatype, fi_op op,
                 void* context) noexcept {
    return with_vectors(handle, Kind::compare, operands, desc, count,
                        {values, value_count, compare_desc, results, result_count, result_desc},
                        {address, remote, key, datatype, op, context});
}

ssize_t comparemsg(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* values, void** compare_desc,
                   size_t value_count, fi_ioc* results, void** result_desc, size_t result_count,
                   uint64_t flags) noexcept {
    return with_message(handle, Kind::compare, message,
                        {values, value_count, compare_desc, results, result_count, result_desc}, flags);
}

} // namespace

constexpr fi_ops_atomic atomic_ops{
    .size = sizeof(fi_ops_atomic),
    .write = write,
    .writev = writev,
    .writemsg = writemsg,
    .inject = inject,
    .readwrite = fetch,
    .readwritev = fetchv,
    .readwritemsg = fetchmsg,
    .compwrite = compare,
    .compwritev = comparev,
    .compwritemsg = comparemsg,
    .writevalid = is_valid<0>,
    .readwritevalid = is_valid<FI_FETCH_ATOMIC>,
    .compwritevalid = is_valid<FI_COMPARE_ATOMIC>,
};

} // namespace weft
