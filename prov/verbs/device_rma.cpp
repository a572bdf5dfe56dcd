#include "prov/verbs/device_rma.hpp"

#include "prov/verbs/link.hpp"
#include "prov/verbs/regions.hpp"
#include "src/log.hpp"

namespace weft::verbs {

bool DeviceRma::may_access(const fi_rma_iov& remote, bool read) noexcept {
    if (!enabled_)
        return false;
    try {
        if (!initiator_)
            initiator_ = std::make_unique<RmaQp>(rail_.group(), rail_.connection().id(), rail_.max_rdma(),
                                                 [this] { link_.activate(); });
    } catch (const std::exception& error) {
        disable(error.what());
        return false;
    }
    const Grant* grant = initiator_->find(remote);
    if (!grant)
        link_.send_if_room(ask_record, bytes_of(Ask{remote.key, initiator_->end()}));
    return grant && (grant->access & (read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE)) != 0;
}

RemoteMemory::Start DeviceRma::start(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept {
    return initiator_->start(remote, local, read, events_.use_device_mr(local));
}

void DeviceRma::on_ask(const Ask& ask) noexcept {
    const auto [region, counted] = events_.find_region(link_, ask.key);
    if (!region)
        return;
    Grant grant{ask.key, ask.rma_qp, region->base, region->memory.size()};
    const auto* device_mr = static_cast<const VerbsMr*>(region->device_mr.get());
    if (device_mr && &device_mr->device() == &rail_.group().device() && !counted) {
        try {
            if (!responder_ || !responder_->serves(ask.rma_qp))
                responder_.emplace(rail_.group(), rail_.connection().id(), ask.rma_qp);
            grant.rma_qp = responder_->end();
            device_mr->describe(grant);
        } catch (const std::exception&) {
            log_exception(events_.provider(), FI_LOG_EP_DATA);
        }
    }
    link_.send_if_room(grant_record, bytes_of(grant));
}

void DeviceRma::on_grant(const Grant& grant) noexcept {
    try {
        if (initiator_)
            initiator_->learn(grant);
    } catch (const std::bad_alloc&) {
        // It will be asked for again.
    } catch (const Error& error) {
        disable(error.what());
    }
}

void DeviceRma::report_finished(bool rail_ended) noexcept {
    while (initiator_->take_finished())
        events_.on_accessed(link_);
    const ibv_wc_status failure = initiator_->failure();
    if (failure == IBV_WC_SUCCESS || rail_ended)
        return;
    // The target has closed a region. The next access makes a new RMA queue pair.
    if (failure == IBV_WC_REM_ACCESS_ERR)
        initiator_.reset();
    else
        disable(ibv.wc_status_str(failure));
    events_.on_accesses_undone(link_);
}

void DeviceRma::disable(const char* cause) noexcept {
    WEFT_LOG(events_.provider(), FI_LOG_WARN, FI_LOG_EP_DATA, "RMA to %s will be copied: %s",
             describe_origin(link_).data(), cause);
    initiator_.reset();
    enabled_ = false;
}

} // namespace weft::verbs
