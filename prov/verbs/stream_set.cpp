#include "prov/verbs/stream_set.hpp"

#include "prov/util/os/random.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

// Each further link group on a device is twice as large, so that there are few to poll.
constexpr size_t links_of_first_group = 32;
// Only the first group has full windows, and only if the device's SRQs are at least this long.
constexpr int srq_for_full_windows = 1024;
constexpr size_t max_doublings = 8;
constexpr int keepalives_per_timeout = 3;

} // namespace

StreamSet::StreamSet(LinkEvents& events, Service service, bool grants)
    : events_(&events), provider_(events.provider()), service_(service), grants_(grants), channel_(events.reactor()) {}

void StreamSet::open_second_port(const SockAddr& address, bool is_as_fast) {
    second_port_.emplace(channel_, static_cast<CmHandler&>(*this), address, is_as_fast);
}

uint64_t StreamSet::new_token() const {
    return second_port_ ? random_value<uint64_t>() | 1 : 0;
}

bool StreamSet::expect_second_rail(Stream& stream, uint64_t token) noexcept try {
    by_token_.emplace(token, &stream);
    return true;
} catch (const std::bad_alloc&) {
    log_exception(provider_, FI_LOG_EP_CTRL);
    return false;
}

void StreamSet::on_event(CmEvent& event) noexcept {
    if (!event.request)
        return;
    const auto peer = event.data_as<ConnectInfo>();
    const auto found = peer.is_for(service_) ? by_token_.find(peer.peer_token) : by_token_.end();
    if (found == by_token_.end())
        return reject(*event.request, RejectReason::wrong_service);
    try {
        found->second->accept_second_rail(event);
    } catch (const std::exception&) {
        log_exception(provider_, FI_LOG_EP_CTRL);
        reject(*event.request, RejectReason::no_resources);
        watch_reachability();
    }
}

void reject(rdma_cm_id& request, RejectReason reason, std::string_view data) noexcept {
    const Answer answer{{.reject_reason = reason}, ConnectionData::of(data)};
    cm.reject(&request, &answer, sizeof answer);
}

void StreamSet::report_failover(const SockAddr& local, const SockAddr& peer, const Device& second) const noexcept try {
    notice(provider_, FI_LOG_EP_CTRL, "the RDMA port at %s no longer reaches %s; its traffic has moved to %s",
           local.host_str().c_str(), peer.host_str().c_str(), second.name());
} catch (const std::bad_alloc&) {
    log_exception(provider_, FI_LOG_EP_CTRL);
}

LinkGroup& StreamSet::group_for(ibv_context* context) {
    size_t on_device = 0;
    for (const std::unique_ptr<LinkGroup>& group : groups_) {
        if (group->device().context()->device != context->device)
            continue;
        if (group->has_room())
            return *group;
        ++on_device;
    }
    const size_t links =
        service_ == Service::connection ? 1 : links_of_first_group << std::min(on_device, max_doublings);
    std::shared_ptr<Device> device = Device::share(context);
    const bool small_windows = service_ != Service::connection &&
                               (links > links_of_first_group || device->limits().max_srq_wr < srq_for_full_windows);
    auto group = std::make_unique<LinkGroup>(std::move(device), links, small_windows);
    require(group->has_room(), FI_ENOSPC,
            "the RDMA device has failed, or its queues are too short for FI_VERBS_RX_SIZE");
    if (events_) {
        group->completions().join(events_->reactor());
        // A sleeping thread has not armed the new completion queue.
        events_->wake_sleepers();
    }
    return *groups_.emplace_back(std::move(group));
}

void StreamSet::add(Stream& stream) noexcept {
    streams_.push_back(stream);
    if (events_)
        events_->poll_fds_next();
}

void StreamSet::on_rail_started(Stream& stream) noexcept {
    List<Stream>::remove(stream);
    add(stream);
}

void StreamSet::remove(Stream& stream, uint64_t token) noexcept {
    List<Stream>::exclude(stream);
    List<Stream, ActiveTag>::exclude(stream);
    List<Stream, OwingTag>::exclude(stream);
    by_token_.erase(token);
}

void StreamSet::reap_all() noexcept {
    for (const std::unique_ptr<LinkGroup>& group : groups_)
        group->reap_all();
}

bool StreamSet::serve() noexcept {
    bool worked = false;
    // A stream that becomes active again waits for the next poll.
    List<Stream, ActiveTag> batch;
    while (!active_.empty())
        batch.push_back(active_.pop_front());
    while (!batch.empty()) {
        Stream& stream = batch.pop_front();
        if (stream.deliver())
            worked = true;
        else
            active_.include(stream);
    }
    for (Stream& stream : owing_)
        if (stream.flush())
            List<Stream, OwingTag>::remove(stream);
    return worked;
}

void StreamSet::check_devices() noexcept {
    unsigned alarms = 0;
    bool broken = false;
    for (const std::unique_ptr<LinkGroup>& group : groups_) {
        alarms += group->device().alarms();
        broken |= group->broken();
    }
    if (std::exchange(alarms_seen_, alarms) != alarms || broken)
        for (Stream& stream : streams_)
            stream.check();
}

void StreamSet::tick(Time now) noexcept {
    check_devices();
    kept_.remove_if([](const std::unique_ptr<Stream>& stream) { return stream->is_drained(); });
    for (const std::unique_ptr<LinkGroup>& group : groups_)
        group->destroy_stopped(now);
    std::erase_if(groups_, [](const std::unique_ptr<LinkGroup>& group) { return group->is_spent(); });
    if (!groups_.empty())
        groups_.front()->device().sweep();
    if (now >= next_dial_check_) {
        next_dial_check_ = Time::max();
        for (Stream& stream : streams_)
            next_dial_check_ = std::min(next_dial_check_, stream.check_dials(now));
    }
    if (now < next_keepalive_)
        return;
    next_keepalive_ = now + milliseconds(channel_.timeout_ms()) / keepalives_per_timeout;
    for (Stream& stream : streams_)
        stream.review_idleness();
}

bool StreamSet::arm() noexcept {
    bool idle = true;
    for (const std::unique_ptr<LinkGroup>& group : groups_) {
        group->completions().arm();
        idle &= !group->reap();
    }
    check_devices();
    if (!streams_.empty())
        events_->reactor().wake_by(std::max(std::min(next_keepalive_, next_dial_check_), coarse_now()));
    // The completions just reaped may unblock the engine or a link, so the caller must poll again instead of sleeping.
    if (!idle)
        events_->wake_sleepers();
    return idle && active_.empty();
}

void StreamSet::keep(std::unique_ptr<Stream> stream) noexcept {
    try {
        kept_.push_back(std::move(stream));
    } catch (const std::bad_alloc&) {
        stream->end(FI_ENOMEM, "out of memory"); // NOLINT(*-use-after-move, *.Move): a push that fails moves nothing
    }
}

bool StreamSet::progress() noexcept {
    // A peer that closes at the same time completes nothing, and shows only as a disconnect event.
    channel_.dispatch();
    bool worked = reap();
    worked |= serve();
    tick(coarse_now());
    return worked;
}

void StreamSet::leave_engine() noexcept {
    events_ = nullptr;
    channel_.leave_reactor();
    for (const std::unique_ptr<LinkGroup>& group : groups_)
        group->completions().leave_reactor();
}

} // namespace weft::verbs
