// What is bound to a whole endpoint, besides its queues and counters.
#pragma once

#include "prov/util/api/av.hpp"
#include "prov/util/api/bindings.hpp"
#include "prov/util/api/eq.hpp"

namespace weft {

class SharedReceive;

struct Resources {
    explicit Resources(const fi_info& info) noexcept;
    ~Resources();

    static bool comes_before_enabling(const fid& other) noexcept {
        return other.fclass == FI_CLASS_AV || other.fclass == FI_CLASS_EQ || other.fclass == FI_CLASS_SRX_CTX;
    }

    // Returns false if `other` is none of these. A shared receive context's lock replaces `mutex`.
    bool bind(const InDomain& owner, fid& other, OptionalMutex& mutex);
    // Adds the shared receive context's bindings, and throws unless there are all that `caps` need.
    void complete(Bindings& bindings, uint64_t caps) const;
    // The endpoint's own, or else the domain's. It may be null.
    Eq* event_queue(const Domain& domain) const noexcept { return events ? events.get() : domain.event_queue(); }

    Use<Av> av;
    Use<Eq> events;
    // Only compared, because it may have been closed.
    const fid* shared_transmit = nullptr;
    Use<SharedReceive> shared_receive;
    bool needs_shared_receive;
};

} // namespace weft
