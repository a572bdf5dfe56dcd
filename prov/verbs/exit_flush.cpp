#include "prov/verbs/exit_flush.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/linger.hpp"
#include "prov/verbs/cm_channel.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

// Each rail's read gets this long, even if an earlier rail has used up the timeout.
constexpr milliseconds least_wait(20);

using Flushes = List<ExitFlush, ExitFlush>;

// Guarded by fork_mutex(). It has no destructor, so it lasts through exit.
Flushes& enabled() noexcept {
    static Flushes flushes;
    return flushes;
}

// The channel's events are left to the rail's own thread. But the kernel gives a queue pair's attributes only until the
// peer hangs up.
bool is_connected(rdma_cm_id& id) noexcept {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTS};
    int mask = 0;
    return cm.init_qp_attr(&id, &attributes, &mask) == 0;
}

bool can_send(ibv_qp& pair) noexcept {
    return state_of(pair) == IBV_QPS_RTS;
}

} // namespace

void ExitFlush::enable(rdma_cm_id& id, const SendQueue& sends, const ibv_sge& target,
                       const ConnectInfo& peer) noexcept {
    id_ = &id;
    timeout_ = milliseconds(settings::peer_timeout_ms.get());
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

// It posts one read of the peer's flush word, which is answered after everything before it. The completion queue is
// left to the rail's own thread, so this watches the byte that the read fills.
ExitFlush::Outcome ExitFlush::poll() noexcept {
    // On iWARP a send completes before it has arrived, and a hang-up shows only as a failure.
    const bool iwarp = !fork_guard_.inherited() && id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    const Outcome failed = iwarp ? Outcome::settled : Outcome::failed;
    if (fork_guard_.inherited() || (!iwarp && !pending_.load(std::memory_order_relaxed)))
        return Outcome::settled;
    auto& answer = *reinterpret_cast<volatile char*>(target_.addr); // NOLINT(performance-no-int-to-ptr)
    if ((posted_at_ != Time() && answer != 0) || !is_connected(*id_))
        return Outcome::settled;
    if (posted_at_ != Time())
        return can_send(*id_->qp) ? Outcome::waiting : failed;
    answer = 0;
    posted_at_ = Clock::now();
    ibv_send_wr request{.sg_list = &target_, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    request.wr.rdma = {flush_address_, flush_key_};
    return sends_->post_aside(request) == 0 ? Outcome::waiting : failed;
}

// One rail at a time, because the rails of a link group have the same target. Returns whether none is left.
bool ExitFlush::poll_all(Time start) noexcept {
    std::unique_lock lock(fork_mutex());
    while (!enabled().empty()) {
        ExitFlush& flush = enabled().front();
        const Outcome outcome = flush.poll();
        if (outcome == Outcome::waiting &&
            Clock::now() < std::max(start + flush.timeout_, flush.posted_at_ + least_wait))
            return false;
        enabled().pop_front();
        if (outcome == Outcome::settled)
            continue;
        const SockAddr peer = peer_address(*flush.id_);
        lock.unlock();
        report_lost_sends(peer, outcome == Outcome::waiting ? exit_timed_out : "its connection has broken");
        lock.lock();
    }
    return true;
}

// It sleeps without the lock, which other threads need to fork, and to open or close any descriptor.
void ExitFlush::run_all(Time start) noexcept {
    while (!poll_all(start))
        std::this_thread::sleep_for(
            std::clamp<Clock::duration>((Clock::now() - start) / 64, std::chrono::microseconds(50), milliseconds(10)));
}

void report_lost_sends(const SockAddr& peer, const char* cause) noexcept try {
    notice(&provider, FI_LOG_EP_CTRL, "%s may lack the last of what was sent to it: %s", peer.host_str().c_str(),
           cause);
} catch (const std::bad_alloc&) {
    log_exception(&provider, FI_LOG_EP_CTRL);
}

} // namespace weft::verbs
