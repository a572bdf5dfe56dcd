// The queues and counters that are bound to an endpoint or to one of its contexts.
#pragma once

#include "prov/util/api/cntr.hpp"
#include "prov/util/api/cq.hpp"
#include "prov/util/engine/match_queues.hpp"

namespace weft {

struct Bindings {
    struct Queue {
        Use<Cq> queue;
        bool selective = false;
    };

    Queue transmit;
    Queue receive;
    Use<Cntr> sends;
    Use<Cntr> reads;
    Use<Cntr> writes;
    Use<Cntr> receives;
    Use<Cntr> remote_reads;
    Use<Cntr> remote_writes;

    // Returns false if `other` is neither a completion queue nor a counter.
    bool bind(const InDomain& owner, fid& other, uint64_t flags);
    // Throws unless each direction that `caps` use has somewhere to report.
    void require_queues(uint64_t caps, bool transmits, bool receives_too) const;

    TxContext tx() const noexcept { return {transmit.queue.get(), sends.get(), reads.get(), writes.get()}; }
    uint64_t always_reported() const noexcept { return transmit.queue && !transmit.selective ? FI_COMPLETION : 0; }
    void fill(RxContext& rx) const noexcept;
    // A wait set belongs to the fabric, so any thread may drive the endpoint through it. An endpoint that is locked
    // needs queues that are.
    void choose_locks(OptionalMutex& endpoint) const;
    // Makes each of them, and the domain's thread, drive `source`.
    std::vector<Waitable::Attachment> attach(Domain& domain, Pollable& source) const;

private:
    // Any of them may be null.
    std::array<Waitable*, 8> all() const noexcept;
};

} // namespace weft
