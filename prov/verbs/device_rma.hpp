// A link's RMA by the device, as initiator and as target. The first access to a region goes through the target's
// engine, and an Ask goes with it. The Grant that comes back has the rkey for later accesses.
#pragma once

#include "prov/util/engine/link_events.hpp"
#include "prov/verbs/rail.hpp"
#include "prov/verbs/rma_qp.hpp"

namespace weft::verbs {

class VerbsLink;

class DeviceRma {
public:
    // The rail must have opened, and must outlive this.
    DeviceRma(VerbsLink& link, LinkEvents& events, Rail& rail) noexcept : link_(link), events_(events), rail_(rail) {}

    // As in RemoteMemory.
    bool may_access(const fi_rma_iov& remote, bool read) noexcept;
    RemoteMemory::Start start(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept;

    bool has_unfinished() const noexcept { return initiator_ && initiator_->has_unfinished(); }
    // Whether this side has begun to initiate. The next three need that.
    bool is_initiating() const noexcept { return initiator_ != nullptr; }
    void flush_write() noexcept { initiator_->flush_write(rail_.peer()); }
    void post() noexcept { initiator_->post(); }
    // Tells the engine which accesses have ended. If the rail has ended too, the link deals with the rest.
    void report_finished(bool rail_ended) noexcept;

    void on_ask(const Ask& ask) noexcept;
    void on_grant(const Grant& grant) noexcept;

private:
    void disable(const char* cause) noexcept;

    // Both are made on first use.
    std::unique_ptr<RmaQp> initiator_;
    std::optional<RmaResponder> responder_;
    VerbsLink& link_;
    LinkEvents& events_;
    Rail& rail_;
    bool enabled_ = true;
};

} // namespace weft::verbs
