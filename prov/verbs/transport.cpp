#include "prov/verbs/transport.hpp"

#include "prov/verbs/info.hpp"
#include "prov/verbs/linger.hpp"
#include "src/log.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// The engine drops links once 256 have yet to say hello, so further requests wait their turn.
constexpr size_t max_hellos_due = 128;
constexpr size_t max_waiting_requests = 65536;
// Under auto, for dials that are dropped with no definite answer. The engine makes 13 in all.
constexpr unsigned attempts_before_tcp = 8;
// How long a close waits before it leaves the rest to a thread.
constexpr milliseconds wait_at_close(950);

} // namespace

VerbsTransport::VerbsTransport(LinkEvents& events, Service service, bool grants)
    : streams_(std::make_unique<StreamSet>(events, service, grants)), events_(events), service_(service) {}

VerbsTransport::~VerbsTransport() {
    listener_.reset();
    requests_.clear();
    if (streams_->keeps_any() && !fork_guard_.inherited())
        linger(std::move(streams_));
}

Name VerbsTransport::listen(const Name& wanted) {
    Owned<rdma_cm_id> listener = channel().bind(this, RDMA_PS_TCP, to_sockaddr(wanted));
    CmChannel::listen(*listener);
    // An endpoint that could never make a link fails here.
    if (listener->verbs && service_ == Service::rdm)
        streams_->group_for(listener->verbs);
    Name name = name_of(*listener);
    address_ = local_address(*listener);
    listener_ = std::move(listener);
    return name;
}

std::unique_ptr<Link> VerbsTransport::dial(const Name& peer, unsigned attempt) {
    const SockAddr address = to_sockaddr(peer);
    const bool has_choice = service_ == Service::automatic;
    if (attempt == 0)
        ruled_out_.erase(to_name(address));
    require(!ruled_out_.contains(to_name(address)), FI_EHOSTUNREACH, "an earlier dial has failed");
    try {
        require(!has_choice || attempt < attempts_before_tcp, FI_ECONNRESET, "it keeps hanging up");
        return std::make_unique<VerbsLink>(*this, channel().make_id(nullptr, RDMA_PS_TCP), address_, address,
                                           CmParams{});
    } catch (const Error& error) {
        if (has_choice)
            rule_out(address, error.what());
        throw;
    }
}

void VerbsTransport::rule_out(const SockAddr& peer, const char* cause) noexcept try {
    ruled_out_.insert(to_name(peer));
    notice(events_.provider(), FI_LOG_EP_CTRL, "trying tcp for %s, which verbs can't reach: %s", peer.str().c_str(),
           cause);
} catch (const std::bad_alloc&) {
    // The peer is dialled again, up to attempts_before_tcp.
}

void VerbsTransport::on_event(CmEvent& event) noexcept {
    if (!event.request)
        return;
    try {
        if (!event.data_as<ConnectInfo>().is_for(service_))
            return turn_away(events_.provider(), *event.request);
        require(requests_.size() < max_waiting_requests, FI_ENOSPC, "too many connection requests are waiting");
        requests_.push_back(std::move(event));
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        reject(*event.request, RejectReason::no_resources);
    }
    accept_waiting();
}

bool VerbsTransport::can_accept() const noexcept {
    return !requests_.empty() && hellos_due_ < max_hellos_due;
}

void VerbsTransport::accept_waiting() noexcept {
    for (; can_accept(); requests_.pop_front())
        accept(requests_.front());
}

void VerbsTransport::accept(CmEvent& request) noexcept {
    try {
        events_.on_accepted(std::make_unique<VerbsLink>(*this, request, CmParams{}));
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        if (request.request)
            reject(*request.request, RejectReason::no_resources);
    }
}

void turn_away(const fi_provider* provider, rdma_cm_id& request) {
    notice(provider, FI_LOG_EP_CTRL, "refused %s: it is another kind of endpoint, or not this version of Weft",
           peer_address(request).host_str().c_str());
    reject(request, RejectReason::wrong_service);
}

bool VerbsTransport::serve() noexcept {
    // The engine's time limit must not pass for a hello that has come.
    if (hellos_due_ != 0) [[unlikely]]
        streams_->reap_all();
    return streams_->serve();
}

void VerbsTransport::tick(Time now) noexcept {
    accept_waiting();
    streams_->tick(now);
}

bool VerbsTransport::arm() noexcept {
    if (can_accept())
        events_.reactor().wake_by(coarse_now());
    return streams_->arm();
}

// A queue pair must not outlive the close if an unfinished transfer lets a device touch the program's buffers. So that
// stream can't be left to a thread, and is waited for.
void VerbsTransport::drain() noexcept {
    listener_.reset();
    requests_.clear();
    for (Stream& stream : streams_->streams())
        if (VerbsLink* link = stream.link())
            link->detach();
    const milliseconds timeout(channel().timeout_ms());
    const Time start = Clock::now();
    for (std::chrono::microseconds pause(10);;
         pause = std::min<std::chrono::microseconds>(2 * pause, milliseconds(2))) {
        const auto waited = Clock::now() - start;
        bool waits = false;
        for (Stream& stream : streams_->streams()) {
            if (stream.is_drained())
                continue;
            if (stream.exposes_buffers() && waited >= timeout)
                stream.end(FI_ETIMEDOUT, "the endpoint was closed during a transfer, and has waited for "
                                         "FI_PEER_TIMEOUT_MS");
            else
                waits |= stream.exposes_buffers() || waited < wait_at_close;
        }
        if (!waits)
            return;
        streams_->progress();
        std::this_thread::sleep_for(pause);
    }
}

} // namespace weft::verbs
