#include "prov/shm/joint_copy.hpp"

#include <algorithm>
#include <poll.h>

namespace weft::shm {
namespace {

using namespace std::chrono_literals;

constexpr unsigned copies_alone_after_stall = 1024;

} // namespace

bool JointCopy::invite(std::span<const Piece> pieces) noexcept {
    size_t total = 0;
    for (const Piece& piece : pieces)
        total += piece.size;
    if (total < least_worth_sharing || peer_.proof() == 0)
        return false;
    // A helper that was stopped may yet pass the revoked pieces to the kernel.
    if (shy_ != 0 || ours_->phase.load(std::memory_order_acquire) == Share::writing) {
        shy_ -= std::min(shy_, 1U);
        return false;
    }
    count_ = pieces.size();
    shared_size_ = 0;
    for (size_t i = 0; i != count_; ++i) {
        const Piece& piece = pieces[i];
        // No page is pinned by both.
        const auto start = reinterpret_cast<uintptr_t>(piece.to);
        const uintptr_t middle = (start + piece.size * part_ / whole + 2048) & ~uintptr_t{4095};
        const size_t own = std::clamp(middle, start, start + piece.size) - start;
        starts_[i] = {piece.from, piece.to, own};
        ends_[i] = {piece.from + own, piece.to + own, piece.size - own};
        ours_->from[i] = {reinterpret_cast<void*>(ends_[i].from), ends_[i].size}; // NOLINT(performance-no-int-to-ptr)
        ours_->to[i] = {ends_[i].to, ends_[i].size};
        shared_size_ += ends_[i].size;
    }
    ours_->count.store(static_cast<uint32_t>(count_), std::memory_order_relaxed);
    ours_->proof.store(peer_.proof(), std::memory_order_relaxed);
    ours_->phase.store(Share::open, std::memory_order_release);
    return true;
}

bool JointCopy::finish(bool verify) noexcept {
    const bool started = peer_.read({starts_.data(), count_}, verify);
    uint32_t phase = ours_->phase.load(std::memory_order_acquire);
    if (phase == Share::open && ours_->phase.compare_exchange_strong(phase, Share::idle))
        return started && peer_.read({ends_.data(), count_}, verify);
    part_ = std::clamp<size_t>(phase == Share::writing ? part_ + 1 : part_ - 1, whole * 3 / 8, whole * 3 / 4);
    // Pages that are touched for the first time come at about a byte per nanosecond.
    const bool helped = await_helper(50us + std::chrono::nanoseconds(shared_size_));
    if (!helped) {
        shy_ = copies_alone_after_stall;
        revoke();
    }
    return started && (helped || peer_.read({ends_.data(), count_}, verify));
}

bool JointCopy::await_helper(Clock::duration patience) noexcept {
    for (const Time deadline = Clock::now() + patience; ours_->phase.load(std::memory_order_acquire) == Share::writing;)
        if (Clock::now() > deadline)
            return false;
    return ours_->written.load(std::memory_order_relaxed) == shared_size_;
}

// The helper's kernel reads the lengths when the call starts, so from now on a new call writes nothing. One that has
// started ends without the help of its program, and before a signal can stop that.
void JointCopy::revoke() noexcept {
    for (size_t i = count_; i-- != 0;)
        std::atomic_ref(ours_->to[i].iov_len).store(0);
    const Time deadline = Clock::now() + 1s;
    pollfd hang_up{socket_.get(), POLLRDHUP, 0};
    constexpr timespec nap{0, 100'000};
    while (ours_->phase.load() == Share::writing && peer_.may_be_copying() && Clock::now() < deadline)
        if (ppoll(&hang_up, 1, &nap, nullptr) > 0)
            break;
}

void JointCopy::help(uint64_t proof) noexcept {
    uint32_t phase = theirs_->phase.load(std::memory_order_relaxed);
    if (phase != Share::open || !theirs_->phase.compare_exchange_strong(phase, Share::writing))
        return;
    const size_t count = theirs_->count.load(std::memory_order_relaxed);
    const bool sound = count <= Share::max_pieces && theirs_->proof.load(std::memory_order_relaxed) == proof;
    const size_t written = sound ? peer_.write(theirs_->from.data(), theirs_->to.data(), count) : 0;
    theirs_->written.store(written, std::memory_order_relaxed);
    theirs_->phase.store(Share::idle, std::memory_order_release);
}

} // namespace weft::shm
