#include "prov/util/api/bindings.hpp"

namespace weft {

bool Bindings::bind(const InDomain& owner, fid& other, uint64_t flags) {
    if (Cq* queue = owner.sibling<Cq>(&other)) {
        require((flags & (FI_TRANSMIT | FI_RECV)) != 0 &&
                    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) == 0,
                FI_EBADFLAGS, "a completion queue is bound for FI_TRANSMIT or FI_RECV");
        require(((flags & FI_TRANSMIT) == 0 || !transmit.queue) && ((flags & FI_RECV) == 0 || !receive.queue),
                FI_EINVAL, "that direction has a completion queue already");
        const Queue bound{Use(queue), (flags & FI_SELECTIVE_COMPLETION) != 0};
        if ((flags & FI_TRANSMIT) != 0)
            transmit = bound;
        if ((flags & FI_RECV) != 0)
            receive = bound;
        return true;
    }
    Cntr* counter = owner.sibling<Cntr>(&other);
    if (!counter)
        return false;
    const std::pair<uint64_t, Use<Cntr>*> slots[] = {{FI_SEND, &sends},
                                                     {FI_READ, &reads},
                                                     {FI_WRITE, &writes},
                                                     {FI_RECV, &receives},
                                                     {FI_REMOTE_READ, &remote_reads},
                                                     {FI_REMOTE_WRITE, &remote_writes}};
    uint64_t unknown = flags;
    for (const auto& [flag, slot] : slots) {
        require((flags & flag) == 0 || !*slot, FI_EINVAL, "those operations have a counter already");
        unknown &= ~flag;
    }
    require(unknown == 0, FI_EBADFLAGS, "unknown flags for binding a counter");
    if (const uint64_t remote = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
        counter->domain().regions().stop_mirroring(remote);
    for (const auto& [flag, slot] : slots)
        if ((flags & flag) != 0)
            *slot = Use(counter);
    return true;
}

void Bindings::require_queues(uint64_t caps, bool transmits, bool receives_too) const {
    // Capabilities that name no direction allow both.
    const auto allows = [&](uint64_t kinds, uint64_t direction, uint64_t opposite) {
        return (caps & kinds) != 0 && ((caps & direction) != 0 || (caps & opposite) == 0);
    };
    if (transmits && (allows(FI_MSG | FI_TAGGED, FI_SEND, FI_RECV) ||
                      allows(FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE, FI_REMOTE_READ | FI_REMOTE_WRITE)))
        require(transmit.queue || sends || reads || writes, FI_ENOCQ, "no completion queue is bound for FI_TRANSMIT");
    if (receives_too && allows(FI_MSG | FI_TAGGED, FI_RECV, FI_SEND))
        require(receive.queue || receives, FI_ENOCQ, "no completion queue is bound for FI_RECV");
}

void Bindings::fill(RxContext& rx) const noexcept {
    rx.queue = receive.queue.get();
    rx.selective = receive.selective;
    rx.receives = receives.get();
    rx.remote_reads = remote_reads.get();
    rx.remote_writes = remote_writes.get();
}

std::array<Waitable*, 8> Bindings::all() const noexcept {
    return {transmit.queue.get(), receive.queue.get(), sends.get(),        reads.get(),
            writes.get(),         receives.get(),      remote_reads.get(), remote_writes.get()};
}

void Bindings::choose_locks(OptionalMutex& endpoint) const {
    if (std::ranges::any_of(all(), [](const Waitable* waitable) { return waitable && waitable->has_wait_set(); }))
        endpoint.make_needed();
    for (Cq* queue : {transmit.queue.get(), receive.queue.get()})
        if (queue && endpoint.needed())
            queue->make_locked();
}

std::vector<Waitable::Attachment> Bindings::attach(Domain& domain, Pollable& source) const {
    std::vector<Waitable::Attachment> attachments;
    for (Waitable* waitable : all())
        if (waitable)
            attachments.emplace_back(*waitable, source);
    if (Waitable* thread = domain.progress_thread())
        attachments.emplace_back(*thread, source);
    return attachments;
}

} // namespace weft
