#include "prov/util/state/completion_queue.hpp"

#include "prov/util/base/error.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

size_t entry_size(fi_cq_format format) {
    switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
        return sizeof(fi_cq_entry);
    case FI_CQ_FORMAT_MSG:
        return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
        return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
        return sizeof(fi_cq_tagged_entry);
    }
    refuse(FI_EINVAL, "unknown completion format");
}

} // namespace

CompletionQueue::CompletionQueue(fi_cq_format format, fi_wait_obj kind, Waitable* set, bool locked)
    : Waitable(kind, set, locked || set), mutex_(locked || set), entry_size_(entry_size(format)) {
    if (!entries_.reserve(4 * headroom))
        throw std::bad_alloc();
    join_set();
}

bool CompletionQueue::use_headroom() noexcept {
    if (entries_.room() != 0)
        return true;
    notice(nullptr, FI_LOG_CQ, "out of memory: a completion queue has overrun");
    overrun_ = true;
    return false;
}

ssize_t CompletionQueue::progress_and_read(void* buffer, size_t count) noexcept {
    window_left_ = 0;
    progress();
    return read(buffer, count, nullptr);
}

void CompletionQueue::report_inherited() noexcept {
    mutex_.reset();
    push({{}, FI_ADDR_NOTAVAIL}, {FI_EOPBADSTATE, inherited_endpoint});
}

void CompletionQueue::enqueue(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data, uint64_t tag,
                              fi_addr_t source) noexcept {
    {
        const std::scoped_lock lock(mutex_);
        if (make_room()) [[likely]]
            entries_.push() = {{{context, flags, size, buffer, data, tag}, source}, 0, false, 0};
    }
    wake();
}

void CompletionQueue::push_sent(void* context, uint64_t flags) noexcept {
    const Completion completion{{context, flags}, FI_ADDR_NOTAVAIL};
    if (window_left_ != 0 || mutex_.needed() || entries_.room() < headroom)
        return push(completion);
    entries_.push() = {completion, 0, false, 0};
    wake();
}

bool CompletionQueue::cancel_unreachable(const void* context) noexcept {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i != entries_.size(); ++i) {
        Entry& entry = entries_[i];
        if (entry.completion.entry.op_context == context &&
            (entry.error == FI_ECONNREFUSED || entry.error == FI_EHOSTUNREACH || entry.error == FI_ENETUNREACH)) {
            entry.error = FI_ECANCELED;
            return true;
        }
    }
    return false;
}

ssize_t CompletionQueue::read(void* buffer, size_t count, fi_addr_t* sources) noexcept {
    const std::scoped_lock lock(mutex_);
    if (entries_.empty())
        return overrun_ ? -FI_EAVAIL : -FI_EAGAIN;
    auto* out = static_cast<std::byte*>(buffer);
    size_t done = 0;
    for (; done < count && !entries_.empty() && entries_.front().error == 0; ++done, entries_.pop()) {
        out = store(out, entries_.front().completion.entry);
        if (sources)
            sources[done] = entries_.front().completion.source;
    }
    return done == 0 && entries_.front().error != 0 ? -FI_EAVAIL : static_cast<ssize_t>(done);
}

void CompletionQueue::push(const Completion& completion, const Failure& failure) noexcept {
    if (window_left_ != 0)
        window_left_ = 0;
    {
        const std::scoped_lock lock(mutex_);
        if (make_room()) {
            Entry& entry = entries_.push() = {completion, failure.error, false, failure.overflow};
            try {
                if (!failure.detail.empty())
                    details_.emplace_back(failure.detail.substr(0, last_detail_.size() - 1));
                entry.has_detail = !failure.detail.empty();
            } catch (const std::bad_alloc&) {
                // Without memory for the detail, the error is reported by its code alone.
            }
        }
    }
    wake();
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry& out, uint32_t api_version) noexcept {
    const std::scoped_lock lock(mutex_);
    Entry failed{{{}, FI_ADDR_NOTAVAIL}, FI_EOVERRUN, false, 0};
    if (!entries_.empty() && entries_.front().error != 0) {
        failed = entries_.front();
        entries_.pop();
    } else if (!entries_.empty() || !std::exchange(overrun_, false)) {
        return -FI_EAGAIN;
    }
    std::memcpy(&out, &failed.completion.entry, sizeof failed.completion.entry);
    out.olen = failed.overflow;
    out.err = failed.error;
    out.prov_errno = failed.error;
    if (api_version >= FI_VERSION(1, 20))
        out.src_addr = failed.completion.source;

    const bool sized = api_version >= FI_VERSION(1, 5);
    const bool own_buffer = sized && out.err_data_size != 0 && out.err_data;
    char* detail = own_buffer ? static_cast<char*>(out.err_data) : last_detail_.data();
    const size_t room = own_buffer ? out.err_data_size : last_detail_.size();
    size_t size = 0;
    if (failed.has_detail) {
        const size_t terminator = failed.error == FI_EADDRNOTAVAIL ? 0 : 1;
        size = details_.front().copy(detail, room - terminator);
        details_.pop_front();
        if (terminator != 0)
            detail[size++] = '\0';
    } else {
        detail[0] = '\0';
    }
    if (!own_buffer)
        out.err_data = size != 0 ? detail : nullptr;
    if (sized)
        out.err_data_size = size;
    return 1;
}

} // namespace weft
