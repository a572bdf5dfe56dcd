#include "prov/verbs/link_group.hpp"

#include "prov/util/base/error.hpp"
#include "src/settings.hpp"

#include <algorithm>

namespace weft::verbs {
namespace {

// The first links share this pool out among their windows, so that a few peers run at full speed.
constexpr unsigned pool_of_full_windows = 256;
constexpr unsigned largest_window = 128;
// What a group's small windows may grow by, in all.
constexpr unsigned pool_of_small_windows = 2048;
// For a full window when memory is short.
constexpr unsigned shortest_full_window = 4;
// Not every driver reports IBV_EVENT_QP_LAST_WQE_REACHED.
constexpr milliseconds wait_for_last_receive(10000);
constexpr size_t batch = ReceiveQueue::batch;

} // namespace

LinkGroup::LinkGroup(std::shared_ptr<Device> device, size_t links, bool small_windows)
    : device_(std::move(device)), small_windows_(small_windows && device_->has_srq() && !device_->is_iwarp()),
      full_window_(static_cast<unsigned>(settings::verbs_rx_size.get())), size_(fit(links)), pool_left_(size_.pool),
      flush_word_(*device_, 3, device_->read_target_access() | IBV_ACCESS_REMOTE_READ),
      outgoing_(*device_, packet_size, max_in_flight + reserved_packets),
      completions_(*device_, size_.receives + size_.links * requests_per_link()) {
    if (device_->has_srq())
        shared_.emplace(*device_, size_.receives).create_srq(*device_);
    outgoing_.grow(1);
    flush_word_.data()[0] = std::byte{1};
}

// A link needs room for its window, and for the answers to what it sends itself. The completion queue can't overrun
// even if every request of every link is flushed at once.
LinkGroup::Size LinkGroup::fit(size_t links) const noexcept {
    const ibv_device_attr& limits = device_->limits();
    const auto entries = static_cast<size_t>(limits.max_cqe);
    const size_t most = device_->has_srq() ? std::min<size_t>(limits.max_srq_wr, entries / 2) : entries / 2;
    const size_t pool = std::min<size_t>(small_windows_ ? pool_of_small_windows : pool_of_full_windows, most / 4);
    const size_t per_link = small_windows_ ? 2 * size_t{small_window} : own_queue_size(full_window_);
    links = std::min({links, std::max<size_t>((most - 2 * pool) / per_link, 1),
                      (entries - 2 * pool) / (per_link + requests_per_link())});
    return {links, std::min(links * per_link + 2 * pool, most), static_cast<unsigned>(pool)};
}

size_t LinkGroup::own_queue_size(unsigned window) const noexcept {
    return 2 * size_t{window + overhead()} + batch;
}

bool LinkGroup::has_room() const noexcept {
    if (broken() || links_ == size_.links)
        return false;
    if (!shared_)
        return own_queue_size(full_window_) <= std::min<size_t>(size_.receives, device_->limits().max_qp_wr);
    return shared_->booked() + first_window() + overhead() + batch <= size_.receives;
}

// Returns the window that it could afford.
unsigned LinkGroup::book_window(ReceiveQueue& receives, unsigned wanted) const {
    for (unsigned window = wanted;; window = std::max(window / 2, shortest_full_window)) {
        try {
            if (receives.booked() + window + overhead() + batch <= receives.capacity() ||
                window <= shortest_full_window) {
                receives.book(window + overhead());
                return window;
            }
        } catch (const Error&) {
            if (window <= shortest_full_window)
                throw;
        }
    }
}

LinkGroup::Lease LinkGroup::join(rdma_cm_id& id, QpHandler& handler) {
    const unsigned bonus =
        small_windows_ ? 0 : std::min(pool_left_ / 2, largest_window - std::min(largest_window, full_window_));
    Lease lease{.standing_answers = standing_answers(), .last_receive = std::make_unique<Device::LastReceive>()};
    ibv_qp_init_attr wanted{.qp_context = lease.last_receive.get(),
                            .send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .srq = shared_ ? shared_->srq() : nullptr,
                            .cap = {SendQueue::depth_on(*device_), 0, 1, 0, device_->max_inline()},
                            .qp_type = IBV_QPT_RC};
    if (!shared_) {
        wanted.cap.max_recv_wr = std::min<uint32_t>(own_queue_size(full_window_ + bonus), device_->limits().max_qp_wr);
        wanted.cap.max_recv_sge = 1;
        lease.own_queue = std::make_unique<ReceiveQueue>(*device_, wanted.cap.max_recv_wr);
    }
    lease.receives = shared_ ? &*shared_ : lease.own_queue.get();
    lease.window = book_window(*lease.receives, first_window() + bonus);
    try {
        device_->create_queue_pair(id, wanted);
        handlers_.emplace(id.qp->qp_num, &handler);
    } catch (...) {
        if (id.qp)
            cm.destroy_qp(&id);
        lease.receives->unbook(lease.window + overhead());
        throw;
    }
    if (lease.own_queue)
        lease.own_queue->attach(*id.qp);
    // A receive queue that memory left half empty still counts in full against the completion queue.
    lease.pooled = lease.own_queue ? bonus : lease.window - std::min(lease.window, first_window());
    pool_left_ -= lease.pooled;
    ++links_;
    return lease;
}

unsigned LinkGroup::grow_window(Lease& lease) noexcept {
    const unsigned wanted = std::min(2 * lease.window, std::max(lease.window, full_window_));
    const unsigned count = std::min({wanted - lease.window, pool_left_, PacketHeader::max_resize});
    if (count == 0 || !lease.receives->try_book(count))
        return 0;
    pool_left_ -= count;
    lease.pooled += count;
    lease.window += count;
    return count;
}

void LinkGroup::shrink_window(Lease& lease, unsigned count) noexcept {
    lease.receives->unbook(count);
    pool_left_ += count;
    lease.pooled -= count;
    lease.window -= count;
}

template <class DestroyPair>
void LinkGroup::remove(uint32_t pair, DestroyPair destroy) noexcept {
    handlers_.erase(pair);
    last_heard_ = {};
    // Some devices drop a destroyed queue pair's completions, and the packets with them. Others keep them, and may
    // give its number to the next.
    reap_all();
    destroy();
    reap_all();
}

void LinkGroup::detach(Owned<ibv_qp> pair) noexcept {
    remove(pair->qp_num, [&] { pair.reset(); });
}

// The lease's own queue lasts until its last completions have been read.
void LinkGroup::leave(rdma_cm_id& id, Lease lease, bool said_goodbye, bool is_reading) noexcept {
    if (shared_ && !said_goodbye && !is_reading && stop(id, lease))
        return;
    remove(id.qp->qp_num, [&] { cm.destroy_qp(&id); });
    release(lease, shared_ && !said_goodbye);
}

// Returns false if the queue pair has to be destroyed at once. On iWARP it can't outlive its identifier.
bool LinkGroup::stop(rdma_cm_id& id, Lease& lease) noexcept {
    ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
    if (device_->is_iwarp() || ibv.modify_qp(id.qp, &stopped, IBV_QP_STATE) != 0)
        return false;
    try {
        stopped_.emplace_back();
    } catch (const std::bad_alloc&) {
        return false;
    }
    handlers_.erase(id.qp->qp_num);
    last_heard_ = {};
    stopped_.back() = {std::move(lease), Owned<ibv_qp>(std::exchange(id.qp, nullptr)),
                       coarse_now() + wait_for_last_receive};
    return true;
}

void LinkGroup::destroy_stopped(Time now) noexcept {
    stopped_.remove_if([&](StoppedPair& stopped) {
        const bool finished = *stopped.lease.last_receive;
        if (!finished && now < stopped.deadline && !broken())
            return false;
        detach(std::move(stopped.pair));
        release(stopped.lease, !finished);
        return true;
    });
}

void LinkGroup::release(const Lease& lease, bool may_have_lost_receive) noexcept {
    --links_;
    const unsigned lost = may_have_lost_receive ? 1 : 0;
    lost_ += lost;
    lease.receives->unbook(lease.window + overhead() - lost);
    pool_left_ += lease.pooled;
}

bool LinkGroup::reap() noexcept {
    Completions::Batch room; // NOLINT(*-member-init)
    const std::span<const ibv_wc> completions = completions_.poll(room);
    for (const ibv_wc& completion : completions)
        hand_over(completion);
    return !completions.empty();
}

// The loop is bounded: no credits are returned during it, so each peer can send at most its window.
void LinkGroup::reap_all() noexcept {
    while (reap()) {
    }
}

// Of a failed completion only the status, the queue pair and the identifier are valid.
void LinkGroup::hand_over(const ibv_wc& completion) noexcept {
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
    else if (packet && shared_)
        shared_->recycle(*packet);
    else if (handler)
        handler->on_sent(completion.wr_id);
}

void LinkGroup::describe_flush_word(ConnectInfo& connect_info) const noexcept {
    connect_info.flush_address = reinterpret_cast<uintptr_t>(flush_word_.data());
    connect_info.flush_key = flush_word_.region().rkey;
}

ibv_sge LinkGroup::flush_byte(size_t index) const noexcept {
    return {reinterpret_cast<uintptr_t>(flush_word_.data() + index), 1, flush_word_.region().lkey};
}

} // namespace weft::verbs
