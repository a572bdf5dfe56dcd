// The two sides of an RmaLock.
#pragma once

#include "prov/shm/layout.hpp"

namespace weft::shm {

// The target takes the lock at the first access of a batch of slots, and keeps it until it has published its count.
class TargetLock {
public:
    enum class Verdict : uint8_t { serve, skip, wait };

    void attach(RmaLock& shared) noexcept { shared_ = &shared; }

    // For a slot that belongs to an access. The lock of an initiator that `has_died` is broken.
    Verdict admit(uint32_t position, bool has_died) noexcept {
        if (!held_) {
            word_ = shared_->word.load(std::memory_order_relaxed);
            waits_ = ((word_ & RmaLock::by_initiator) != 0 && !has_died) ||
                     !shared_->word.compare_exchange_strong(word_, RmaLock::by_target, std::memory_order_acquire);
            if (waits_)
                return Verdict::wait;
            held_ = true;
        }
        return RmaLock::withdraws(word_, position) ? Verdict::skip : Verdict::serve;
    }

    // Whether the last slot had to wait. If so, the initiator notifies this side when it lets go.
    bool waits() const noexcept { return waits_; }

    // Every slot before `position` has been consumed.
    void release(uint32_t position) noexcept {
        if (std::exchange(held_, false))
            shared_->word.store(RmaLock::withdraws(word_, position) ? word_ & ~RmaLock::by_initiator : 0,
                                std::memory_order_release);
    }

private:
    RmaLock* shared_ = nullptr;
    uint64_t word_ = 0;
    bool held_ = false;
    bool waits_ = false;
};

// The initiator holds it while it carries out one access that is in the ring.
class InitiatorLock {
public:
    // It never waits.
    explicit InitiatorLock(RmaLock& shared) noexcept : shared_(shared), unlocked_(shared.word.load()) {
        held_ = (unlocked_ & RmaLock::by_target) == 0 &&
                shared.word.compare_exchange_strong(unlocked_, unlocked_ | RmaLock::by_initiator);
    }
    InitiatorLock(const InitiatorLock&) = delete;
    InitiatorLock& operator=(const InitiatorLock&) = delete;

    ~InitiatorLock() {
        if (held_)
            shared_.word.store(unlocked_ & ~RmaLock::by_initiator);
    }

    explicit operator bool() const noexcept { return held_; }

    // The next two calls are for the access whose slots end here.
    void choose(uint32_t end) noexcept { withdrawn_ = RmaLock::has_withdrawn | end; }
    // Comes just before a step that the target must not repeat.
    void withdraw_on_death() const noexcept { shared_.word.store(withdrawn_ | RmaLock::by_initiator); }
    void withdraw() noexcept { unlocked_ = withdrawn_; }

private:
    RmaLock& shared_;
    uint64_t unlocked_;
    uint64_t withdrawn_ = 0;
    bool held_;
};

} // namespace weft::shm
