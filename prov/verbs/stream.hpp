// A link's records, in order and exactly once, over one rail or two. It outlives its link until all has arrived.
//
// The second rail joins the two endpoints' second ports. Either end dials it, for a large payload or because the first
// has failed. It carries only RDMA reads until that happens, and then:
// 1. Each end stops the first rail, and reads all that had come on it.
// 2. It sends a Resume on the second, and repeats the packets that it can't know to have arrived.
// 3. The other end drops those that it has had.
#pragma once

#include "prov/verbs/striper.hpp"

namespace weft::verbs {

class StreamSet;
class VerbsLink;

struct ActiveTag;
struct OwingTag;

class Stream : public ListNode<>, public ListNode<ActiveTag>, public ListNode<OwingTag> {
public:
    // As Rail's.
    Stream(StreamSet& set, VerbsLink& link, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
           const CmParams& cm_params);
    Stream(StreamSet& set, VerbsLink& link, CmEvent& request, const CmParams& cm_params);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    // For the link.
    // Null once it has been given up.
    Rail* first_rail() const noexcept { return rails_[0].get(); }
    // The rail that takes records. Null from the failure of the first until the second has repeated its packets.
    Rail* writer() const noexcept { return writer_; }
    const SockAddr& local() const noexcept { return local_; }
    const SockAddr& peer() const noexcept { return peer_; }
    // Until then, a stream ends with its first rail.
    void on_established() noexcept { established_ = true; }
    bool is_established() const noexcept { return established_; }
    void acknowledge(uint32_t count) noexcept {
        acks_ = count;
        if (writer_)
            writer_->acknowledge(count);
    }
    uint64_t position() const noexcept { return first_position_ + (writer_ ? writer_->position() : 0); }
    uint64_t departed() const noexcept {
        return writer_ && writer_->departed() >= replay_end_ ? first_position_ + writer_->departed() : first_departed_;
    }
    void say_goodbye() noexcept;
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers, Use<DeviceMr> region_mr) noexcept;
    bool fetch(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept;
    // The link hears no more, and what comes is dropped.
    void detach() noexcept { link_ = nullptr; }

    // For the set.
    VerbsLink* link() const noexcept { return link_; }
    // Tells the link what has happened. Returns false if it has to be called again.
    bool deliver() noexcept;
    // As in Rail.
    bool flush() noexcept;
    void review_idleness() noexcept;
    void check() noexcept;
    // Returns when to call it again.
    Time check_dials(Time now) noexcept;
    bool is_starting() const noexcept;
    // The request has this stream's token. If it throws, the request is still the caller's.
    void accept_second_rail(CmEvent& request);

    // For closing.
    bool said_goodbye() const noexcept { return said_goodbye_; }
    bool exposes_buffers() const noexcept { return striper_.exposes_buffers(); }
    void stop_queue_pairs() noexcept;
    // Follows detach(). Returns whether all that was sent has arrived, or never will.
    bool is_drained() noexcept;

    // For rails.
    StreamSet& set() const noexcept { return set_; }
    void activate() noexcept;
    void retry_later() noexcept;
    void describe_second_port(ConnectInfo& own) const noexcept;
    // Whether the other end of a second rail is that of the first.
    bool is_peer(const ConnectInfo& other) const noexcept { return peer_token_ != 0 && other.token == peer_token_; }
    // The first rail's dial has been answered.
    void on_connected() noexcept;
    // These return false if the record must be given again.
    bool take_record(const Rail& from, const Record& record, Bytes body) noexcept;
    bool take_record(const Rail& from, const Ask& ask) noexcept;
    bool take_record(const Rail& from, const Grant& grant) noexcept;
    bool take_record(Rail& from, const Resume& resume) noexcept;
    void on_acknowledged(uint32_t count) noexcept;
    // Only the first call counts. After the goodbye it gives a notice, if the peer may lack anything.
    void end(int error, const char* cause) noexcept;

private:
    void start() noexcept;
    void learn_second_port(const ConnectInfo& peer) noexcept;
    bool serve(size_t index) noexcept;
    void report_fetches() noexcept;
    bool is_in_turn(const Rail& from) noexcept;
    void dial_second_rail() noexcept;
    void postpone_dial() noexcept;
    void on_first_rail_ended() noexcept;
    void on_second_rail_ended() noexcept;
    bool can_fail_over() const noexcept;
    void remove_rail(size_t index) noexcept;
    void replay() noexcept;
    void report_loss(const char* cause) const noexcept;

    Rail* writer_ = nullptr;
    VerbsLink* link_;
    StreamSet& set_;
    uint32_t acks_ = 0;
    bool dialled_;
    bool established_ = false;
    bool said_goodbye_ = false;
    bool drained_ = false;
    bool ended_ = false;
    // The first rail's.
    SockAddr local_;
    SockAddr peer_;

    // Each is 0 if its side has no second port.
    uint64_t token_;
    uint64_t peer_token_ = 0;
    SockAddr peer_second_port_;
    bool stripes_ = false;
    Time next_dial_;
    unsigned dropped_dials_ = 0;
    unsigned failed_dials_ = 0;

    // What is left of the first rail once it has failed. The second's positions follow its own.
    uint64_t first_position_ = 0;
    uint64_t first_departed_ = 0;
    uint64_t first_received_ = 0;
    int first_error_ = 0;
    CmConnection::Cause first_cause_{};
    // The second rail's position after the replay.
    uint64_t replay_end_ = 0;
    bool sent_resume_ = false;
    bool heard_resume_ = false;
    Retention retention_;

    Rails rails_;
    Striper striper_{rails_};
};

} // namespace weft::verbs
