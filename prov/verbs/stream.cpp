#include "prov/verbs/stream.hpp"

#include "prov/verbs/link.hpp"
#include "prov/verbs/stream_set.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

// Before the second rail is dialled again: if the peer was busy or has dropped the dial, and if the rail has failed.
constexpr milliseconds short_pause(100);
constexpr milliseconds long_pause(5000);
// The long pause doubles with each dial that fails, since the two second ports may never reach each other.
constexpr unsigned max_doublings = 7;
constexpr unsigned max_dropped_dials = 8;

constexpr CmParams second_rail{.is_second_rail = true};

// The peer's endpoint has gone, so nobody is left to lose anything.
bool peer_has_gone(int error) noexcept {
    return error == FI_ESHUTDOWN || error == FI_ECONNRESET;
}

} // namespace

Stream::Stream(StreamSet& set, VerbsLink& link, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
               const CmParams& cm_params)
    : link_(&link), set_(set), dialled_(true), token_(set.new_token()) {
    rails_[0] = std::make_unique<Rail>(*this, std::move(id), source, peer, cm_params);
    start();
    peer_ = peer;
}

Stream::Stream(StreamSet& set, VerbsLink& link, CmEvent& request, const CmParams& cm_params)
    : link_(&link), set_(set), dialled_(false), token_(set.new_token()) {
    try {
        rails_[0] = std::make_unique<Rail>(*this, request, cm_params);
    } catch (...) {
        set_.remove(*this, token_);
        throw;
    }
    start();
    learn_second_port(rails_[0]->peer());
}

Stream::~Stream() {
    rails_ = {};
    set_.remove(*this, token_);
}

void Stream::start() noexcept {
    writer_ = rails_[0].get();
    local_ = local_address(writer_->connection().id());
    peer_ = peer_address(writer_->connection().id());
    set_.add(*this);
}

void Stream::activate() noexcept {
    set_.activate(*this);
}

void Stream::retry_later() noexcept {
    set_.retry_later(*this);
}

void Stream::on_connected() noexcept {
    local_ = local_address(rails_[0]->connection().id());
    learn_second_port(rails_[0]->peer());
    if (link_)
        link_->on_connected();
}

void Stream::describe_second_port(ConnectInfo& own) const noexcept {
    if (token_ == 0)
        return;
    own.token = token_;
    own.peer_token = peer_token_;
    set_.second_port()->describe(own);
}

void Stream::learn_second_port(const ConnectInfo& peer) noexcept {
    if (token_ == 0 || peer.token == 0 || !set_.expect_second_rail(*this, token_))
        return;
    peer_token_ = peer.token;
    peer_second_port_ = set_.second_port()->address_of(peer);
    stripes_ = set_.second_port()->is_as_fast() && peer.second_is_as_fast != 0;
    rails_[0]->retain_in(retention_);
}

bool Stream::deliver() noexcept {
    if (Rail* first = first_rail(); first && first->connection().has_listener()) [[unlikely]] {
        if (first->connection().error() != 0)
            first->stop();
        if (link_)
            first->report_to_listener();
        return true;
    }
    const bool done = serve(0) && serve(1);
    if (!writer_) [[unlikely]]
        replay();
    return done || ended_;
}

bool Stream::serve(size_t index) noexcept {
    Rail* rail = rails_[index].get();
    if (!rail || ended_)
        return true;
    const bool ended = rail->connection().error() != 0;
    if (ended) [[unlikely]]
        rail->stop();
    if (link_ && striper_.is_fetching()) {
        striper_.collect(index);
        report_fetches();
    }
    if (link_ && index == 0)
        link_->report_accesses(ended);
    if (!rail->read_packets())
        return false;
    if (rail->heard_goodbye()) [[unlikely]]
        end(FI_ESHUTDOWN, "it has closed its endpoint");
    else if (ended) [[unlikely]]
        index == 0 ? on_first_rail_ended() : on_second_rail_ended();
    return true;
}

void Stream::report_fetches() noexcept {
    while (const std::optional<bool> succeeded = link_ ? striper_.take_finished() : std::nullopt)
        link_->on_fetched(*succeeded);
}

bool Stream::is_in_turn(const Rail& from) noexcept {
    if (&from == first_rail() || heard_resume_) [[likely]]
        return true;
    end(FI_ECONNABORTED, "the peer sent records on a rail that it had not resumed on");
    return false;
}

bool Stream::take_record(const Rail& from, const Record& record, Bytes body) noexcept {
    return is_in_turn(from) && (!link_ || link_->take_record(record, body));
}

bool Stream::take_record(const Rail& from, const Ask& ask) noexcept {
    return is_in_turn(from) && (!link_ || link_->take_record(ask));
}

bool Stream::take_record(const Rail& from, const Grant& grant) noexcept {
    return is_in_turn(from) && (!link_ || link_->take_record(grant));
}

bool Stream::take_record(Rail& from, const Resume& resume) noexcept {
    if (&from == first_rail() || heard_resume_) {
        end(FI_ECONNABORTED, "the peer resumed out of turn");
        return false;
    }
    if (first_rail()) {
        established_ = true;
        first_rail()->connection().end(FI_ETIMEDOUT, "the peer has given its first rail up");
        return false;
    }
    if (resume.packets_before > first_received_) {
        end(FI_EIO, "the RDMA device has lost packets that it had acknowledged");
        return false;
    }
    heard_resume_ = true;
    from.skip(first_received_ - resume.packets_before);
    set_.report_failover(local_, peer_, from.group().device());
    return true;
}

void Stream::on_acknowledged(uint32_t count) noexcept {
    if (link_)
        link_->on_acknowledged(count);
}

bool Stream::flush() noexcept {
    if (!writer_) [[unlikely]]
        replay();
    bool sent = writer_ || ended_ || !rails_[1] || !rails_[1]->is_open();
    for (const std::unique_ptr<Rail>& rail : rails_)
        sent &= !rail || rail->flush();
    return sent;
}

std::unique_ptr<SendRegistration> Stream::register_send(const Buffers& buffers, Use<DeviceMr> region_mr) noexcept {
    return striper_.register_send(buffers, std::move(region_mr), stripes_ && buffers.size() >= Striper::least_size);
}

// The first large payload starts the second rail, and doesn't wait for it.
bool Stream::fetch(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept {
    if (stripes_ && to.size() >= Striper::least_size && first_rail() && !rails_[1] && coarse_now() >= next_dial_)
        dial_second_rail();
    return striper_.fetch(from, to, std::move(region_mr));
}

void Stream::dial_second_rail() noexcept {
    try {
        rails_[1] = std::make_unique<Rail>(*this, set_.channel().make_id(nullptr, RDMA_PS_TCP),
                                           set_.second_port()->address(), peer_second_port_, second_rail);
        set_.on_rail_started(*this);
    } catch (const std::exception&) {
        log_exception(set_.provider(), FI_LOG_EP_CTRL);
        postpone_dial();
        if (!first_rail())
            end(first_error_, first_cause_.data());
    }
}

void Stream::postpone_dial() noexcept {
    next_dial_ = coarse_now() + long_pause * (1U << std::min(failed_dials_++, max_doublings));
}

// If both ends dial at once, the one that dialled the first rail wins.
void Stream::accept_second_rail(CmEvent& request) {
    if (ended_ || !is_peer(request.data_as<ConnectInfo>()))
        return reject(*request.request, RejectReason::wrong_service);
    if (Rail* own = rails_[1].get();
        own && (own->has_opened() || (dialled_ && own->connection().state() == Rail::State::dialling)))
        return reject(*request.request, RejectReason::has_rail);
    rails_[1].reset();
    rails_[1] = std::make_unique<Rail>(*this, request, second_rail);
    set_.on_rail_started(*this);
}

// A hang-up counts too, because the kernel ends the connections of a device that is removed. If the peer has died,
// its kernel refuses the second rail at once.
bool Stream::can_fail_over() const noexcept {
    return peer_token_ != 0 && established_ && (link_ || (said_goodbye_ && first_rail()->has_undelivered()));
}

void Stream::on_first_rail_ended() noexcept {
    Rail& first = *first_rail();
    first.seal();
    first_error_ = first.connection().error();
    std::snprintf(first_cause_.data(), first_cause_.size(), "%s", first.connection().cause());
    retention_.drop_up_to(first.departed());
    if (!can_fail_over() || !retention_.copy_lent())
        return end(first_error_, first_cause_.data());
    first_position_ = first.position();
    first_departed_ = first.departed();
    first_received_ = first.packets_received();
    writer_ = nullptr;
    if (link_)
        link_->on_first_rail_lost();
    remove_rail(0);
    dropped_dials_ = 0;
    if (!rails_[1])
        dial_second_rail();
}

void Stream::on_second_rail_ended() noexcept {
    const CmConnection& connection = rails_[1]->connection();
    const int error = connection.error();
    const bool has_opened = rails_[1]->has_opened();
    // The end that has accepted can't tell a busy dialler from a dead one, so it finds out by dialling.
    const bool try_again = !has_opened && (error == FI_EAGAIN || ((error == FI_ECONNRESET || !connection.dialled()) &&
                                                                  ++dropped_dials_ < max_dropped_dials));
    if (!first_rail() && has_opened)
        return end(error, connection.cause());
    WEFT_LOG(set_.provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "a second rail has ended: %s", connection.cause());
    if (!first_rail() && !try_again)
        return end(first_error_, first_cause_.data());
    remove_rail(1);
    if (has_opened)
        failed_dials_ = 0;
    if (try_again)
        next_dial_ = coarse_now() + short_pause;
    else
        postpone_dial();
    set_.watch_reachability();
}

// The engine has a payload sent in packets if its fetch has failed.
void Stream::remove_rail(size_t index) noexcept {
    rails_[index].reset();
    striper_.on_rail_lost(index);
    report_fetches();
}

// Each packet is repeated as it was, so that the peer can count them. The acknowledgement must follow them all.
void Stream::replay() noexcept {
    Rail* rail = rails_[1].get();
    if (ended_ || !rail || !rail->is_open())
        return;
    if (!sent_resume_ && rail->room_for(sizeof(Record) + sizeof(Resume)) != 0) {
        put(put(rail->tail(), Record{.type = resume_record, .value = sizeof(Resume)}), Resume{retention_.dropped()});
        rail->commit(sizeof(Record) + sizeof(Resume));
        sent_resume_ = true;
    }
    for (; sent_resume_ && !retention_.empty() && rail->room_for(packet_size) != 0; retention_.pop()) {
        const Bytes records = retention_.front();
        std::ranges::copy(records, rail->tail());
        rail->commit(records.size());
    }
    rail->seal();
    const bool complete = sent_resume_ && retention_.empty();
    if (complete) {
        writer_ = rail;
        replay_end_ = rail->position();
        rail->acknowledge(acks_);
        rail->watch_departure();
    } else {
        retry_later();
    }
    rail->flush();
    if (complete && said_goodbye_)
        rail->say_goodbye();
}

void Stream::end(int error, const char* cause) noexcept {
    if (std::exchange(ended_, true))
        return;
    if (link_)
        link_->on_down(error, cause);
    else if (said_goodbye_ && !peer_has_gone(error))
        report_loss(cause);
}

void Stream::check() noexcept {
    for (const std::unique_ptr<Rail>& rail : rails_)
        if (rail)
            rail->check();
    // With another rail at hand, the device's retries needn't be waited for.
    if (!rails_[0] || !rails_[1] || !rails_[0]->is_open() || !rails_[1]->is_open())
        return;
    if (const auto* down = std::ranges::find_if(rails_, &Rail::is_port_down); down != rails_.end())
        (*down)->connection().end(FI_ENETDOWN, "the RDMA port has gone down");
}

Time Stream::check_dials(Time now) noexcept {
    const bool needs_rail = !ended_ && !rails_[0] && !rails_[1];
    if (needs_rail && now < next_dial_)
        return next_dial_;
    if (needs_rail)
        dial_second_rail();
    Time next = Time::max();
    for (const std::unique_ptr<Rail>& rail : rails_)
        if (rail)
            next = std::min(next, rail->connection().check_reachability(now));
    return next;
}

// Nothing waits for a second rail while there is a first.
bool Stream::is_starting() const noexcept {
    const std::unique_ptr<Rail>& rail = rails_[0] ? rails_[0] : rails_[1];
    return rail && rail->connection().state() < Rail::State::open;
}

void Stream::review_idleness() noexcept {
    for (const std::unique_ptr<Rail>& rail : rails_)
        if (rail)
            rail->review_idleness();
}

void Stream::say_goodbye() noexcept {
    said_goodbye_ = true;
    if (writer_)
        writer_->say_goodbye();
}

void Stream::stop_queue_pairs() noexcept {
    for (const std::unique_ptr<Rail>& rail : rails_)
        if (rail)
            rail->stop_queue_pair();
}

bool Stream::is_drained() noexcept {
    if (drained_ || (writer_ && writer_->is_drained()))
        return drained_ = true;
    deliver();
    return ended_ || (!said_goodbye_ && (!writer_ || writer_->connection().error() != 0));
}

void Stream::report_loss(const char* cause) const noexcept {
    if (!drained_ && (!writer_ || writer_->has_undelivered()))
        report_lost_sends(peer_, cause);
}

} // namespace weft::verbs
