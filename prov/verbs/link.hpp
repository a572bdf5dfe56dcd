// A link on one reliable queue pair: its packets and their credits. CmConnection connects it, RdmaReader fetches its
// rendezvous payloads, and DeviceRma carries its RMA.
//
// Flow control ensures that a send always finds a receive posted. A packet with records spends one credit, for which
// the peer has booked a receive. Until that credit is back, this side books a receive for a bare packet in answer. So
// the peer can always acknowledge and return credits, even when it has none itself.
//
// A window that starts small grows while it is used, and its sender gives the growth up again once it is idle.
#pragma once

#include "prov/util/engine/transport.hpp"
#include "prov/verbs/arrivals.hpp"
#include "prov/verbs/cm_connection.hpp"
#include "prov/verbs/device_rma.hpp"
#include "prov/verbs/exit_flush.hpp"
#include "prov/verbs/packet_reader.hpp"
#include "prov/verbs/rdma_reader.hpp"

namespace weft::verbs {

class VerbsTransport;

struct ActiveTag;
struct OwingTag;

class VerbsLink final : public Link,
                        RemoteMemory,
                        public ListNode<>,
                        public ListNode<ActiveTag>,
                        public ListNode<OwingTag>,
                        QpHandler,
                        CmConnection::Owner {
public:
    static constexpr Traits link_traits{.route = "verbs",
                                        .inline_limit = 8192,
                                        .eager_limit = 32 << 10,
                                        .commit_delivers = false,
                                        .device_rma = true,
                                        .takes_early_messages = false};

    // Dials, as CmConnection::dial() does.
    VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
              const CmParams& cm_params);
    // Accepts a connection request. If it throws, the request is still the caller's.
    VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params);
    ~VerbsLink() override;

    bool connected() const noexcept override { return cm_.state() != State::dialling; }
    Ends ends() const noexcept override { return {local_address(cm_.id()), peer_address(cm_.id())}; }

    std::byte* reserve(size_t size) noexcept override {
        return room_for(size) ? begin(Record::Type::frame, size) : nullptr;
    }
    void commit(size_t size) noexcept override { open_->size += static_cast<uint32_t>(sizeof(Record) + size); }
    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override { acks_ = count; }
    void watch_departure() noexcept override { sends_->signal(); }
    // Nothing is held back, because no thread would send it.
    void push(Urgency /*urgency*/) noexcept override { flush(); }
    uint64_t position() const noexcept override { return sends_->issued() + (open_ ? 1 : 0); }
    uint64_t departed() const noexcept override { return sends_ ? std::max(sends_->completed(), arrivals_.last()) : 0; }
    void say_goodbye() noexcept override;

    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool may_access(const fi_rma_iov& remote, bool read) noexcept override {
        return is_open() && rma_->may_access(remote, read);
    }
    Start access(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept override {
        return rma_->start(remote, local, read);
    }
    void flush_write() noexcept override { rma_->flush_write(peer_); }

    // For DeviceRma's records, which may be dropped because they are sent again when needed.
    void send_if_room(Record::Type type, Bytes body) noexcept;

    // Tells the engine what has happened. Returns false if it has to be called again.
    bool deliver() noexcept;
    // Sends what is due. Returns false if some of it has to wait for a completion.
    bool flush() noexcept;
    // For closing. Returns whether all that was sent has arrived, or never will.
    bool is_drained() noexcept;
    // Gives up credits that have gone unused since the last call, and makes the device find out whether a silent peer
    // is still there.
    void review_idleness() noexcept;
    // Ends the link if its queue pair or device has failed. It is called after an asynchronous error event.
    void check() noexcept;
    Time check_reachability(Time now) noexcept { return cm_.check_reachability(now); }
    bool is_starting() const noexcept { return cm_.state() < State::open; }

private:
    using State = CmConnection::State;

    // Packets with records and reads leave this much of the send queue free, for bare packets and the goodbye.
    static constexpr unsigned kept_requests = 6;

    bool is_open() const noexcept { return cm_.state() == State::open; }

    bool room_for(size_t size) noexcept {
        return (open_ && open_->size + sizeof(Record) + size <= packet_size) || open_packet();
    }

    std::byte* begin(Record::Type type, size_t size) noexcept {
        return put(open_->data + open_->size, Record{.type = type, .value = static_cast<uint32_t>(size)});
    }

    bool open_packet() noexcept;
    bool book_answer() noexcept;
    void seal() noexcept;
    bool send_bare(uint8_t flags, unsigned credits) noexcept;
    void send(Packet& packet, uint8_t flags, unsigned credits) noexcept;
    int8_t take_resize() noexcept;
    void give_up_credits() noexcept;
    void note_arrivals(const Packet& packet) noexcept;
    void stop_awaiting_hello() noexcept;
    bool unpack(Packet& packet) noexcept;
    bool take_record(const Record& record, Bytes body) noexcept;
    bool take_record(const Ask& ask) noexcept;
    bool take_record(const Grant& grant) noexcept;
    void take_header(const PacketHeader& header) noexcept;
    void start_reads() noexcept;
    void finish_fetches() noexcept;

    void on_received(Packet& packet) noexcept override;
    void on_sent(uint64_t number) noexcept override;
    void on_failed(ibv_wc_status status, uint64_t number) noexcept override;

    const Device& create_queue_pair(rdma_cm_id& id) override;
    void destroy_queue_pair(rdma_cm_id& id) noexcept;
    ConnectInfo connect_info() const noexcept override;
    void on_answer(const ConnectInfo& peer) override;
    // deliver() tells the engine, after all that came before.
    void on_ended() noexcept override;
    void report_to_listener() noexcept;
    void set_peer(const ConnectInfo& peer) noexcept;
    bool knows_peer() const noexcept { return peer_.window != 0; }
    void read_flush_word() noexcept;

    VerbsTransport& transport_;
    CmConnection cm_;
    // Null until there is a queue pair.
    LinkGroup* group_ = nullptr;
    LinkGroup::Lease lease_{};

    // Sending.
    Packet* open_ = nullptr;
    unsigned credits_ = 0;
    unsigned uncredited_ = 0;
    unsigned answers_booked_ = 0;
    // To be announced in the open packet.
    unsigned credits_given_up_ = 0;
    bool has_sent_ = false;
    Arrivals arrivals_;
    uint32_t acks_ = 0;
    uint32_t acks_sent_ = 0;

    // Receiving. The reader may be part of the way through the first packet.
    List<Packet> received_;
    PacketReader reader_;
    unsigned credits_owed_ = 0;
    // Since the window last grew, or review_idleness() was called.
    unsigned packets_read_ = 0;
    bool awaits_hello_ = false;
    uint32_t acks_seen_ = 0;
    bool peer_starved_ = false;
    bool heard_ = true;
    bool heard_goodbye_ = false;

    ConnectInfo peer_;
    ForkGuard fork_guard_;
    // These three are made with the queue pair.
    std::optional<SendQueue> sends_;
    std::optional<RdmaReader> rdma_reader_;
    std::optional<DeviceRma> rma_;
    ExitFlush exit_flush_;
};

} // namespace weft::verbs
