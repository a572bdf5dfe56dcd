// One reliable queue pair of a Stream: its packets and their credits. CmConnection connects it, and RdmaReader fetches
// rendezvous payloads over it.
//
// Flow control ensures that a send always finds a receive posted. A packet with records spends one credit, for which
// the peer has booked a receive. Until that credit is back, this side books a receive for a bare packet in answer. So
// the peer can always acknowledge and return credits, even when it has none itself.
//
// A window that starts small grows while it is used, and its sender gives the growth up again once it is idle.
#pragma once

#include "prov/verbs/arrivals.hpp"
#include "prov/verbs/cm_connection.hpp"
#include "prov/verbs/exit_flush.hpp"
#include "prov/verbs/link_group.hpp"
#include "prov/verbs/packet_reader.hpp"
#include "prov/verbs/rdma_reader.hpp"
#include "prov/verbs/retention.hpp"

namespace weft::verbs {

class Stream;

class Rail final : QpHandler, CmConnection::Owner {
public:
    using State = CmConnection::State;

    // Dials, as CmConnection::dial() does.
    Rail(Stream& stream, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer, const CmParams& cm_params);
    // Accepts a connection request. If it throws, the request is still the caller's.
    Rail(Stream& stream, CmEvent& request, const CmParams& cm_params);
    Rail(const Rail&) = delete;
    Rail& operator=(const Rail&) = delete;
    ~Rail();

    CmConnection& connection() noexcept { return cm_; }
    bool is_open() const noexcept { return cm_.state() == State::open; }
    bool has_opened() const noexcept { return has_opened_; }
    bool heard_goodbye() const noexcept { return heard_goodbye_; }
    // These four need a rail that has opened.
    LinkGroup& group() const noexcept { return *group_; }
    const ConnectInfo& peer() const noexcept { return peer_; }
    RdmaReader& rdma_reader() noexcept { return *rdma_reader_; }
    // The longest work request that the port allows.
    size_t max_rdma() const noexcept { return max_rdma_; }

    // How many bytes the open packet has room for, opening another if it lacks `size`. 0 if the rail is full.
    size_t room_for(size_t size) noexcept {
        return (open_ && open_->size + size <= packet_size) || open_packet() ? packet_size - open_->size : 0;
    }
    // Where the next bytes go. It follows a room_for() that was not 0.
    std::byte* tail() const noexcept { return open_->data + open_->size; }
    void commit(size_t size) noexcept { open_->size += static_cast<uint32_t>(size); }
    // Sends the open packet, with the next flush().
    void seal() noexcept;
    // Every packet with records is kept there from now on.
    void retain_in(Retention& retention) noexcept { retention_ = &retention; }

    // As in Link.
    void acknowledge(uint32_t count) noexcept { acks_ = count; }
    void watch_departure() noexcept { sends_->signal(); }
    uint64_t position() const noexcept { return sends_->issued() + (open_ ? 1 : 0); }
    uint64_t departed() const noexcept { return sends_ ? std::max(sends_->completed(), arrivals_.last()) : 0; }
    void say_goodbye() noexcept;

    // Sends what is due. Returns false if some of it has to wait for a completion.
    bool flush() noexcept;
    void start_reads() noexcept;

    // Gives the stream what has come. Returns false if it has to be called again.
    bool read_packets() noexcept;
    // How many packets with records have been read.
    uint64_t packets_received() const noexcept { return packets_received_; }
    // Drops the records of so many packets that follow the one being read.
    void skip(uint64_t packets) noexcept { duplicates_ = packets; }
    // For a rail that has ended: takes in the last of its completions, after which the device acknowledges no more.
    void stop() noexcept;
    // The device touches no buffer for this rail afterwards.
    void stop_queue_pair() noexcept;
    // For an FI_EP_MSG connection that has yet to be reported. It may destroy the stream.
    void report_to_listener() noexcept;

    // Whether the peer may lack anything but the goodbye.
    bool has_undelivered() const noexcept { return departed() < last_needed_; }
    // For closing. Returns whether all that was sent has arrived.
    bool is_drained() noexcept;
    // Gives up credits that have gone unused since the last call, and makes the device find out whether a silent peer
    // is still there.
    void review_idleness() noexcept;
    // Ends the rail if its queue pair or device has failed. It is called after an asynchronous error event.
    void check() noexcept;
    bool is_port_down() const noexcept;

private:
    // Packets with records and reads leave this much of the send queue free, for bare packets and the goodbye.
    static constexpr unsigned kept_requests = 6;

    void open() noexcept;
    bool open_packet(bool urgent = false) noexcept;
    bool book_answer() noexcept;
    bool send_bare(uint8_t flags, unsigned credits) noexcept;
    void send_goodbye() noexcept;
    void send(Packet& packet, uint8_t flags, unsigned credits) noexcept;
    int8_t take_resize() noexcept;
    void give_up_credits() noexcept;
    void note_arrivals(const Packet& packet) noexcept;
    bool unpack(Packet& packet) noexcept;
    void take_header(const PacketHeader& header) noexcept;

    void on_received(Packet& packet) noexcept override;
    void on_sent(uint64_t number) noexcept override;
    void on_failed(ibv_wc_status status, uint64_t number) noexcept override;

    const Device& create_queue_pair(rdma_cm_id& id) override;
    void destroy_queue_pair(rdma_cm_id& id) noexcept;
    ConnectInfo connect_info() const noexcept override;
    void on_answer(const ConnectInfo& peer) override;
    // The stream hears of it after all that came before.
    void on_ended() noexcept override;
    void set_peer(const ConnectInfo& peer) noexcept;
    bool knows_peer() const noexcept { return peer_.window != 0; }
    void read_flush_word() noexcept;

    Stream& stream_;
    CmConnection cm_;
    // Null until there is a queue pair.
    LinkGroup* group_ = nullptr;
    LinkGroup::Lease lease_{};
    size_t max_rdma_ = 0;
    bool has_opened_ = false;

    // Sending.
    Packet* open_ = nullptr;
    Retention* retention_ = nullptr;
    unsigned credits_ = 0;
    unsigned uncredited_ = 0;
    unsigned answers_booked_ = 0;
    // To be announced in the open packet.
    unsigned credits_given_up_ = 0;
    bool has_sent_ = false;
    // There was no packet for it.
    bool goodbye_due_ = false;
    // The last request with records or a new acknowledgement.
    uint64_t last_needed_ = 0;
    Arrivals arrivals_;
    uint32_t acks_ = 0;
    uint32_t acks_sent_ = 0;

    // Receiving. The reader may be part of the way through the first packet.
    List<Packet> received_;
    PacketReader reader_;
    uint64_t packets_received_ = 0;
    uint64_t duplicates_ = 0;
    unsigned credits_owed_ = 0;
    // Since the window last grew, or review_idleness() was called.
    unsigned packets_read_ = 0;
    uint32_t acks_seen_ = 0;
    bool peer_starved_ = false;
    bool heard_ = true;
    bool heard_goodbye_ = false;

    ConnectInfo peer_;
    ForkGuard fork_guard_;
    // These two are made with the queue pair.
    std::optional<SendQueue> sends_;
    std::optional<RdmaReader> rdma_reader_;
    ExitFlush exit_flush_;
};

// A stream's rails: that of the endpoints' names, and that of their second ports. Either may be null.
using Rails = std::array<std::unique_ptr<Rail>, 2>;

} // namespace weft::verbs
