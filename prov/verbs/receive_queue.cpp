#include "prov/verbs/receive_queue.hpp"

namespace weft::verbs {

void ReceiveQueue::create_srq(const Device& device) {
    ibv_srq_init_attr wanted{.attr = {.max_wr = static_cast<uint32_t>(capacity_), .max_sge = 1}};
    srq_.reset(
        device.create_queue("create a shared receive queue", [&] { return ibv.create_srq(device.domain(), &wanted); }));
}

void ReceiveQueue::attach(ibv_qp& pair) noexcept {
    pair_ = &pair;
    post();
}

void ReceiveQueue::book(size_t count) {
    if (const size_t needed = std::min(booked_ + count + batch, capacity_); needed > packets_.total())
        packets_.grow(needed - packets_.total());
    post();
    booked_ += count;
}

bool ReceiveQueue::grow(size_t count) noexcept {
    if (!packets_.try_grow(booked_ + count + batch - packets_.total()))
        return false;
    post();
    return true;
}

void ReceiveQueue::post() noexcept {
    if (srq_)
        post_failed_ |= !packets_.post_spares(*srq_);
    else if (pair_)
        post_failed_ |= !packets_.post_spares(*pair_);
}

} // namespace weft::verbs
