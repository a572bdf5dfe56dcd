// When to stop waiting for the receipt of borrowed payloads, and copy them so that their sends complete. Waiting pays
// while the program goes on sending, or a prompt receipt is due and the peer isn't computing.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/util/os/clock.hpp"

#include <algorithm>
#include <utility>

namespace weft::tcp {

class ReceiptTimer {
public:
    // After a receipt has been late, none is waited for until one has come, or other input.
    void start(Time now, size_t borrowed) noexcept {
        deadline_ = late_ ? now : now + time_limit(borrowed);
        input_counts_until_ = now + reading_time(borrowed);
    }

    void on_receipt(Time now, size_t borrowed) noexcept {
        input_counts_until_ = now + reading_time(borrowed);
        extend(now, borrowed);
    }

    // Where both ends send, a receipt may be behind the peer's own data. But a peer may also send without ever reading,
    // so unread input puts the copy off only for a while.
    bool heeds_input(Time now) const noexcept { return now < input_counts_until_; }

    // For any input. It gives no more time to payloads that no receipt would come for by itself.
    void extend(Time now, size_t borrowed) noexcept {
        late_ = false;
        const Time limit = now + time_limit(borrowed);
        deadline_ = borrowed >= mutual_receipt_size ? limit : std::min(limit, deadline_);
    }

    bool is_late() const noexcept { return late_; }
    Time deadline() const noexcept { return deadline_; }

    // For a timer that is due. `queued` is what the kernel has yet to deliver.
    bool should_copy(Time now, size_t borrowed, size_t queued) noexcept {
        late_ |= std::exchange(queued_, queued) == queued || queued == 0 || borrowed < prompt_receipt_size;
        start(now, borrowed);
        return late_;
    }

private:
    // A few times as long as the peer takes to read them.
    static Clock::duration reading_time(size_t borrowed) noexcept {
        return std::chrono::microseconds(200) + std::chrono::nanoseconds(borrowed);
    }

    // Where no prompt receipt is due, only about as long as a copy takes.
    static Clock::duration time_limit(size_t borrowed) noexcept {
        return borrowed < prompt_receipt_size ? std::chrono::nanoseconds(borrowed / 8) : reading_time(borrowed);
    }

    Time deadline_;
    Time input_counts_until_;
    size_t queued_ = 0;
    bool late_ = false;
};

} // namespace weft::tcp
