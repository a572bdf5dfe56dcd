#include "prov/verbs/srq_group.hpp"

#include "prov/util/base/error.hpp"
#include "src/settings.hpp"

#include <algorithm>

namespace weft::verbs {
namespace {

// The first links share these receives out among their windows, so that a few peers run at full speed.
constexpr unsigned bonus_receives = 256;
constexpr unsigned largest_window = 128;
// When memory is short.
constexpr unsigned smallest_window = 4;
constexpr size_t max_outgoing = 512;

} // namespace

SrqGroup::SrqGroup(std::shared_ptr<Device> device, Reactor& reactor, size_t links)
    : device_(std::move(device)), window_(static_cast<unsigned>(settings::verbs_rx_size.get())), size_(fit(links)),
      bonus_left_(std::min<size_t>(bonus_receives, size_.receives / 4)),
      flush_word_(*device_, 2, device_->read_target_access() | IBV_ACCESS_REMOTE_READ),
      incoming_(*device_, packet_size, size_.receives), outgoing_(*device_, packet_size, max_outgoing),
      completions_(*device_, reactor, size_.receives + size_.links * requests_per_link()) {
    ibv_srq_init_attr wanted{.attr = {.max_wr = static_cast<uint32_t>(size_.receives), .max_sge = 1}};
    receives_.reset(created(ibv.create_srq(device_->domain(), &wanted), "create a shared receive queue"));
    outgoing_.grow(1);
    flush_word_.data()[0] = std::byte{1};
}

// The completion queue can't overrun even if every request of every link is flushed at once.
SrqGroup::Size SrqGroup::fit(size_t links) const {
    const ibv_device_attr& limits = device_->limits();
    const auto entries = static_cast<size_t>(limits.max_cqe);
    const size_t receives = std::min({links * 2 * (window_ + overhead) + 2 * size_t{bonus_receives},
                                      static_cast<size_t>(limits.max_srq_wr), entries / 2});
    return {std::min(links, (entries - receives) / requests_per_link()), receives};
}

bool SrqGroup::has_room() const noexcept {
    return !broken() && links_ < size_.links && booked_ + window_ + overhead + batch <= size_.receives;
}

// Returns the window that it could afford.
unsigned SrqGroup::book_window(unsigned wanted) {
    for (unsigned window = wanted;; window = std::max(window / 2, smallest_window)) {
        try {
            if (const size_t needed = booked_ + window + overhead + batch; needed > incoming_.total())
                incoming_.grow(needed - incoming_.total());
        } catch (const Error&) {
            if (window <= smallest_window)
                throw;
            continue;
        }
        post_receives();
        booked_ += window + overhead;
        return window;
    }
}

SrqGroup::Lease SrqGroup::join(rdma_cm_id& id, QpHandler& handler) {
    const unsigned bonus = std::min(bonus_left_ / 2, largest_window - std::min(largest_window, window_));
    const unsigned window = book_window(window_ + bonus);
    try {
        ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                                .recv_cq = completions_.get(),
                                .srq = receives_.get(),
                                .cap = {SendQueue::depth_on(*device_), 0, 1, 0, device_->max_inline()},
                                .qp_type = IBV_QPT_RC};
        device_->create_queue_pair(id, wanted);
        handlers_.emplace(id.qp->qp_num, &handler);
    } catch (...) {
        if (id.qp)
            cm.destroy_qp(&id);
        unbook(window + overhead);
        throw;
    }
    const Lease lease{window, window - std::min(window, window_)};
    bonus_left_ -= lease.bonus;
    ++links_;
    return lease;
}

template <class DestroyPair>
void SrqGroup::remove(uint32_t pair, DestroyPair destroy) noexcept {
    handlers_.erase(pair);
    last_heard_ = {};
    // Some devices drop a destroyed queue pair's completions, and the packets with them. Others keep them, and may
    // give its number to the next.
    reap_all();
    destroy();
    reap_all();
}

void SrqGroup::detach(Owned<ibv_qp> pair) noexcept {
    remove(pair->qp_num, [&] { pair.reset(); });
}

void SrqGroup::leave(rdma_cm_id& id, Lease lease, bool said_goodbye) noexcept {
    remove(id.qp->qp_num, [&] { cm.destroy_qp(&id); });
    --links_;
    unbook(lease.window + overhead - (said_goodbye ? 0 : 1));
    bonus_left_ += lease.bonus;
}

bool SrqGroup::grow() noexcept {
    if (!incoming_.try_grow(1))
        return false;
    post_receives();
    return true;
}

bool SrqGroup::reap() noexcept {
    Completions::Batch room; // NOLINT(*-member-init)
    const std::span<const ibv_wc> completions = completions_.poll(room);
    for (const ibv_wc& completion : completions)
        hand_over(completion);
    return !completions.empty();
}

// The loop is bounded: no credits are returned during it, so each peer can send at most its window.
void SrqGroup::reap_all() noexcept {
    while (reap()) {
    }
}

// Of a failed completion only the status, the queue pair and the identifier are valid.
void SrqGroup::hand_over(const ibv_wc& completion) noexcept {
    if (last_heard_.first != completion.qp_num || !last_heard_.second) {
        const auto found = handlers_.find(completion.qp_num);
        last_heard_ = {completion.qp_num, found != handlers_.end() ? found->second : nullptr};
    }
    QpHandler* handler = last_heard_.second;
    if (handler && completion.status != IBV_WC_SUCCESS) [[unlikely]]
        std::exchange(handler, nullptr)->on_failed(completion.status, completion.wr_id);
    Packet* packet = PacketPool::received_by(completion);
    if (packet && handler)
        handler->on_received(*packet);
    else if (packet)
        recycle(*packet);
    else if (handler)
        handler->on_sent(completion.wr_id);
}

void SrqGroup::describe_flush_word(ConnectInfo& connect_info) const noexcept {
    connect_info.flush_address = reinterpret_cast<uintptr_t>(flush_word_.data());
    connect_info.flush_key = flush_word_.region().rkey;
}

ibv_sge SrqGroup::flush_buffer() const noexcept {
    return {reinterpret_cast<uintptr_t>(flush_word_.data() + 1), 1, flush_word_.region().lkey};
}

} // namespace weft::verbs
