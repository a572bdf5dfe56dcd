#include "prov/verbs/exit_flush.hpp"

#include <thread>

namespace weft::verbs {
namespace {

constexpr milliseconds linger_at_exit(250);

using Flushes = List<ExitFlush, ExitFlush>;

// Guarded by fork_mutex(). It has no destructor, so it lasts through exit.
Flushes& enabled() noexcept {
    static Flushes flushes;
    return flushes;
}

} // namespace

void ExitFlush::enable(const SendQueue& sends, const ibv_sge& target, const ConnectInfo& peer) noexcept {
    sends_ = &sends;
    target_ = target;
    flush_address_ = peer.flush_address;
    flush_key_ = peer.flush_key;
    const std::scoped_lock lock(fork_mutex());
    enabled().push_back(*this);
}

void ExitFlush::disable() noexcept {
    const std::scoped_lock lock(fork_mutex());
    Flushes::exclude(*this);
}

// Returns whether all has arrived. It posts one read of the peer's flush word, which is answered after everything
// before it. The completion queue is left to the link's own thread, so this watches the byte that the read fills.
bool ExitFlush::poll() noexcept {
    if (fork_guard_.inherited() || !has_sent_.load(std::memory_order_relaxed))
        return true;
    auto& answer = *reinterpret_cast<volatile char*>(target_.addr); // NOLINT(performance-no-int-to-ptr)
    if (std::exchange(posted_, true))
        return answer != 0;
    answer = 0;
    ibv_send_wr request{.sg_list = &target_, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    request.wr.rdma = {flush_address_, flush_key_};
    return sends_->post_aside(request) != 0;
}

// One link at a time, because the links of a link group have the same target.
bool ExitFlush::poll_all() noexcept {
    const std::scoped_lock lock(fork_mutex());
    while (!enabled().empty() && enabled().front().poll())
        enabled().pop_front();
    return enabled().empty();
}

// It sleeps without the lock, which other threads need to fork, and to open or close any descriptor.
void ExitFlush::run_all() noexcept {
    const Time deadline = Clock::now() + linger_at_exit;
    while (!poll_all() && Clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::microseconds(50));
}

} // namespace weft::verbs
