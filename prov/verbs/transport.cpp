#include "prov/verbs/transport.hpp"

#include "prov/verbs/info.hpp"
#include "src/log.hpp"

#include <thread>

namespace weft::verbs {
namespace {

// Each further SRQ group is twice as large, so that there are few to poll.
constexpr size_t links_of_first_group = 32;
constexpr size_t max_doublings = 8;
constexpr int keepalives_per_timeout = 3;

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

std::unique_ptr<Link> VerbsTransport::dial(const Name& peer, unsigned /*attempt*/) {
    return std::make_unique<VerbsLink>(*this, channel_.bind(nullptr, RDMA_PS_TCP, any_port(address_)),
                                       to_sockaddr(peer), CmParams{});
}

void VerbsTransport::on_event(CmEvent& event) noexcept {
    if (!event.request)
        return;
    try {
        if (!event.data_as<ConnectInfo>().is_for(service_))
            return turn_away(events_.provider(), *event.request);
        events_.on_accepted(std::make_unique<VerbsLink>(*this, event, CmParams{}));
    } catch (const std::exception&) {
        log_exception(events_.provider(), FI_LOG_EP_CTRL);
        if (event.request)
            reject(*event.request, RejectReason::no_resources);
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

SrqGroup& VerbsTransport::group_for(ibv_context* context) {
    for (const std::unique_ptr<SrqGroup>& group : groups_)
        if (group->device().context()->device == context->device && group->has_room())
            return *group;
    const size_t links =
        service_ == Service::connection ? 1 : links_of_first_group << std::min(groups_.size(), max_doublings);
    auto group = std::make_unique<SrqGroup>(Device::share(context), events_.reactor(), links);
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
    for (const std::unique_ptr<SrqGroup>& group : groups_) {
        alarms += group->device().alarms();
        broken |= group->broken();
    }
    if (std::exchange(alarms_seen_, alarms) != alarms || broken)
        for (VerbsLink& link : links_)
            link.check();
}

void VerbsTransport::tick(Time now) noexcept {
    check_devices();
    std::erase_if(groups_, [](const std::unique_ptr<SrqGroup>& group) { return group->is_spent(); });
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
        link.send_keepalive();
}

bool VerbsTransport::arm() noexcept {
    bool idle = true;
    for (const std::unique_ptr<SrqGroup>& group : groups_) {
        group->completions().arm();
        idle &= !group->reap();
    }
    check_devices();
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
