// A first message may be sent twice, as an early message and again in the usual way. This passes whichever comes first.
// A sender numbers those messages in order, so one number for each sender is enough.
#pragma once

#include "prov/util/base/fifo.hpp"

#include <cstdint>
#include <unordered_map>

namespace weft {

class DuplicateFilter {
public:
    struct Entry {
        bool has_seen(uint32_t number) const noexcept { return number <= highest; }

        void note(uint32_t number, bool early) noexcept {
            awaits_repeat = early || (awaits_repeat && number < highest);
            if (!early && number > highest)
                last_repeat = number;
            highest = std::max(highest, number);
        }

        uint32_t highest = 0;
        bool awaits_repeat = false;
        // The highest number that a repeat has brought first. Only its announcement may have come.
        uint32_t last_repeat = 0;
    };

    // It is valid until the next call.
    Entry& of(uint64_t sender) {
        if (const auto known = entries_.find(sender); known != entries_.end())
            return known->second;
        forget_oldest();
        if (!order_.reserve(1))
            throw std::bad_alloc();
        Entry& entry = entries_[sender];
        order_.push() = sender;
        return entry;
    }

    // The sender will repeat nothing more.
    void on_goodbye(uint64_t sender) noexcept {
        if (const auto known = entries_.find(sender); known != entries_.end())
            known->second.awaits_repeat = false;
    }

private:
    // Settled senders are remembered for a while, so that an early message that somebody replays is ignored.
    static constexpr size_t usual_size = 256;
    static constexpr size_t largest_size = size_t{1} << 20;

    void forget_oldest() noexcept {
        for (int step = 0; step != 2 && order_.size() >= usual_size; ++step) {
            const uint64_t sender = order_.front();
            order_.pop();
            if (entries_.at(sender).awaits_repeat && order_.size() < largest_size)
                order_.push() = sender;
            else
                entries_.erase(sender);
        }
    }

    std::unordered_map<uint64_t, Entry> entries_;
    Fifo<uint64_t> order_;
};

} // namespace weft
