#include "prov/verbs/transport.hpp"

#include "prov/verbs/info.hpp"
#include "src/log.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// Each further link group is twice as large, so that there are few to poll.
constexpr size_t links_of_first_group = 32;
// Only the first group has full windows, and only if the device's SRQs are at least this long.
constexpr int srq_for_full_windows = 1024;
constexpr size_t max_doublings = 8;
constexpr int keepalives_per_timeout = 3;
// The engine drops links once 256 have yet to say hello, so further requests wait their turn.
constexpr size_t max_hellos_due = 128;
constexpr size_t max_waiting_requests = 65536;
// Under auto, for dials that are dropped with no definite answer. The engine makes 13 in all.
constexpr unsigned attempts_before_tcp = 8;

} // namespace

VerbsTransport::VerbsTransport(LinkEvents& events, Service service, bool grants)
    : events_(events), service_(service), grants_(grants), channel_(events.reactor()) {}

Name VerbsTransport::listen(const Name& wanted) {
    Owned<rdma_cm_id> listener = channel_.bind(this, RDMA_PS_TCP, to_sockaddr(wanted));
    CmChannel::listen(*listener);
    // An endpoint that could never make a link fails here.
    if (listener->verbs && service_ == Service::rdm)
        group_for(listener->verbs);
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
        return std::make_unique<VerbsLink>(*this, channel_.make_id(nullptr, RDMA_PS_TCP), address_, address,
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

void reject(rdma_cm_id& request, RejectReason reason, std::string_view data) noexcept {
    const Answer answer{{.reject_reason = reason}, ConnectionData::of(data)};
    cm.reject(&request, &answer, sizeof answer);
}

void turn_away(const fi_provider* provider, rdma_cm_id& request) {
    notice(provider, FI_LOG_EP_CTRL, "refused %s: it is another kind of endpoint, or not this version of Weft",
           peer_address(request).host_str().c_str());
    reject(request, RejectReason::wrong_service);
}

LinkGroup& VerbsTransport::group_for(ibv_context* context) {
    for (const std::unique_ptr<LinkGroup>& group : groups_)
        if (group->device().context()->device == context->device && group->has_room())
            return *group;
    const size_t links =
        service_ == Service::connection ? 1 : links_of_first_group << std::min(groups_.size(), max_doublings);
    std::shared_ptr<Device> device = Device::share(context);
    const bool small_windows = service_ != Service::connection &&
                               (links > links_of_first_group || device->limits().max_srq_wr < srq_for_full_windows);
    auto group = std::make_unique<LinkGroup>(std::move(device), events_.reactor(), links, small_windows);
    require(group->has_room(), FI_ENOSPC,
            "the RDMA device has failed, or its queues are too short for FI_VERBS_RX_SIZE");
    // A sleeping thread has not armed the new completion queue.
    events_.wake_sleepers();
    return *groups_.emplace_back(std::move(group));
}

void VerbsTransport::remove(VerbsLink& link) noexcept {
    List<VerbsLink>::exclude(link);
    List<VerbsLink, ActiveTag>::exclude(link);
    List<VerbsLink, OwingTag>::exclude(link);
}

bool VerbsTransport::serve() noexcept {
    bool worked = false;
    // The engine's time limit must not pass for a hello that has come.
    if (hellos_due_ != 0) [[unlikely]]
        for (const std::unique_ptr<LinkGroup>& group : groups_)
            group->reap_all();
    // A link that becomes active again waits for the next poll.
    List<VerbsLink, ActiveTag> batch;
    while (!active_.empty())
        batch.push_back(active_.pop_front());
    while (!batch.empty()) {
        VerbsLink& link = batch.pop_front();
        if (link.deliver())
            worked = true;
        else
            active_.include(link);
    }
    for (VerbsLink& link : owing_)
        if (link.flush())
            List<VerbsLink, OwingTag>::remove(link);
    return worked;
}

void VerbsTransport::check_devices() noexcept {
    unsigned alarms = 0;
    bool broken = false;
    for (const std::unique_ptr<LinkGroup>& group : groups_) {
        alarms += group->device().alarms();
        broken |= group->broken();
    }
    if (std::exchange(alarms_seen_, alarms) != alarms || broken)
        for (VerbsLink& link : links_)
            link.check();
}

void VerbsTransport::tick(Time now) noexcept {
    accept_waiting();
    check_devices();
    std::erase_if(groups_, [](const std::unique_ptr<LinkGroup>& group) { return group->is_spent(); });
    if (!groups_.empty())
        groups_.front()->device().sweep();
    if (now >= next_reachability_check_) {
        next_reachability_check_ = Time::max();
        for (VerbsLink& link : links_)
            next_reachability_check_ = std::min(next_reachability_check_, link.check_reachability(now));
    }
    if (now < next_keepalive_)
        return;
    next_keepalive_ = now + milliseconds(channel_.timeout_ms()) / keepalives_per_timeout;
    for (VerbsLink& link : links_)
        link.review_idleness();
}

bool VerbsTransport::arm() noexcept {
    bool idle = true;
    for (const std::unique_ptr<LinkGroup>& group : groups_) {
        group->completions().arm();
        idle &= !group->reap();
    }
    check_devices();
    if (can_accept())
        events_.reactor().wake_by(coarse_now());
    if (!links_.empty())
        events_.reactor().wake_by(std::max(std::min(next_keepalive_, next_reachability_check_), coarse_now()));
    // The completions just reaped may unblock the engine or a link, so the caller must poll again instead of sleeping.
    if (!idle)
        events_.wake_sleepers();
    return idle && active_.empty();
}

void VerbsTransport::drain() noexcept {
    draining_ = true;
    listener_.reset();
    requests_.clear();
    const Time deadline = Clock::now() + milliseconds(950);
    for (std::chrono::microseconds pause(10);;
         pause = std::min<std::chrono::microseconds>(2 * pause, milliseconds(2))) {
        size_t unsafe = 0;
        for (VerbsLink& link : links_)
            unsafe += link.is_drained() ? 0 : 1;
        if (unsafe == 0)
            return;
        if (Clock::now() >= deadline)
            return notice(events_.provider(), FI_LOG_EP_CTRL,
                          "closed an endpoint before %zu peers had confirmed the last of what it sent", unsafe);
        // A peer that closes at the same time completes nothing, and shows only as a disconnect event.
        channel_.dispatch();
        std::this_thread::sleep_for(pause);
    }
}

} // namespace weft::verbs
