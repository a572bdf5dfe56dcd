// Flow control for unexpected messages. A receiver lends each link the right to send it so many messages and bytes
// that it may have to keep, so it can always go on reading.
#pragma once

#include "prov/util/engine/wire.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>

namespace weft {

inline size_t credit_cost(size_t payload) noexcept {
    return payload <= wire::free_payload ? 0 : payload;
}

// What a sender may still use on one link.
struct Credit {
    uint64_t bytes = 0;
    uint64_t messages = 0;

    // Sends that could go by rendezvous instead leave some bytes for injects, which can't.
    bool covers(size_t payload, bool inject) const noexcept {
        constexpr size_t kept_for_injects = 2 * limits::inject_size;
        return messages != 0 && (payload <= wire::free_payload || payload + (inject ? 0 : kept_for_injects) <= bytes);
    }
};

// The same as a sender keeps it.
struct SendCredit {
    // Far more than any loan, and few enough that `tiny_bytes` can't overflow between grants.
    static constexpr uint32_t max_messages = UINT32_MAX / wire::free_payload;

    bool covers(size_t payload, bool inject) const noexcept { return Credit{bytes, messages}.covers(payload, inject); }

    void spend(size_t payload) noexcept {
        bytes -= credit_cost(payload);
        --messages;
    }

    // For a payload that needs no credit. It counts that too with the one store, since each costs a sender 4 ns
    // between distant cores.
    [[gnu::always_inline]] void spend_tiny(size_t payload) noexcept {
        static_assert(std::endian::native == std::endian::little &&
                      offsetof(SendCredit, messages) == offsetof(SendCredit, tiny_bytes) + sizeof tiny_bytes);
        using Both [[gnu::may_alias]] = uint64_t;
        *reinterpret_cast<Both*>(&tiny_bytes) += payload - (uint64_t{1} << 32);
    }

    uint64_t bytes = 0;
    uint32_t tiny_bytes = 0;
    uint32_t messages = 0;
};

// What a receiver has lent to one link, of one resource.
struct Loan {
    uint64_t remaining = 0;
    // It is topped up once `remaining` is down to this.
    uint64_t low = 0;
    // Since the last top-up: its size then, and how much went to messages that had to be kept.
    uint64_t lent = 0;
    uint64_t kept = 0;
    // The size that the link seems to need.
    uint64_t window = 0;
    // Room for two of the largest messages that it has lacked the credit for.
    uint64_t wanted = 0;

    void ask_for_more() noexcept { low = remaining; }
    bool is_low() const noexcept { return remaining <= low; }
    bool spares(uint64_t amount) const noexcept { return remaining > low + amount; }
};

// An endpoint's total of one resource. Kept and lent amounts together exceed the limit by at most a small loan per
// link.
class Budget {
public:
    // `unit` is the most that one request needs.
    Budget(uint64_t limit, uint64_t unit, uint64_t smallest_loan, uint64_t largest_loan) noexcept
        : limit_(limit), unit_(unit), smallest_(smallest_loan), largest_(largest_loan) {}

    uint64_t limit() const noexcept { return limit_; }
    uint64_t held() const noexcept { return held_; }
    bool has_room() const noexcept { return held_ + unit_ <= limit_; }
    void hold(uint64_t amount) noexcept { held_ += amount; }
    void release(uint64_t amount) noexcept { held_ -= amount; }

    // Doubles the limit. Returns false if it has reached the ceiling already.
    bool grow(uint64_t ceiling) noexcept {
        const uint64_t before = limit_;
        limit_ = std::max(before, std::min(std::max(2 * before, smallest_), ceiling));
        return limit_ != before;
    }

    // What a new channel starts with.
    uint64_t first_loan(uint64_t held_for_sender) const noexcept {
        return std::max(floor() - std::min(floor(), held_for_sender),
                        std::min(floor(), limit_ - std::min(limit_, held_)));
    }

    // Returns the amount to add to the sender's credit. Loans start small and double each time they run low.
    uint64_t top_up(Loan& loan, uint64_t held_for_sender) noexcept {
        const uint64_t floor = this->floor();
        // A share of what is left, so that idle links can never have it all.
        const uint64_t left = limit_ - std::min(limit_, held_ + lent_ - loan.lent);
        const uint64_t beyond_share = loan.wanted > largest_ ? std::min(loan.wanted, left / 3) : 0;
        loan.window = std::max({floor, std::min({2 * loan.window, left / 16, largest_}), beyond_share});
        // However full the budget is, a sender has a floor of its own, so no other sender can block it.
        const uint64_t own = floor - std::min(floor, held_for_sender);
        // What went straight to posted receives costs nothing to lend again.
        const uint64_t unspent = std::min(floor, loan.lent - std::min(loan.lent, loan.kept));
        const uint64_t target = std::max({own, unspent, std::min(loan.window, limit_ - std::min(limit_, held_))});
        const uint64_t grant = target - std::min(target, loan.remaining);
        lend(loan, grant);
        return grant;
    }

    void lend(Loan& loan, uint64_t amount) noexcept {
        loan.remaining += amount;
        lent_ += loan.remaining - loan.lent;
        loan.lent = loan.remaining;
        loan.kept = 0;
        loan.low = loan.remaining / 2;
    }

    void forget(const Loan& loan) noexcept { lent_ -= loan.lent; }

private:
    uint64_t floor() const noexcept { return std::clamp(limit_, unit_, smallest_); }

    uint64_t limit_;
    uint64_t unit_;
    uint64_t smallest_;
    uint64_t largest_;
    uint64_t held_ = 0;
    uint64_t lent_ = 0;
};

// Both ends of a link that skips the handshake start with these.
inline constexpr uint64_t smallest_byte_loan = 64 << 10;
inline constexpr uint64_t smallest_message_loan = 1024;

} // namespace weft
