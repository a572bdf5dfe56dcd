#include "prov/verbs/rail.hpp"

#include "prov/verbs/stream_set.hpp"

namespace weft::verbs {
namespace {

// A handshake and a few messages leave a small window as it is.
constexpr unsigned packets_before_growth = 8;

} // namespace

Rail::Rail(Stream& stream, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
           const CmParams& cm_params)
    : stream_(stream), cm_(*this, stream.set().channel(), stream.set().service(), cm_params) {
    cm_.dial(std::move(id), source, peer);
}

Rail::Rail(Stream& stream, CmEvent& request, const CmParams& cm_params)
    : stream_(stream), cm_(*this, stream.set().channel(), stream.set().service(), cm_params) {
    try {
        cm_.accept(request);
    } catch (...) {
        if (group_)
            destroy_queue_pair(*request.request);
        throw;
    }
    if (!cm_.has_listener())
        set_peer(request.data_as<ConnectInfo>());
}

Rail::~Rail() {
    if (!group_)
        return;
    // This also stops the queue pair.
    if (!fork_guard_.inherited())
        cm.disconnect(&cm_.id());
    destroy_queue_pair(cm_.id());
}

const Device& Rail::create_queue_pair(rdma_cm_id& id) {
    LinkGroup& group = stream_.set().group_for(id.verbs);
    max_rdma_ = std::min<size_t>(group.device().port(id.port_num).max_msg_sz, size_t{1} << 30);
    lease_ = group.join(id, *this);
    group_ = &group;
    answers_booked_ = lease_.standing_answers;
    sends_.emplace(group.device(), *id.qp, group.outgoing());
    rdma_reader_.emplace(group.device(), *sends_, max_rdma_);
    if (cm_.state() == State::dialling)
        stream_.set().watch_reachability();
    return group.device();
}

void Rail::destroy_queue_pair(rdma_cm_id& id) noexcept {
    exit_flush_.disable();
    if (fork_guard_.inherited())
        return;
    while (!received_.empty())
        lease_.receives->recycle(received_.pop_front());
    lease_.receives->unbook(answers_booked_ - lease_.standing_answers);
    group_->leave(id, std::move(lease_), heard_goodbye_ || !knows_peer(), !rdma_reader_->empty());
    if (open_)
        group_->outgoing().give(*open_);
    rdma_reader_.reset();
    sends_.reset();
}

ConnectInfo Rail::connect_info() const noexcept {
    ConnectInfo own{.service = stream_.set().service(), .window = static_cast<uint16_t>(lease_.window)};
    own.grants = stream_.set().grants() && !group_->device().is_iwarp() ? 1 : 0;
    group_->describe_flush_word(own);
    stream_.describe_second_port(own);
    return own;
}

void Rail::set_peer(const ConnectInfo& peer) noexcept {
    peer_ = peer;
    credits_ = peer.window;
    exit_flush_.enable(cm_.id(), *sends_, group_->exit_flush_buffer(), peer);
}

void Rail::open() noexcept {
    cm_.set_state(State::open);
    has_opened_ = true;
}

void Rail::on_answer(const ConnectInfo& peer) {
    require(!cm_.is_second_rail() || stream_.is_peer(peer), FI_ECONNABORTED, CmConnection::not_weft);
    set_peer(peer);
    // An FI_EP_MSG request had no room for the ConnectInfo, so it is the first packet. That packet spends no credit:
    // the lease includes a receive for it.
    if (cm_.has_listener()) {
        Packet* packet = group_->take_urgent_packet();
        require(packet, FI_ENOMEM, "out of registered memory");
        packet->size = static_cast<uint32_t>(put(packet->data, connect_info()) - packet->data);
        sends_->send(*packet);
        sends_->post();
    }
    open();
    stream_.activate();
    // The acceptor sends nothing until a packet has come. On the first rail that is the engine's hello.
    if (cm_.is_second_rail()) {
        require(open_packet(true), FI_ENOMEM, "out of registered memory");
        flush();
    } else if (!cm_.has_listener()) {
        stream_.on_connected();
    }
}

void Rail::on_ended() noexcept {
    stream_.activate();
}

void Rail::report_to_listener() noexcept {
    if (cm_.state() == State::accepted && !received_.empty())
        open();
    if (!knows_peer() && !received_.empty() && cm_.state() != State::dialling) {
        ConnectInfo peer;
        if (Bytes first(received_.front().data, received_.front().size);
            take(first, peer) && peer.is_for(Service::connection))
            set_peer(peer);
        else
            cm_.end(FI_ECONNABORTED, CmConnection::not_weft);
        lease_.receives->recycle(received_.pop_front());
    }
    if (knows_peer())
        stream_.activate();
    cm_.report_to_listener(knows_peer());
}

bool Rail::book_answer() noexcept {
    if (uncredited_ < answers_booked_)
        return true;
    if (!lease_.receives->try_book(1)) {
        if (!group_->has_small_windows())
            return false;
        lease_.receives->overbook();
    }
    ++answers_booked_;
    return true;
}

bool Rail::open_packet(bool urgent) noexcept {
    seal();
    if (!is_open() || credits_ == 0 || sends_->room() <= kept_requests || (retention_ && !retention_->reserve()) ||
        !book_answer())
        return false;
    open_ = urgent || !stream_.is_established() ? group_->take_urgent_packet() : group_->take_packet();
    if (!open_)
        return false;
    open_->size = sizeof(PacketHeader);
    --credits_;
    ++uncredited_;
    return true;
}

// It holds back one owed credit, because a later acknowledgement goes in a bare packet, and a
// bare packet must return a credit.
void Rail::seal() noexcept {
    if (!open_)
        return;
    if (open_->size != sizeof(PacketHeader)) {
        last_needed_ = position();
        if (retention_) [[unlikely]] {
            retention_->drop_up_to(departed());
            retention_->keep(*open_, position());
        }
    }
    const bool starved = credits_ != 0 && !group_->has_small_windows() && !book_answer();
    send(*std::exchange(open_, nullptr), starved ? PacketHeader::starved : 0,
         credits_owed_ - std::min(credits_owed_, 1U));
    arrivals_.note_sent(sends_->issued());
    has_sent_ = true;
}

int8_t Rail::take_resize() noexcept {
    if (credits_given_up_ != 0)
        return static_cast<int8_t>(-static_cast<int>(std::exchange(credits_given_up_, 0)));
    if (!group_->has_small_windows() || packets_read_ < std::max(packets_before_growth, lease_.window))
        return 0;
    packets_read_ = 0;
    return static_cast<int8_t>(group_->grow_window(lease_));
}

void Rail::send(Packet& packet, uint8_t flags, unsigned credits) noexcept {
    flags |= credits < credits_owed_ ? PacketHeader::holds_credit : 0;
    put(packet.data, PacketHeader{acks_, static_cast<uint16_t>(credits), flags, take_resize()});
    if (std::exchange(acks_sent_, acks_) != acks_)
        last_needed_ = sends_->issued() + 1;
    credits_owed_ -= credits;
    peer_starved_ &= credits == 0;
    sends_->send(packet);
    exit_flush_.set_pending(has_undelivered());
}

bool Rail::send_bare(uint8_t flags, unsigned credits) noexcept {
    Packet* packet = group_->take_urgent_packet();
    if (!packet)
        return false;
    packet->size = sizeof(PacketHeader);
    send(*packet, flags | PacketHeader::bare, credits);
    return true;
}

void Rail::start_reads() noexcept {
    seal();
    if (is_open())
        rdma_reader_->stage_reads(kept_requests);
    flush();
}

bool Rail::flush() noexcept {
    if (!is_open())
        return true;
    seal();
    const bool acknowledging = acks_ != acks_sent_;
    bool sent = true;
    if (acknowledging && credits_owed_ == 0) [[unlikely]] {
        sent = open_packet();
        seal();
    } else if (acknowledging || (credits_owed_ > 1 && (peer_starved_ || credits_owed_ > lease_.window / 2))) {
        sent = sends_->room() > kept_requests / 2 && send_bare(0, credits_owed_ - (acknowledging ? 0 : 1));
    }
    sends_->post();
    if (sends_->error() != 0 || lease_.receives->broken()) [[unlikely]]
        cm_.end(FI_EIO, "the device refused a work request");
    if (!sent) [[unlikely]]
        stream_.retry_later();
    return sent;
}

void Rail::on_received(Packet& packet) noexcept {
    received_.push_back(packet);
    stream_.activate();
}

void Rail::on_sent(uint64_t number) noexcept {
    sends_->complete(number);
    exit_flush_.set_pending(has_undelivered());
    if (!rdma_reader_->empty())
        stream_.activate();
}

void Rail::on_failed(ibv_wc_status status, uint64_t /*number*/) noexcept {
    if (status == IBV_WC_WR_FLUSH_ERR)
        cm_.end(FI_ECONNRESET, "it has died, or its connection has broken");
    else if (status == IBV_WC_RETRY_EXC_ERR)
        cm_.end(FI_ETIMEDOUT, "its adapter has stopped answering");
    else
        cm_.end(FI_ECONNABORTED, ibv.wc_status_str(status));
}

void Rail::stop() noexcept {
    if (!group_)
        return;
    if (retention_)
        stop_queue_pair();
    group_->reap_all();
}

// If this fails, the queue pair has gone with its device.
void Rail::stop_queue_pair() noexcept {
    ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
    if (group_)
        ibv.modify_qp(cm_.id().qp, &stopped, IBV_QP_STATE);
}

bool Rail::read_packets() noexcept {
    if (cm_.state() == State::dialling && cm_.error() == 0) [[unlikely]]
        return true;
    if (!has_opened_ && !received_.empty()) [[unlikely]] {
        has_opened_ = true;
        if (cm_.state() == State::accepted)
            open();
    }
    while (!received_.empty()) {
        if (!unpack(received_.front()))
            return false;
        lease_.receives->recycle(received_.pop_front());
    }
    if (peer_starved_ || credits_owed_ > lease_.window / 2)
        flush();
    return true;
}

// Returns false if the engine can't take all of it now.
bool Rail::unpack(Packet& packet) noexcept {
    note_arrivals(packet);
    const unsigned unused = lease_.window - credits_owed_;
    const PacketReader::Allowance allowance{.credits = uncredited_ - (open_ ? 1 : 0),
                                            .records = unused != 0,
                                            .surplus = unused != 0 ? std::min(lease_.pooled, unused - 1) : 0};
    const bool has_records = packet.size > sizeof(PacketHeader);
    const bool duplicate = has_records && duplicates_ != 0;
    const PacketReader::Result result = reader_.read({packet.data, packet.size}, allowance, [&](const auto&... record) {
        return duplicate || stream_.take_record(*this, record...);
    });
    if (result == PacketReader::Result::malformed)
        stream_.end(FI_ECONNABORTED, reader_.cause());
    if (result != PacketReader::Result::done)
        return false;
    packets_received_ += has_records ? 1 : 0;
    duplicates_ -= duplicate ? 1 : 0;
    take_header(reader_.header());
    return true;
}

// This comes before the records, so that a send is reported before the answer to it.
void Rail::note_arrivals(const Packet& packet) noexcept {
    PacketHeader header{};
    if (Bytes bytes(packet.data, packet.size); !take(bytes, header))
        return;
    const unsigned sent = uncredited_ - (open_ ? 1 : 0);
    const unsigned read = header.credits + ((header.flags & PacketHeader::holds_credit) != 0 ? 1U : 0U);
    arrivals_.note_read(sent - std::min(sent, read));
    exit_flush_.set_pending(has_undelivered());
}

void Rail::take_header(const PacketHeader& header) noexcept {
    heard_ = true;
    if ((header.flags & PacketHeader::bare) == 0) {
        ++credits_owed_;
        ++packets_read_;
    }
    if (header.resize < 0) [[unlikely]]
        group_->shrink_window(lease_, static_cast<unsigned>(-header.resize));
    else
        credits_ += static_cast<uint8_t>(header.resize);
    peer_starved_ |= (header.flags & PacketHeader::starved) != 0;
    credits_ += header.credits;
    uncredited_ -= header.credits;
    const unsigned needed = std::max(uncredited_, lease_.standing_answers);
    lease_.receives->unbook(std::exchange(answers_booked_, needed) - needed);
    if (header.acknowledged != acks_seen_)
        stream_.on_acknowledged(acks_seen_ = header.acknowledged);
    if ((header.flags & PacketHeader::goodbye) != 0) [[unlikely]] {
        heard_goodbye_ = true;
        exit_flush_.disable();
        cm_.end(FI_ESHUTDOWN, "");
    }
}

void Rail::check() noexcept {
    if (!group_)
        return;
    if (group_->broken())
        cm_.end(FI_EIO, "the RDMA device has failed");
    else if (state_of(*cm_.id().qp) == IBV_QPS_ERR)
        cm_.end(FI_ECONNABORTED, "the device has ended the connection");
}

bool Rail::is_port_down() const noexcept {
    ibv_port_attr port{};
    return group_ && query_port(group_->device().context(), cm_.id().port_num, port) == 0 &&
           port.state == IBV_PORT_DOWN;
}

void Rail::read_flush_word() noexcept {
    sends_->rdma(IBV_WR_RDMA_READ, group_->flush_buffer(), peer_.flush_address, peer_.flush_key);
    sends_->post();
}

// Says so in a packet of its own, which takes one of the credits that stay.
void Rail::give_up_credits() noexcept {
    if (credits_ + uncredited_ <= peer_.window || !open_packet())
        return;
    credits_given_up_ = std::min({credits_, credits_ + uncredited_ - peer_.window, PacketHeader::max_resize});
    credits_ -= credits_given_up_;
    flush();
    has_sent_ = false;
}

void Rail::review_idleness() noexcept {
    packets_read_ = 0;
    if (!std::exchange(has_sent_, false))
        give_up_credits();
    if (std::exchange(heard_, false))
        return;
    if (is_open() && sends_->room() > kept_requests)
        read_flush_word();
    else if (cm_.state() == State::accepted && cm_.is_second_rail())
        cm_.end(FI_EAGAIN, "it has sent nothing on its second rail");
}

void Rail::say_goodbye() noexcept {
    if (!is_open())
        return;
    seal();
    send_goodbye();
    cm_.set_state(State::closing);
}

// Its credits tell the peer what has been read, even if the adapter's own acknowledgement is lost.
void Rail::send_goodbye() noexcept {
    sends_->signal();
    goodbye_due_ = !send_bare(PacketHeader::goodbye, credits_owed_);
    // On iWARP a send completes before it has arrived, so is_drained() needs a read behind it.
    if (!goodbye_due_ && group_->device().is_iwarp())
        read_flush_word();
    sends_->post();
}

bool Rail::is_drained() noexcept {
    if (!group_)
        return true;
    group_->reap_all();
    if (goodbye_due_ && cm_.error() == 0)
        send_goodbye();
    if (sends_->error() != 0)
        cm_.end(FI_EIO, "the device refused a work request");
    if (sends_->completed() == sends_->issued())
        return !goodbye_due_ || cm_.error() != 0;
    if (cm_.error() == 0 && !sends_->ends_signalled() && sends_->room() != 0)
        read_flush_word();
    return false;
}

} // namespace weft::verbs
