#include "prov/util/api/cq.hpp"

#include "prov/util/api/sets.hpp"

namespace weft {
namespace {

ssize_t read(fid_cq* handle, void* buffer, size_t count) noexcept {
    Cq& queue = object_of<Cq>(handle);
    if (!queue.is_empty_and_unshared() || !buffer)
        return queue.poll(buffer, count, nullptr);
    return queue.progress_into(buffer, count);
}

constexpr fi_ops_cq cq_ops{
    .size = sizeof(fi_ops_cq),
    .read = read,
    .readfrom = [](fid_cq* queue, void* buffer, size_t count,
                   fi_addr_t* sources) noexcept { return object_of<Cq>(queue).poll(buffer, count, sources); },
    .readerr = Method<&Cq::read_failure>::call,
    .sread =
        [](fid_cq* queue, void* buffer, size_t count, const void* condition, int timeout_ms) noexcept {
            return Method<&Cq::wait_and_read>::call(queue, buffer, count, nullptr, condition, timeout_ms);
        },
    .sreadfrom = Method<&Cq::wait_and_read>::call,
    .signal = Method<&Cq::signal>::call,
    .strerror = [](fid_cq*, int error, const void* detail, char* buffer,
                   size_t size) noexcept { return describe_error(error, detail, buffer, size); },
};

} // namespace

Cq::Cq(Domain& domain, fi_cq_attr& attr, void* context)
    : fid_cq{make_fid<Cq>(FI_CLASS_CQ, context), abi_table(cq_ops)}, InDomain(domain),
      CompletionQueue(attr.format, attr.wait_obj, WaitSet::named(attr.wait_obj, attr.wait_set), domain.locked()) {
    require((attr.flags & ~FI_AFFINITY) == 0, FI_EBADFLAGS, "unknown flags for a completion queue");
    require(attr.wait_obj == FI_WAIT_NONE || attr.wait_cond == FI_CQ_COND_NONE ||
                attr.wait_cond == FI_CQ_COND_THRESHOLD,
            FI_EINVAL, "unknown wait condition");
    if (attr.format == FI_CQ_FORMAT_UNSPEC)
        attr.format = FI_CQ_FORMAT_CONTEXT;
}

[[gnu::noinline]] ssize_t Cq::poll(void* buffer, size_t count, fi_addr_t* sources) noexcept {
    if (!buffer && count != 0)
        return -FI_EINVAL;
    // Entries that are waiting need no poll, which may be a system call; but input must not starve behind them.
    constexpr unsigned most_skips = 16;
    if (count == 0 || is_locked() || !has_successes(count) || ++skips_ % most_skips == 0)
        progress();
    return read(buffer, count, sources);
}

// fi_cq(3) makes a threshold a hint, so any entry ends the wait.
ssize_t Cq::wait_and_read(void* buffer, size_t count, fi_addr_t* sources, const void* /*condition*/, int timeout_ms) {
    require(buffer || count == 0, FI_EINVAL, "no place for the entries");
    require(kind() != FI_WAIT_NONE, FI_ENOSYS, "the queue was opened with FI_WAIT_NONE");
    const uint64_t signals = signals_;
    ssize_t result = -FI_EAGAIN;
    bool signalled = false;
    wait(timeout_ms, [&] {
        if (result == -FI_EAGAIN)
            result = read(buffer, count, sources);
        if (result == -FI_EAGAIN)
            signalled = signal_unseen_.exchange(false) || signals_ != signals || signalled;
        return result != -FI_EAGAIN || signalled;
    });
    return result;
}

ssize_t Cq::read_failure(fi_cq_err_entry* entry, uint64_t /*flags*/) {
    return read_error(required(entry, "no place for the error"), domain().fabric().api_version);
}

int Cq::signal() {
    require(kind() != FI_WAIT_NONE, FI_ENOSYS, "the queue was opened with FI_WAIT_NONE");
    ++signals_;
    signal_unseen_ = true;
    wake();
    return 0;
}

bool Cq::pending() noexcept {
    return CompletionQueue::pending() || signal_unseen_.exchange(false);
}

} // namespace weft
