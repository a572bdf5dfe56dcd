#include "prov/verbs/link.hpp"

#include "prov/verbs/transport.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// How long the destructor waits for a last frame or a goodbye to arrive.
constexpr milliseconds linger(50);
// The same for FI_EP_MSG, where fi_shutdown must deliver what was sent as fi_close does.
constexpr milliseconds linger_of_connection(950);
// A handshake and a few messages leave a small window as it is.
constexpr unsigned packets_before_growth = 8;

} // namespace

VerbsLink::VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
                     const CmParams& cm_params)
    : Link(link_traits), transport_(transport), cm_(*this, transport.channel(), transport.service(), cm_params) {
    remote_memory = this;
    cm_.dial(std::move(id), source, peer);
    transport.add(*this);
}

VerbsLink::VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params)
    : Link(link_traits), transport_(transport), cm_(*this, transport.channel(), transport.service(), cm_params) {
    remote_memory = this;
    try {
        cm_.accept(request);
    } catch (...) {
        if (group_)
            destroy_queue_pair(*request.request);
        transport.remove(*this);
        throw;
    }
    transport.add(*this);
    if (cm_.has_listener())
        return;
    set_peer(request.data_as<ConnectInfo>());
    awaits_hello_ = true;
    transport.on_hello_due();
}

VerbsLink::~VerbsLink() {
    if (group_ && !fork_guard_.inherited()) {
        const Time deadline =
            Clock::now() + (transport_.service() == Service::connection ? linger_of_connection : linger);
        while (!transport_.draining() && !is_drained() && Clock::now() < deadline)
            std::this_thread::yield();
        // This also stops the queue pair.
        cm.disconnect(&cm_.id());
    }
    if (group_)
        destroy_queue_pair(cm_.id());
    stop_awaiting_hello();
    transport_.remove(*this);
}

void VerbsLink::stop_awaiting_hello() noexcept {
    if (std::exchange(awaits_hello_, false))
        transport_.on_hello_settled();
}

const Device& VerbsLink::create_queue_pair(rdma_cm_id& id) {
    LinkGroup& group = transport_.group_for(id.verbs);
    const size_t max_rdma = std::min<size_t>(group.device().port(id.port_num).max_msg_sz, size_t{1} << 30);
    lease_ = group.join(id, *this);
    group_ = &group;
    answers_booked_ = lease_.standing_answers;
    sends_.emplace(group.device(), *id.qp, group.outgoing());
    rdma_reader_.emplace(group.device(), *sends_, max_rdma);
    rma_.emplace(*this, transport_, group, id, max_rdma);
    if (!connected())
        transport_.watch_reachability();
    return group.device();
}

void VerbsLink::destroy_queue_pair(rdma_cm_id& id) noexcept {
    rma_.reset();
    exit_flush_.disable();
    if (fork_guard_.inherited())
        return;
    while (!received_.empty())
        lease_.receives->recycle(received_.pop_front());
    lease_.receives->unbook(answers_booked_ - lease_.standing_answers);
    group_->leave(id, std::move(lease_), heard_goodbye_ || !knows_peer());
    if (open_)
        group_->outgoing().give(*open_);
    rdma_reader_.reset();
    sends_.reset();
}

ConnectInfo VerbsLink::connect_info() const noexcept {
    ConnectInfo own{.service = transport_.service(), .window = static_cast<uint16_t>(lease_.window)};
    own.grants = transport_.grants() && !group_->device().is_iwarp() ? 1 : 0;
    group_->describe_flush_word(own);
    return own;
}

void VerbsLink::set_peer(const ConnectInfo& peer) noexcept {
    peer_ = peer;
    credits_ = peer.window;
    if (transport_.grants() && peer.grants != 0)
        rma_->enable();
    exit_flush_.enable(*sends_, group_->flush_buffer(), peer);
}

void VerbsLink::on_answer(const ConnectInfo& peer) {
    set_peer(peer);
    // An FI_EP_MSG request had no room for the ConnectInfo, so it is the first packet. That packet spends no credit:
    // the lease includes a receive for it.
    if (cm_.has_listener()) {
        Packet* packet = group_->take_packet();
        require(packet, FI_ENOMEM, "out of registered memory");
        packet->size = static_cast<uint32_t>(put(packet->data, connect_info()) - packet->data);
        sends_->send(*packet);
        sends_->post();
    }
    cm_.set_state(State::open);
    transport_.activate(*this);
    if (!cm_.has_listener())
        transport_.events().on_connected(*this);
}

void VerbsLink::on_ended() noexcept {
    if (cm_.rules_out_verbs())
        transport_.rule_out(peer_address(cm_.id()), cm_.cause());
    transport_.activate(*this);
}

void VerbsLink::report_to_listener() noexcept {
    if (!knows_peer() && !received_.empty() && connected()) {
        ConnectInfo peer;
        if (Bytes first(received_.front().data, received_.front().size);
            take(first, peer) && peer.is_for(Service::connection))
            set_peer(peer);
        else
            cm_.end(FI_ECONNABORTED, CmConnection::not_weft);
        lease_.receives->recycle(received_.pop_front());
    }
    if (knows_peer())
        transport_.activate(*this);
    cm_.report_to_listener(knows_peer());
}

bool VerbsLink::book_answer() noexcept {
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

bool VerbsLink::open_packet() noexcept {
    seal();
    if (!is_open() || credits_ == 0 || sends_->room() <= kept_requests || !book_answer())
        return false;
    open_ = group_->take_packet();
    if (!open_)
        return false;
    open_->size = sizeof(PacketHeader);
    --credits_;
    ++uncredited_;
    return true;
}

// Sends the open packet. It holds back one owed credit, because a later acknowledgement goes in a bare packet, and a
// bare packet must return a credit.
void VerbsLink::seal() noexcept {
    if (!open_)
        return;
    const bool starved = credits_ != 0 && !group_->has_small_windows() && !book_answer();
    send(*std::exchange(open_, nullptr), starved ? PacketHeader::starved : 0,
         credits_owed_ - std::min(credits_owed_, 1U));
    arrivals_.note_sent(sends_->issued());
    has_sent_ = true;
}

int8_t VerbsLink::take_resize() noexcept {
    if (credits_given_up_ != 0)
        return static_cast<int8_t>(-static_cast<int>(std::exchange(credits_given_up_, 0)));
    if (!group_->has_small_windows() || packets_read_ < std::max(packets_before_growth, lease_.window))
        return 0;
    packets_read_ = 0;
    return static_cast<int8_t>(group_->grow_window(lease_));
}

void VerbsLink::send(Packet& packet, uint8_t flags, unsigned credits) noexcept {
    flags |= credits < credits_owed_ ? PacketHeader::holds_credit : 0;
    put(packet.data, PacketHeader{acks_, static_cast<uint16_t>(credits), flags, take_resize()});
    acks_sent_ = acks_;
    credits_owed_ -= credits;
    peer_starved_ &= credits == 0;
    exit_flush_.note_sent();
    sends_->send(packet);
}

bool VerbsLink::send_bare(uint8_t flags, unsigned credits) noexcept {
    Packet* packet = group_->take_packet();
    if (!packet)
        return false;
    packet->size = sizeof(PacketHeader);
    send(*packet, flags | PacketHeader::bare, credits);
    return true;
}

size_t VerbsLink::send_bulk(wire::Stream stream, Bytes bytes, size_t /*total*/, bool /*stable*/) noexcept {
    if (!room_for(1))
        return 0;
    const size_t size = std::min(bytes.size(), packet_size - open_->size - sizeof(Record));
    copy_bytes(begin(Record::type_of(stream), size), bytes.data(), size);
    commit(size);
    return size;
}

void VerbsLink::send_if_room(Record::Type type, Bytes body) noexcept {
    if (room_for(body.size())) {
        std::memcpy(begin(type, body.size()), body.data(), body.size());
        commit(body.size());
    }
    flush();
}

std::unique_ptr<SendRegistration> VerbsLink::register_send(const Buffers& buffers) noexcept {
    return rdma_reader_->register_send(buffers, transport_.events().use_device_mr(buffers));
}

bool VerbsLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    if (!is_open() || !rdma_reader_->add(from, to, transport_.events().use_device_mr(to)))
        return false;
    start_reads();
    return true;
}

void VerbsLink::start_reads() noexcept {
    seal();
    if (is_open())
        rdma_reader_->stage_reads(kept_requests);
    flush();
}

void VerbsLink::finish_fetches() noexcept {
    while (rdma_reader_->take_finished())
        transport_.events().on_fetched(*this, true);
    if (rdma_reader_->has_unstaged())
        start_reads();
}

bool VerbsLink::flush() noexcept {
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
    if (rma_->is_initiating())
        rma_->post();
    if (sends_->error() != 0 || lease_.receives->broken()) [[unlikely]]
        cm_.end(FI_EIO, "the device refused a work request");
    if (!sent) [[unlikely]]
        transport_.retry_later(*this);
    return sent;
}

void VerbsLink::on_received(Packet& packet) noexcept {
    received_.push_back(packet);
    transport_.activate(*this);
}

void VerbsLink::on_sent(uint64_t number) noexcept {
    sends_->complete(number);
    if (!rdma_reader_->empty())
        transport_.activate(*this);
}

void VerbsLink::on_failed(ibv_wc_status status, uint64_t /*number*/) noexcept {
    if (status == IBV_WC_WR_FLUSH_ERR)
        cm_.end(FI_ECONNRESET, "it has died, or its connection has broken");
    else if (status == IBV_WC_RETRY_EXC_ERR)
        cm_.end(FI_ETIMEDOUT, "its adapter has stopped answering");
    else
        cm_.end(FI_ECONNABORTED, ibv.wc_status_str(status));
}

bool VerbsLink::deliver() noexcept {
    if (cm_.error() != 0 && group_) [[unlikely]]
        group_->reap_all();
    if (!connected() && cm_.error() == 0) [[unlikely]]
        return true;
    if (cm_.state() == State::accepted && !received_.empty()) [[unlikely]] {
        cm_.set_state(State::open);
        stop_awaiting_hello();
    }
    if (cm_.has_listener()) [[unlikely]] {
        report_to_listener();
        return true;
    }
    if (rdma_reader_ && !rdma_reader_->empty())
        finish_fetches();
    if (rma_ && rma_->is_initiating())
        rma_->report_finished(cm_.error() != 0);
    while (!received_.empty()) {
        if (!unpack(received_.front()))
            return false;
        lease_.receives->recycle(received_.pop_front());
    }
    if (cm_.error() != 0) [[unlikely]]
        transport_.events().on_down(*this, heard_goodbye_ ? FI_ESHUTDOWN : cm_.error(),
                                    heard_goodbye_ ? "it has closed its endpoint" : cm_.cause());
    else if (peer_starved_ || credits_owed_ > lease_.window / 2)
        flush();
    return true;
}

// Returns false if the engine can't take all of it now.
bool VerbsLink::unpack(Packet& packet) noexcept {
    note_arrivals(packet);
    const unsigned unused = lease_.window - credits_owed_;
    const PacketReader::Allowance allowance{.credits = uncredited_ - (open_ ? 1 : 0),
                                            .records = unused != 0,
                                            .surplus = unused != 0 ? std::min(lease_.pooled, unused - 1) : 0};
    const PacketReader::Result result = reader_.read({packet.data, packet.size}, allowance,
                                                     [this](const auto&... record) { return take_record(record...); });
    if (result == PacketReader::Result::done)
        take_header(reader_.header());
    else if (result == PacketReader::Result::malformed)
        transport_.events().on_down(*this, FI_ECONNABORTED, reader_.cause());
    return result == PacketReader::Result::done;
}

// This comes before the records, so that a send is reported before the answer to it.
void VerbsLink::note_arrivals(const Packet& packet) noexcept {
    PacketHeader header{};
    if (Bytes bytes(packet.data, packet.size); !take(bytes, header))
        return;
    const unsigned sent = uncredited_ - (open_ ? 1 : 0);
    const unsigned read = header.credits + ((header.flags & PacketHeader::holds_credit) != 0 ? 1U : 0U);
    arrivals_.note_read(sent - std::min(sent, read));
}

bool VerbsLink::take_record(const Record& record, Bytes body) noexcept {
    LinkEvents& events = transport_.events();
    return record.is_bulk() ? events.on_bulk(*this, record.stream(), body) : events.on_frame(*this, body);
}

bool VerbsLink::take_record(const Ask& ask) noexcept {
    rma_->on_ask(ask);
    return !LinkEvents::is_ending(*this);
}

bool VerbsLink::take_record(const Grant& grant) noexcept {
    rma_->on_grant(grant);
    return !LinkEvents::is_ending(*this);
}

void VerbsLink::take_header(const PacketHeader& header) noexcept {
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
        transport_.events().on_acknowledged(*this, acks_seen_ = header.acknowledged);
    if ((header.flags & PacketHeader::goodbye) != 0) [[unlikely]] {
        heard_goodbye_ = true;
        cm_.end(FI_ESHUTDOWN, "");
    }
}

void VerbsLink::check() noexcept {
    if (!group_)
        return;
    ibv_qp_attr state{};
    ibv_qp_init_attr unused{};
    if (group_->broken())
        cm_.end(FI_EIO, "the RDMA device has failed");
    else if (ibv.query_qp(cm_.id().qp, &state, IBV_QP_STATE, &unused) != 0 || state.qp_state == IBV_QPS_ERR)
        cm_.end(FI_ECONNABORTED, "the device has ended the connection");
}

void VerbsLink::read_flush_word() noexcept {
    sends_->rdma(IBV_WR_RDMA_READ, group_->flush_buffer(), peer_.flush_address, peer_.flush_key);
    sends_->post();
}

// Says so in a packet of its own, which takes one of the credits that stay.
void VerbsLink::give_up_credits() noexcept {
    if (credits_ + uncredited_ <= peer_.window || !open_packet())
        return;
    credits_given_up_ = std::min({credits_, credits_ + uncredited_ - peer_.window, PacketHeader::max_resize});
    credits_ -= credits_given_up_;
    flush();
    has_sent_ = false;
}

void VerbsLink::review_idleness() noexcept {
    packets_read_ = 0;
    if (!std::exchange(has_sent_, false))
        give_up_credits();
    if (!std::exchange(heard_, false) && is_open() && sends_->room() > kept_requests)
        read_flush_word();
}

void VerbsLink::say_goodbye() noexcept {
    if (!is_open())
        return;
    seal();
    sends_->signal();
    send_bare(PacketHeader::goodbye, 0);
    // On iWARP a send completes before it has arrived, so is_drained() needs a read behind it.
    if (group_->device().is_iwarp())
        read_flush_word();
    sends_->post();
    cm_.set_state(State::closing);
}

bool VerbsLink::is_drained() noexcept {
    if (!group_)
        return true;
    group_->reap_all();
    if (cm_.error() != 0 || sends_->error() != 0 || sends_->completed() == sends_->issued())
        return true;
    // A peer that has said goodbye may have gone already.
    PacketHeader last{};
    if (Bytes bytes = received_.empty() ? Bytes() : Bytes(received_.back().data, received_.back().size);
        take(bytes, last) && (last.flags & PacketHeader::goodbye) != 0)
        return true;
    if (!sends_->ends_signalled() && sends_->room() != 0)
        read_flush_word();
    return false;
}

} // namespace weft::verbs
