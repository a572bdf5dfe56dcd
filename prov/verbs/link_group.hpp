// What some of an endpoint's links on one device share: a completion queue, packets, and an SRQ if the device has them.
// It also decides each link's window, which is how many packets the peer may have in flight.
#pragma once

#include "prov/verbs/completions.hpp"
#include "prov/verbs/receive_queue.hpp"
#include "prov/verbs/send_queue.hpp"

#include <list>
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

class LinkGroup {
public:
    // Two credits to use, and one that the receiver holds back for an acknowledgement. A handshake needs all three.
    static constexpr unsigned small_window = 3;

    // What a link holds for as long as it lives.
    struct Lease {
        ReceiveQueue* receives = nullptr;
        // Where the device has no SRQ.
        std::unique_ptr<ReceiveQueue> own_queue;
        unsigned window = 0;
        // The part of the window that is from the group's pool.
        unsigned pooled = 0;
        // How many bare packets it may await without booking more.
        unsigned standing_answers = 0;
        std::unique_ptr<Device::LastReceive> last_receive;
    };

    // The device may allow fewer links. With `small_windows`, they start at small_window and grow with use, if the
    // device has an SRQ and retries a send that finds no receive.
    LinkGroup(std::shared_ptr<Device> device, size_t links, bool small_windows);

    Device& device() const noexcept { return *device_; }
    const std::shared_ptr<Device>& shared_device() const noexcept { return device_; }
    Completions& completions() noexcept { return completions_; }
    PacketPool& outgoing() noexcept { return outgoing_; }
    // Such a group's links may overbook receives for bare packets.
    bool has_small_windows() const noexcept { return small_windows_; }
    bool has_room() const noexcept;
    // Whether it should be replaced: it has no links, and has failed or lost receives to destroyed queue pairs.
    bool is_spent() const noexcept { return links_ == 0 && (lost_ != 0 || broken()); }
    bool broken() const noexcept { return (shared_ && shared_->broken()) || completions_.broken(); }

    // Gives the identifier a queue pair, whose completions go to `handler`.
    Lease join(rdma_cm_id& id, QpHandler& handler);
    // Takes the queue pair away, and stops it. Unless the peer has said goodbye it may hold a receive of the SRQ, and
    // is then destroyed by destroy_stopped(). But one that `is_reading` into the program's buffers goes at once.
    void leave(rdma_cm_id& id, Lease lease, bool said_goodbye, bool is_reading) noexcept;
    // Destroys the queue pairs that the device has finished with, or has said nothing of for long.
    void destroy_stopped(Time now) noexcept;
    // Doubles a small window, as far as FI_VERBS_RX_SIZE and the pool allow. Returns by how much it has grown.
    unsigned grow_window(Lease& lease) noexcept;
    // By at most what is pooled.
    void shrink_window(Lease& lease, unsigned count) noexcept;

    // As join() and leave(), for an RmaQp's queue pair, which receives nothing.
    void attach(const ibv_qp& pair, QpHandler& handler) { handlers_.emplace(pair.qp_num, &handler); }
    void detach(Owned<ibv_qp> pair) noexcept;

    // Null if all are in flight.
    Packet* take_packet() noexcept {
        const bool may_take = outgoing_.total() - outgoing_.spare() < max_in_flight &&
                              (outgoing_.spare() > kept_spare || outgoing_.try_grow(1));
        return may_take ? &outgoing_.take() : nullptr;
    }
    // For handshakes and bare packets, which can't wait behind other links' data.
    Packet* take_urgent_packet() noexcept {
        return outgoing_.spare() != 0 || outgoing_.try_grow(1) ? &outgoing_.take() : nullptr;
    }

    // Hands one batch of completions to the handlers. Returns whether there were any.
    bool reap() noexcept;
    void reap_all() noexcept;

    // The flush word's first byte is 1, for peers to read. The others are the targets of this side's such reads.
    void describe_flush_word(ConnectInfo& connect_info) const noexcept;
    ibv_sge flush_buffer() const noexcept { return flush_byte(1); }
    ibv_sge exit_flush_buffer() const noexcept { return flush_byte(2); }

private:
    static constexpr size_t max_in_flight = 512;
    // For urgent packets: how far the pool may grow beyond that, and what is left if memory keeps it from growing.
    static constexpr size_t reserved_packets = 128;
    static constexpr size_t kept_spare = 2;

    struct Size {
        size_t links;
        size_t receives;
        // How many of those are shared out among the windows.
        unsigned pool;
    };

    struct StoppedPair {
        Lease lease;
        Owned<ibv_qp> pair;
        Time deadline;
    };

    size_t requests_per_link() const noexcept {
        return SendQueue::depth_on(*device_) + SendQueue::depth_on(*device_, SendQueue::rma_depth);
    }
    unsigned first_window() const noexcept { return small_windows_ ? small_window : full_window_; }
    unsigned standing_answers() const noexcept { return small_windows_ ? small_window : 4; }
    // What a link books besides its window. With a full window that is its standing answers, a ConnectInfo and the
    // goodbye. With a small one those take receives that the group's windows aren't using.
    unsigned overhead() const noexcept { return small_windows_ ? 0 : standing_answers() + 2; }

    template <class DestroyPair>
    void remove(uint32_t pair, DestroyPair destroy) noexcept;
    ibv_sge flush_byte(size_t index) const noexcept;
    bool stop(rdma_cm_id& id, Lease& lease) noexcept;
    void release(const Lease& lease, bool may_have_lost_receive) noexcept;
    Size fit(size_t links) const noexcept;
    size_t own_queue_size(unsigned window) const noexcept;
    unsigned book_window(ReceiveQueue& receives, unsigned wanted) const;
    void hand_over(const ibv_wc& completion) noexcept;

    std::shared_ptr<Device> device_;
    bool small_windows_;
    unsigned full_window_;
    Size size_;
    unsigned pool_left_;
    RegisteredMemory flush_word_;
    PacketPool outgoing_;
    Completions completions_;
    std::optional<ReceiveQueue> shared_;
    std::list<StoppedPair> stopped_;
    // With the stopped ones.
    size_t links_ = 0;
    // Receives that destroyed queue pairs may have taken with them. They stay booked.
    size_t lost_ = 0;
    std::unordered_map<uint32_t, QpHandler*> handlers_;
    std::pair<uint32_t, QpHandler*> last_heard_{};
};

} // namespace weft::verbs
