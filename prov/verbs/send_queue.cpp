#include "prov/verbs/send_queue.hpp"

#include "src/write_signals.hpp"

namespace weft::verbs {

ibv_send_wr& SendQueue::stage(ibv_wr_opcode opcode, const ibv_sge& piece, Packet* packet) noexcept {
    if (staged_ == batch) {
        // A signal() is meant for the last request, so it must outlast this early post.
        const bool due = signal_due_;
        post();
        signal_due_ = due;
    }
    ibv_send_wr& request = requests_[staged_];
    if (staged_ != 0)
        requests_[staged_ - 1].next = &request;
    request.wr_id = ++issued_;
    request.next = nullptr;
    request.sg_list = &(pieces_[staged_++] = piece);
    // To some devices a length of 0 means 2 GiB.
    request.num_sge = piece.length != 0 ? 1 : 0;
    request.opcode = opcode;
    request.send_flags = 0;
    lent_[issued_ % max_depth] = packet;
    return request;
}

ibv_send_wr& SendQueue::send(Packet& packet) noexcept {
    ibv_send_wr& request = stage(IBV_WR_SEND, packet.span(packet.size), &packet);
    // Only a completion brings back a packet that isn't inline, and other queue pairs may be waiting for it.
    if (packet.size <= max_inline_)
        request.send_flags = IBV_SEND_INLINE;
    else
        signal();
    return request;
}

ibv_send_wr& SendQueue::rdma(ibv_wr_opcode opcode, const ibv_sge& local, uint64_t address, uint32_t key) noexcept {
    ibv_send_wr& request = stage(opcode, local, nullptr);
    request.wr.rdma = {address, key};
    signal();
    return request;
}

void SendQueue::post() noexcept {
    const bool due = std::exchange(signal_due_, false);
    if (staged_ == 0)
        return;
    if (due || issued_ - signalled_ >= depth_ / 2) {
        requests_[staged_ - 1].send_flags |= IBV_SEND_SIGNALED;
        signalled_ = issued_;
    }
    const std::span<ibv_send_wr> staged(requests_.data(), std::exchange(staged_, 0));
    if (soft_iwarp_) [[unlikely]] {
        for (ibv_send_wr& request : staged) {
            if ((request.send_flags & IBV_SEND_INLINE) == 0) {
                request.send_flags |= IBV_SEND_SIGNALED;
                awaited_[request.wr_id % max_depth] = true;
            }
        }
    }
    if (error_ == 0)
        error_ = post_aside(staged.front());
    for (const ibv_send_wr& request : staged)
        if ((request.send_flags & IBV_SEND_INLINE) != 0)
            pool_.give(*std::exchange(lent_[request.wr_id % max_depth], nullptr));
}

int SendQueue::post_aside(ibv_send_wr& first) const noexcept {
    ibv_send_wr* refused = nullptr;
    if (!soft_iwarp_) [[likely]]
        return ibv_post_send(&pair_, &first, &refused);
    // It writes to its socket in the caller's thread.
    const WriteSignalsHeld signals;
    const int error = ibv_post_send(&pair_, &first, &refused);
    signals.take_back(SIGPIPE);
    return error;
}

void SendQueue::complete(uint64_t number) noexcept {
    awaited_[number % max_depth] = false;
    reported_ = std::max(reported_, std::min(number, issued_));
    while (completed_ < reported_ && !awaited_[(completed_ + 1) % max_depth])
        if (Packet* packet = std::exchange(lent_[++completed_ % max_depth], nullptr))
            pool_.give(*packet);
}

} // namespace weft::verbs
