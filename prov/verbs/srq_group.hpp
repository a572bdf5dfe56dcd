// What some of an endpoint's links on one device share: a completion queue, a receive queue, and packets.
// Links book receives before they let a peer send. At least that many packets are always either posted, or received
// and waiting for a link to read them.
#pragma once

#include "prov/verbs/completions.hpp"
#include "prov/verbs/send_queue.hpp"
#include "prov/verbs/wire.hpp"

#include <unordered_map>

namespace weft::verbs {

// Takes a queue pair's completions. It must neither call the engine nor poll.
class QpHandler {
public:
    virtual void on_received(Packet& packet) noexcept = 0;
    virtual void on_sent(uint64_t number) noexcept = 0;
    virtual void on_failed(ibv_wc_status status, uint64_t number) noexcept = 0;

protected:
    ~QpHandler() = default;
};

class SrqGroup {
public:
    // What a link holds for as long as it lives.
    struct Lease {
        unsigned window;
        unsigned bonus;
    };

    // A link books these besides its window: for a ConnectInfo, the goodbye, and answers to its first packets.
    static constexpr unsigned standing_answers = 4;
    static constexpr unsigned overhead = standing_answers + 2;

    // The device may allow fewer links.
    SrqGroup(std::shared_ptr<Device> device, Reactor& reactor, size_t links);

    Device& device() const noexcept { return *device_; }
    Completions& completions() noexcept { return completions_; }
    PacketPool& outgoing() noexcept { return outgoing_; }
    bool has_room() const noexcept;
    // Whether it should be replaced: it has no links, and has failed or lost receives to destroyed queue pairs.
    bool is_spent() const noexcept { return links_ == 0 && (booked_ != 0 || broken()); }
    bool broken() const noexcept { return post_failed_ || completions_.broken(); }

    // Gives the identifier a queue pair, whose completions go to `handler`.
    Lease join(rdma_cm_id& id, QpHandler& handler);
    // Destroys the queue pair. Unless the peer has said goodbye, it may take a half-filled receive with it.
    void leave(rdma_cm_id& id, Lease lease, bool said_goodbye) noexcept;

    // The same for an RmaQp's queue pair, which receives nothing.
    void attach(const ibv_qp& pair, QpHandler& handler) { handlers_.emplace(pair.qp_num, &handler); }
    void detach(Owned<ibv_qp> pair) noexcept;

    bool book() noexcept {
        if (booked_ + batch >= incoming_.total() && !grow())
            return false;
        ++booked_;
        return true;
    }

    void unbook(size_t count) noexcept { booked_ -= count; }

    void recycle(Packet& packet) noexcept {
        incoming_.give(packet);
        if (incoming_.spare() >= batch)
            post_receives();
    }

    // Null if all are in flight.
    Packet* take_packet() noexcept {
        return outgoing_.spare() != 0 || outgoing_.try_grow(1) ? &outgoing_.take() : nullptr;
    }

    // Hands one batch of completions to the handlers. Returns whether there were any.
    bool reap() noexcept;
    void reap_all() noexcept;

    // The flush word's first byte is 1, for peers to read. The second is the target of this side's such reads.
    void describe_flush_word(ConnectInfo& connect_info) const noexcept;
    ibv_sge flush_buffer() const noexcept;

private:
    // Receives are posted this many at a time, so the pool has as many beyond what is booked.
    static constexpr size_t batch = PacketPool::step;

    struct Size {
        size_t links;
        size_t receives;
    };

    size_t requests_per_link() const noexcept {
        return SendQueue::depth_on(*device_) + SendQueue::depth_on(*device_, SendQueue::rma_depth);
    }

    template <class DestroyPair>
    void remove(uint32_t pair, DestroyPair destroy) noexcept;
    Size fit(size_t links) const;
    unsigned book_window(unsigned wanted);
    bool grow() noexcept;
    void post_receives() noexcept { post_failed_ |= !incoming_.post_spares(*receives_); }
    void hand_over(const ibv_wc& completion) noexcept;

    std::shared_ptr<Device> device_;
    unsigned window_;
    Size size_;
    unsigned bonus_left_;
    RegisteredMemory flush_word_;
    PacketPool incoming_;
    PacketPool outgoing_;
    Completions completions_;
    Owned<ibv_srq> receives_;
    size_t links_ = 0;
    size_t booked_ = 0;
    bool post_failed_ = false;
    std::unordered_map<uint32_t, QpHandler*> handlers_;
    std::pair<uint32_t, QpHandler*> last_heard_{};
};

} // namespace weft::verbs
