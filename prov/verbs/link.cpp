#include "prov/verbs/link.hpp"

#include "prov/verbs/transport.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// How long the destructor waits for a last frame, such as a refusal, on a link that has not said goodbye.
constexpr milliseconds wait_for_last_frame(50);

} // namespace

VerbsLink::VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
                     const CmParams& cm_params)
    : Link(link_traits),
      stream_(std::make_unique<Stream>(transport.streams(), *this, std::move(id), source, peer, cm_params)),
      transport_(transport) {
    remote_memory = this;
}

VerbsLink::VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params)
    : Link(link_traits), stream_(std::make_unique<Stream>(transport.streams(), *this, request, cm_params)),
      transport_(transport), awaits_hello_(!cm_params.listener) {
    remote_memory = this;
    if (awaits_hello_)
        transport.on_hello_due();
}

VerbsLink::~VerbsLink() {
    stop_awaiting_hello();
    detach();
    if (fork_guard_.inherited() || stream_->is_drained())
        return;
    const bool may_keep = (stream_->said_goodbye() || keeps_delivering_) && !stream_->exposes_buffers();
    // With no goodbye the peer learns of the end only from the stream's, which a kept one leaves to the next poll.
    if (!may_keep || !stream_->said_goodbye())
        await_last_frame();
    if (may_keep && !stream_->is_drained())
        transport_.streams().keep(std::move(stream_));
}

void VerbsLink::await_last_frame() noexcept {
    for (const Time deadline = Clock::now() + wait_for_last_frame; !stream_->is_drained() && Clock::now() < deadline;)
        std::this_thread::yield();
}

void VerbsLink::detach() noexcept {
    rma_.reset();
    stream_->detach();
}

void VerbsLink::stop_transfers() noexcept {
    detach();
    if (fork_guard_.inherited() || !stream_->exposes_buffers())
        return;
    await_last_frame();
    stream_->stop_queue_pairs();
}

void VerbsLink::stop_awaiting_hello() noexcept {
    if (std::exchange(awaits_hello_, false))
        transport_.on_hello_settled();
}

bool VerbsLink::connected() const noexcept {
    Rail* first = stream_->first_rail();
    return !first || first->connection().state() != Rail::State::dialling;
}

size_t VerbsLink::send_bulk(wire::Stream stream, Bytes bytes, size_t /*total*/, bool /*stable*/) noexcept {
    const size_t size = std::min(bytes.size(), room_for(1));
    if (size == 0)
        return 0;
    copy_bytes(begin(Record::type_of(stream), size), bytes.data(), size);
    commit(size);
    return size;
}

void VerbsLink::send_if_room(Record::Type type, Bytes body) noexcept {
    if (room_for(body.size()) != 0) {
        std::memcpy(begin(type, body.size()), body.data(), body.size());
        commit(body.size());
    }
    push(Urgency::now);
}

std::unique_ptr<SendRegistration> VerbsLink::register_send(const Buffers& buffers) noexcept {
    return stream_->register_send(buffers, transport_.events().use_device_mr(buffers));
}

bool VerbsLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    return stream_->fetch(from, to, transport_.events().use_device_mr(to));
}

// It takes both ends to register their regions with their devices.
bool VerbsLink::has_device_rma() noexcept {
    Rail* first = stream_->first_rail();
    if (!first || !first->is_open())
        return false;
    if (!rma_ && transport_.streams().grants() && first->peer().grants != 0)
        rma_.emplace(*this, transport_.events(), *first);
    return rma_.has_value();
}

void VerbsLink::on_connected() noexcept {
    transport_.events().on_connected(*this);
}

bool VerbsLink::take_record(const Record& record, Bytes body) noexcept {
    if (awaits_hello_) [[unlikely]]
        stop_awaiting_hello();
    LinkEvents& events = transport_.events();
    return record.is_bulk() ? events.on_bulk(*this, record.stream(), body) : events.on_frame(*this, body);
}

bool VerbsLink::take_record(const Ask& ask) noexcept {
    if (has_device_rma())
        rma_->on_ask(ask);
    return !LinkEvents::is_ending(*this);
}

bool VerbsLink::take_record(const Grant& grant) noexcept {
    if (has_device_rma())
        rma_->on_grant(grant);
    return !LinkEvents::is_ending(*this);
}

void VerbsLink::on_acknowledged(uint32_t count) noexcept {
    transport_.events().on_acknowledged(*this, count);
}

void VerbsLink::on_fetched(bool succeeded) noexcept {
    transport_.events().on_fetched(*this, succeeded);
}

// Regions are registered with the first rail's device alone.
void VerbsLink::on_first_rail_lost() noexcept {
    const bool unfinished = rma_ && rma_->has_unfinished();
    rma_.reset();
    if (unfinished)
        transport_.events().on_accesses_undone(*this);
}

void VerbsLink::on_down(int error, const char* cause) noexcept {
    if (Rail* first = stream_->first_rail(); first && first->connection().rules_out_verbs())
        transport_.rule_out(stream_->peer(), cause);
    transport_.events().on_down(*this, error, cause);
}

} // namespace weft::verbs
