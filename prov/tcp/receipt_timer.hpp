// When to stop waiting for the receipt of borrowed payloads, and copy them so that their sends complete. Waiting pays
// while the program goes on sending, or a prompt receipt is due and the peer isn't computing.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/util/os/clock.hpp"

#include <utility>

namespace weft::tcp {

class ReceiptTimer {
public:
    // After a receipt has been late, none is waited for until one has come.
    void start(Time now, size_t borrowed) noexcept { deadline_ = late_ ? now : now + patience(borrowed); }

    void on_receipt(Time now, size_t borrowed) noexcept {
        late_ = false;
        start(now, borrowed);
    }

    bool is_late() const noexcept { return late_; }
    bool is_due(Time now) const noexcept { return now >= deadline_; }

    // For a timer that is due. `queued` is what the kernel has yet to deliver.
    bool should_copy(Time now, size_t borrowed, size_t queued) noexcept {
        late_ |= std::exchange(queued_, queued) == queued || queued == 0 || borrowed < prompt_receipt_size;
        start(now, borrowed);
        return late_;
    }

private:
    // About as long as a copy takes, or else a few times as long as the peer takes to read them.
    static Clock::duration patience(size_t borrowed) noexcept {
        if (borrowed < prompt_receipt_size)
            return std::chrono::nanoseconds(borrowed / 8);
        return std::chrono::microseconds(200) + std::chrono::nanoseconds(borrowed);
    }

    Time deadline_;
    size_t queued_ = 0;
    bool late_ = false;
};

} // namespace weft::tcp
