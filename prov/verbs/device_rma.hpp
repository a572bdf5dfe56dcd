// A link's RMA by the device, as initiator and as target. The first access to a region goes through the target's
// engine, and an Ask goes with it. The Grant that comes back has the rkey for later accesses.
#pragma once

#include "prov/verbs/rma_qp.hpp"

namespace weft::verbs {

class VerbsLink;
class VerbsTransport;

class DeviceRma {
public:
    // `max_size` is the longest work request that the port allows.
    DeviceRma(VerbsLink& link, VerbsTransport& transport, LinkGroup& group, rdma_cm_id& id, size_t max_size) noexcept
        : link_(link), transport_(transport), group_(group), id_(id), max_size_(max_size) {}

    // Both ends register their regions with their devices.
    void enable() noexcept { enabled_ = true; }
    // As in RemoteMemory.
    bool may_access(const fi_rma_iov& remote, bool read) noexcept;
    RemoteMemory::Start start(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept;

    // Whether this side has begun to initiate. The next three need that.
    bool is_initiating() const noexcept { return initiator_ != nullptr; }
    void flush_write(const ConnectInfo& peer) noexcept { initiator_->flush_write(peer); }
    void post() noexcept { initiator_->post(); }
    // Tells the engine which accesses have ended. If the link has ended too, its end will fail the rest.
    void report_finished(bool link_ended) noexcept;

    void on_ask(const Ask& ask) noexcept;
    void on_grant(const Grant& grant) noexcept;

private:
    void disable(const char* cause) noexcept;

    // Both are made on first use.
    std::unique_ptr<RmaQp> initiator_;
    std::optional<RmaResponder> responder_;
    VerbsLink& link_;
    VerbsTransport& transport_;
    LinkGroup& group_;
    rdma_cm_id& id_;
    size_t max_size_;
    bool enabled_ = false;
};

} // namespace weft::verbs
