// Completions in the order in which they happened. The queue grows as needed, whatever size was asked for.
#pragma once

#include "prov/util/base/bytes.hpp"
#include "prov/util/base/fifo.hpp"
#include "prov/util/limits.hpp"
#include "prov/util/state/waitable.hpp"

#include <array>
#include <cstring>
#include <deque>
#include <string>
#include <string_view>

namespace weft {

struct Completion {
    // Every other format is a prefix of this one.
    fi_cq_tagged_entry entry;
    fi_addr_t source;
};

struct Failure {
    // Positive.
    int error;
    // The cause as text or, for FI_EADDRNOTAVAIL, the unknown source's address.
    std::string_view detail;
    // Bytes that didn't fit.
    size_t overflow = 0;
};

class CompletionQueue : public Waitable {
public:
    CompletionQueue(fi_cq_format format, fi_wait_obj kind, Waitable* set, bool locked);
    ~CompletionQueue() override { leave_set(); }

    [[gnu::always_inline]] void push(const Completion& completion) noexcept {
        if (window_left_ != 0) [[likely]] {
            window_ = store(window_, completion.entry);
            --window_left_;
        } else {
            enqueue(completion.entry.op_context, completion.entry.flags, completion.entry.len, completion.entry.buf,
                    completion.entry.data, completion.entry.tag, completion.source);
        }
    }

    // The same for a transmit operation. It saves no register: each store holds up a sender whose peer has its lines.
    void push_sent(void* context, uint64_t flags) noexcept;
    void push(const Completion& completion, const Failure& failure) noexcept;

    // For fi_cancel of a request whose dial has failed, unknown to the program: its unread error becomes FI_ECANCELED.
    // Mercury waits for ever if a request that it has cancelled fails in any other way.
    bool cancel_unreachable(const void* context) noexcept;

    // fi_cq_readfrom, without the progress. `sources` may be null.
    ssize_t read(void* buffer, size_t count, fi_addr_t* sources) noexcept;

    bool is_locked() const noexcept { return mutex_.needed(); }
    // For a queue that gets entries from an endpoint which threads share after all.
    void make_locked() {
        if (!is_locked())
            expect_threads([this] { mutex_.make_needed(); });
    }

    // Whether progress_into() may be used.
    bool is_empty_and_unshared() const noexcept { return !mutex_.needed() && entries_.empty() && !overrun_; }

    // fi_cq_read. What completes during the progress goes straight to the caller's array.
    [[gnu::always_inline]] ssize_t progress_into(void* buffer, size_t count) noexcept {
        window_ = static_cast<std::byte*>(buffer);
        window_left_ = count;
        if (!try_progress()) [[unlikely]]
            return progress_and_read(buffer, count);
        const size_t left = std::exchange(window_left_, 0);
        if (window_ != buffer)
            return static_cast<ssize_t>(left != 0 ? count - left
                                                  : (window_ - static_cast<std::byte*>(buffer)) / entry_size_);
        return entries_.empty() ? -FI_EAGAIN : read(buffer, count, nullptr);
    }

    // fi_cq_readerr. The entry has only the fields of the caller's API version.
    ssize_t read_error(fi_cq_err_entry& out, uint32_t api_version) noexcept;

    size_t size() noexcept {
        const std::scoped_lock lock(mutex_);
        return entries_.size() + (overrun_ ? 1 : 0);
    }

    // Counts of the entries that have ever waited in the queue.
    struct Position {
        uint64_t read;
        uint64_t written;
    };

    Position position() noexcept {
        const std::scoped_lock lock(mutex_);
        return {entries_.popped(), entries_.popped() + entries_.size()};
    }

    // Without the lock: whether there are so many entries, and the first is not an error such as a peek's miss.
    bool has_successes(size_t count) noexcept { return entries_.size() >= count && entries_.front().error == 0; }

    bool pending() noexcept override { return size() != 0; }

private:
    struct Entry {
        Completion completion;
        int error;
        bool has_detail;
        size_t overflow;
    };

    // Growing early means that a failed allocation loses nothing unless all the next ones fail too.
    static constexpr size_t headroom = 32;

    bool make_room() noexcept { return entries_.reserve(headroom) || use_headroom(); }
    bool use_headroom() noexcept;
    ssize_t progress_and_read(void* buffer, size_t count) noexcept;
    void report_inherited() noexcept override;

    // In registers rather than a structure, which would have to be built even when it isn't used.
    void enqueue(void* context, uint64_t flags, size_t size, void* buffer, uint64_t data, uint64_t tag,
                 fi_addr_t source) noexcept;

    [[gnu::always_inline]] std::byte* store(std::byte* out, const fi_cq_tagged_entry& entry) const noexcept {
        std::byte* const end = out + entry_size_;
        out = put(out, entry.op_context);
        if (out != end)
            out = put(put(out, entry.flags), entry.len);
        if (out != end)
            out = put(put(out, entry.buf), entry.data);
        if (out != end)
            put(out, entry.tag);
        return end;
    }

    // The part of a reader's array that is still to be filled. An error closes it, to keep the order.
    std::byte* window_ = nullptr;
    size_t window_left_ = 0;
    OptionalMutex mutex_;
    Fifo<Entry> entries_;
    size_t entry_size_;
    bool overrun_ = false;
    // One for each entry that has_detail.
    std::deque<std::string> details_;
    // What err_data points at when the caller brings no buffer.
    std::array<char, limits::max_err_data> last_detail_{};
    ForkHandler fork_handler_{[](void* mutex) noexcept { static_cast<OptionalMutex*>(mutex)->reset(); }, &mutex_};
};

} // namespace weft
