// Completions in the order in which they happened. The queue grows as needed, whatever size was asked for.
#pragma once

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

    void push(const Completion& completion) noexcept {
        {
            const std::scoped_lock lock(mutex_);
            if (make_room()) [[likely]]
                entries_.push() = {completion, 0, false, 0};
        }
        wake();
    }

    void push(const Completion& completion, const Failure& failure) noexcept;

    // fi_cq_readfrom, without the progress. `sources` may be null.
    ssize_t read(void* buffer, size_t count, fi_addr_t* sources) noexcept {
        const std::scoped_lock lock(mutex_);
        if (entries_.empty())
            return overrun_ ? -FI_EAVAIL : -FI_EAGAIN;
        if (entry_size_ == sizeof(fi_cq_tagged_entry))
            return copy_out(buffer, sizeof(fi_cq_tagged_entry), count, sources);
        return copy_out(buffer, entry_size_, count, sources);
    }

    // fi_cq_readerr. The entry has only the fields of the caller's API version.
    ssize_t read_error(fi_cq_err_entry& out, uint32_t api_version) noexcept;

    size_t size() noexcept {
        const std::scoped_lock lock(mutex_);
        return entries_.size() + (overrun_ ? 1 : 0);
    }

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

    [[gnu::always_inline]] ssize_t copy_out(void* buffer, size_t entry_size, size_t count,
                                            fi_addr_t* sources) noexcept {
        size_t done = 0;
        for (; done < count && !entries_.empty() && entries_.front().error == 0; ++done, entries_.pop()) {
            const Completion& completion = entries_.front().completion;
            std::memcpy(static_cast<char*>(buffer) + done * entry_size, &completion.entry, entry_size);
            if (sources)
                sources[done] = completion.source;
        }
        return done == 0 && entries_.front().error != 0 ? -FI_EAVAIL : static_cast<ssize_t>(done);
    }

    OptionalMutex mutex_;
    Fifo<Entry> entries_;
    size_t entry_size_;
    bool overrun_ = false;
    // One for each entry that has_detail.
    std::deque<std::string> details_;
    // What err_data points at when the caller brings no buffer.
    std::array<char, limits::max_err_data> last_detail_{};
};

} // namespace weft
