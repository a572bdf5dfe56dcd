// One reliable queue pair. link.cpp has its traffic, fetch.cpp its large messages, rma.cpp its use of RMA queue pairs,
// and lifetime.cpp its start and end.
//
// A send never finds the peer without a receive. A packet with records takes one of the credits that the peer has
// booked receives for. Until that credit is back, this side keeps a receive booked for a bare answer, so the peer
// can always acknowledge and return credits, whatever it has left itself.
#pragma once

#include "prov/util/engine/transport.hpp"
#include "prov/verbs/packet_reader.hpp"
#include "prov/verbs/reachability_probe.hpp"
#include "prov/verbs/rma_qp.hpp"

namespace weft::verbs {

class VerbsTransport;

struct ActiveTag;
struct OwingTag;
struct ProcessTag;

class VerbsLink final : public Link,
                        RemoteMemory,
                        public ListNode<>,
                        public ListNode<ActiveTag>,
                        public ListNode<OwingTag>,
                        public ListNode<ProcessTag>,
                        QpHandler,
                        CmHandler {
public:
    static constexpr Traits link_traits{.route = "verbs",
                                        .inline_limit = 8192,
                                        .eager_limit = 32 << 10,
                                        .commit_delivers = false,
                                        .device_rma = true,
                                        .takes_early_messages = false};

    // Hears how an FI_EP_MSG connection turns out. Each call may destroy the link.
    class CmListener {
    public:
        // It must give the link to the engine.
        virtual void on_established(std::string_view data) noexcept = 0;
        virtual void on_declined(std::string_view data) noexcept = 0;
        virtual void on_broken(int error, const char* cause) noexcept = 0;

    protected:
        ~CmListener() = default;
    };

    // Empty for a link that is the engine's from the start.
    struct CmParams {
        CmListener* listener;
        // First ours, then the answer's.
        ConnectionData data;
    };

    // Dials from an identifier that is bound.
    VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& peer, const CmParams& cm_params);
    // Accepts a connection request. If it throws, the request is still the caller's.
    VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params);
    ~VerbsLink() override;

    bool connected() const noexcept override { return stage_ != Stage::dialling; }
    Ends ends() const noexcept override { return {local_address(*id_), peer_address(*id_)}; }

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
    uint64_t departed() const noexcept override { return sends_ ? sends_->completed() : 0; }
    void say_goodbye() noexcept override;

    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool may_access(const fi_rma_iov& remote, bool read) noexcept override;
    Start access(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept override {
        return rma_qp_->start(remote, local, read);
    }

    // Tells the engine what has happened. Returns false if it has to be called again.
    bool deliver() noexcept;
    // Sends what is due. Returns false if some of it has to wait for a completion.
    bool flush() noexcept;
    // For closing. Returns whether all that was sent has arrived, or never will.
    bool is_drained() noexcept;
    // Makes the device find out whether a silent peer is still there.
    void send_keepalive() noexcept;
    // After an alarm from the device.
    void check() noexcept;
    // Sends a probe after a slow dial, and ends one whose probe has had no answer. Returns when to call it again.
    Time check_reachability(Time now) noexcept;
    bool is_starting() const noexcept { return stage_ < Stage::open; }

    // At exit: waits a moment for what the process has sent to arrive.
    static void finish_all() noexcept;

private:
    enum class Stage : uint8_t {
        dialling,
        // It has accepted. On iWARP the dialler must send first.
        accepted,
        open,
        // Nothing more is sent.
        closing,
    };

    struct Fetch : ListNode<> {
        wire::RmaIov from;
        Buffers to;
        Pins pins;
        size_t asked = 0;
        // The number of its last read, once that is posted.
        uint64_t last = UINT64_MAX;
    };

    // Of the send queue, what packets with records and reads leave to bare packets and the goodbye.
    static constexpr unsigned kept_requests = 6;

    bool room_for(size_t size) noexcept {
        return (open_ && open_->size + sizeof(Record) + size <= packet_size) || open_packet();
    }

    std::byte* begin(Record::Type type, size_t size) noexcept {
        return put(open_->data + open_->size, Record{.type = type, .value = static_cast<uint32_t>(size)});
    }

    bool open_packet() noexcept;
    bool book_answer() noexcept;
    void seal() noexcept;
    bool send_bare(uint16_t flags, unsigned credits) noexcept;
    void send(Packet& packet, uint16_t flags, unsigned credits) noexcept;
    bool unpack(Packet& packet) noexcept;
    bool take_record(const Record& record, Bytes body) noexcept;
    bool take_record(const Ask& ask) noexcept;
    bool take_record(const Grant& grant) noexcept;
    void take_header(const PacketHeader& header) noexcept;
    void start_reads() noexcept;
    void finish_fetches() noexcept;
    template <class Body>
    void send_if_room(Record::Type type, const Body& body) noexcept;
    void on_ask(const Ask& ask) noexcept;
    void on_grant(const Grant& grant) noexcept;
    void finish_accesses() noexcept;
    void give_up_rma_qp(const char* cause) noexcept;

    void on_received(Packet& packet) noexcept override;
    void on_sent(uint64_t number) noexcept override;
    void on_failed(ibv_wc_status status, uint64_t number) noexcept override;
    void on_event(CmEvent& event) noexcept override;
    void advance(const CmEvent& event);
    void on_rejected(const CmEvent& event) noexcept;
    void create_queue_pair(rdma_cm_id& id);
    void destroy_queue_pair(rdma_cm_id& id) noexcept;
    ConnectInfo connect_info() const noexcept;
    template <class Data>
    rdma_conn_param parameters(const Data& data) const noexcept;
    void send_connect_info();
    void report_to_listener() noexcept;
    void meet(const ConnectInfo& peer) noexcept;
    milliseconds half_timeout() const noexcept;
    void read_flush_word() noexcept;
    // The engine is told once it has had all that came before. The first cause stands.
    void end(int error, const char* cause) noexcept;

    VerbsTransport& transport_;
    Stage stage_;
    SrqGroup* group_ = nullptr;
    SrqGroup::Lease lease_{};
    Owned<rdma_cm_id> id_;

    // Sending.
    Packet* open_ = nullptr;
    unsigned credits_ = 0;
    unsigned uncredited_ = 0;
    unsigned answers_booked_ = SrqGroup::standing_answers;
    uint32_t acks_ = 0;
    uint32_t acks_sent_ = 0;
    // Read at exit, by any thread.
    std::atomic<bool> has_sent_{false};

    // Receiving. The reader may be part of the way through the first packet.
    List<Packet> received_;
    PacketReader reader_;
    unsigned credits_owed_ = 0;
    uint32_t acks_seen_ = 0;
    bool peer_starved_ = false;
    bool heard_ = true;
    bool heard_goodbye_ = false;

    List<Fetch> fetches_;
    // The first whose reads are not all posted.
    Fetch* unasked_ = nullptr;
    size_t max_read_ = 0;
    // Both are made on first use.
    std::unique_ptr<RmaQp> rma_qp_;
    std::optional<RmaResponder> responder_;

    ConnectInfo peer_;
    CmParams cm_params_;
    bool declined_ = false;
    // While it dials: at once if the peer could also be reached another way, and otherwise once that takes long.
    std::unique_ptr<ReachabilityProbe> probe_;
    Time probe_due_ = Time::max();
    int error_ = 0;
    std::array<char, 160> cause_{};
    ForkGuard fork_guard_;
    std::optional<SendQueue> sends_;
};

} // namespace weft::verbs
