// RMA by the device. A region's first access goes through the target's engine, with a question that brings its grant.
#include "prov/verbs/regions.hpp"
#include "prov/verbs/transport.hpp"
#include "src/log.hpp"

namespace weft::verbs {

template <class Body>
void VerbsLink::send_if_room(Record::Type type, const Body& body) noexcept {
    if (room_for(sizeof body)) {
        put(begin(type, sizeof body), body);
        commit(sizeof body);
    }
    flush();
}

bool VerbsLink::may_access(const wire::Terms::Term& remote, bool read) noexcept {
    if (!transport_.grants() || peer_.grants == 0 || stage_ != Stage::open)
        return false;
    try {
        if (!lane_)
            lane_ = std::make_unique<Lane>(*hub_, *id_, max_read_, [this] { transport_.activate(*this); });
    } catch (const std::exception& error) {
        give_up_lane(error.what());
        return false;
    }
    const Grant* grant = lane_->find(remote);
    if (!grant)
        send_if_room(Record::Type::ask, Ask{remote.key, lane_->end()});
    return grant && (grant->access & (read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE)) != 0;
}

void VerbsLink::on_ask(const Ask& ask) noexcept {
    Target& target = transport_.engine().target();
    const Region* region = session->state == Session::State::up ? target.region(ask.key) : nullptr;
    if (!region)
        return;
    Grant grant{ask.key, ask.lane, region->base, region->memory.size()};
    const auto* enrolment = static_cast<const VerbsEnrolment*>(region->enrolment.get());
    if (enrolment && &enrolment->device() == &hub_->device() && !target.counts(*region)) {
        try {
            if (!responder_ || !responder_->serves(ask.lane))
                responder_.emplace(*hub_, *id_, ask.lane);
            grant.lane = responder_->end();
            enrolment->describe(grant);
        } catch (const std::exception&) {
            log_exception(transport_.engine().provider(), FI_LOG_EP_DATA);
        }
    }
    send_if_room(Record::Type::grant, grant);
}

void VerbsLink::on_grant(const Grant& grant) noexcept {
    try {
        if (lane_)
            lane_->learn(grant);
    } catch (const std::bad_alloc&) {
        // It will be asked for again.
    } catch (const Error& error) {
        give_up_lane(error.what());
    }
}

void VerbsLink::finish_accesses() noexcept {
    Engine& engine = transport_.engine();
    while (lane_->take_finished())
        engine.on_accessed(*this);
    const ibv_wc_status failure = lane_->failure();
    if (failure == IBV_WC_SUCCESS || error_ != 0)
        return;
    // The target has closed a region. The next access makes a new lane.
    if (failure == IBV_WC_REM_ACCESS_ERR)
        lane_.reset();
    else
        give_up_lane(ibv.wc_status_str(failure));
    engine.on_accesses_undone(*this);
}

void VerbsLink::give_up_lane(const char* cause) noexcept {
    WEFT_LOG(transport_.engine().provider(), FI_LOG_WARN, FI_LOG_EP_DATA, "RMA to %s will be copied: %s",
             origin().data(), cause);
    lane_.reset();
    peer_.grants = 0;
}

} // namespace weft::verbs
