// Whether a link may hold output back. Holding saves a system call for each write that it merges, and delays the
// output until the program next polls. The balance of the two is kept also while the link writes at once.
#pragma once

#include "prov/tcp/sending_thread.hpp"

#include <algorithm>
#include <utility>

namespace weft::tcp {

class HoldBalance {
public:
    // An interval lasts from the first output that could be held until the call that would have written it.
    bool is_open() const noexcept { return open_; }
    // For the open interval.
    bool holds() const noexcept { return holds_; }

    void open(Time now) noexcept {
        holds_ = balance_ > Clock::duration() && now - since_ < lapse;
        open_ = true;
        since_ = now;
        has_merged_ = false;
        opener_ = &SendingThread::of_this_thread();
        written_before_ = opener_->writing_time();
        merged_before_ = opener_->merges();
    }

    void note_merge() noexcept {
        has_merged_ = true;
        opener_->note_merge();
    }

    void close(Time now) noexcept {
        const SendingThread& thread = SendingThread::of_this_thread();
        const Clock::duration excluded =
            &thread == opener_ ? thread.writing_time() - written_before_ : Clock::duration();
        const Clock::duration delay = std::max(now - std::exchange(since_, now) - excluded, Clock::duration());
        // Links that share a delay share their savings too. The polls of other endpoints may come first, so any merge
        // is allowed the time of two more writes.
        const int64_t saved = has_merged_ ? opener_->merges() - merged_before_ + 2 : 0;
        const Clock::duration gain = saved * thread.usual_write() - delay;
        balance_ = std::clamp(balance_ + std::min(gain, most), least, most);
        open_ = holds_ = false;
    }

    // The Flusher has had to write.
    void forfeit() noexcept {
        balance_ = least;
        holds_ = false;
    }

private:
    static constexpr Clock::duration most = std::chrono::microseconds(100);
    // The Flusher's delay.
    static constexpr Clock::duration least = -milliseconds(2);
    // After a pause a program may be in another phase, such as its last.
    static constexpr Clock::duration lapse = milliseconds(10);

    Clock::duration balance_ = -most;
    Time since_;
    SendingThread* opener_ = nullptr;
    Clock::duration written_before_{};
    int64_t merged_before_ = 0;
    bool has_merged_ = false;
    bool open_ = false;
    bool holds_ = false;
};

} // namespace weft::tcp
