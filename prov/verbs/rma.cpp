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

bool VerbsLink::may_access(const fi_rma_iov& remote, bool read) noexcept {
    if (!transport_.grants() || peer_.grants == 0 || stage_ != Stage::open)
        return false;
    try {
        if (!rma_qp_)
            rma_qp_ = std::make_unique<RmaQp>(*group_, *id_, max_read_, [this] { transport_.activate(*this); });
    } catch (const std::exception& error) {
        give_up_rma_qp(error.what());
        return false;
    }
    const Grant* grant = rma_qp_->find(remote);
    if (!grant)
        send_if_room(ask_record, Ask{remote.key, rma_qp_->end()});
    return grant && (grant->access & (read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE)) != 0;
}

void VerbsLink::on_ask(const Ask& ask) noexcept {
    const auto [region, counted] = transport_.events().find_region(*this, ask.key);
    if (!region)
        return;
    Grant grant{ask.key, ask.rma_qp, region->base, region->memory.size()};
    const auto* device_mr = static_cast<const VerbsMr*>(region->device_mr.get());
    if (device_mr && &device_mr->device() == &group_->device() && !counted) {
        try {
            if (!responder_ || !responder_->serves(ask.rma_qp))
                responder_.emplace(*group_, *id_, ask.rma_qp);
            grant.rma_qp = responder_->end();
            device_mr->describe(grant);
        } catch (const std::exception&) {
            log_exception(transport_.events().provider(), FI_LOG_EP_DATA);
        }
    }
    send_if_room(grant_record, grant);
}

void VerbsLink::on_grant(const Grant& grant) noexcept {
    try {
        if (rma_qp_)
            rma_qp_->learn(grant);
    } catch (const std::bad_alloc&) {
        // It will be asked for again.
    } catch (const Error& error) {
        give_up_rma_qp(error.what());
    }
}

void VerbsLink::finish_accesses() noexcept {
    LinkEvents& events = transport_.events();
    while (rma_qp_->take_finished())
        events.on_accessed(*this);
    const ibv_wc_status failure = rma_qp_->failure();
    if (failure == IBV_WC_SUCCESS || error_ != 0)
        return;
    // The target has closed a region. The next access makes a new RMA queue pair.
    if (failure == IBV_WC_REM_ACCESS_ERR)
        rma_qp_.reset();
    else
        give_up_rma_qp(ibv.wc_status_str(failure));
    events.on_accesses_undone(*this);
}

void VerbsLink::give_up_rma_qp(const char* cause) noexcept {
    WEFT_LOG(transport_.events().provider(), FI_LOG_WARN, FI_LOG_EP_DATA, "RMA to %s will be copied: %s",
             describe_origin(*this).data(), cause);
    rma_qp_.reset();
    peer_.grants = 0;
}

} // namespace weft::verbs
