// Reads an engine's state into a snapshot, in a bounded number of steps for each peer and queue. All that it changes is
// the marks that say when it first saw something.
#pragma once

#include "prov/util/engine/receiver.hpp"

namespace weft {

class SnapshotTaker {
public:
    struct Parts {
        Scheduler& scheduler;
        Peers& peers;
        const FlowControl& flow;
        Receiver& receiver;
    };

    explicit SnapshotTaker(const Parts& parts) noexcept : parts_(parts) {}

    // All of a summary but the endpoint's own names.
    void count(snapshot::Summary& summary) const noexcept;
    // Keeps the vectors' memory. Returns the work that it took, in list entries.
    size_t take(snapshot::Endpoint& endpoint, Time now);

private:
    using Entry = snapshot::Entry;

    void add_peer(Peer& peer);
    void add_requests(Peer& peer, Entry entry);
    void add_transfers(Channel& channel, Entry entry);
    void add_operation(Operation& operation, Entry entry);
    void add_rails(const Link& link);
    void add_posted(PostedQueue& queue);
    void add_unexpected(UnexpectedQueue& queue);
    void add_probe(MatchQueues::MissedPeek& peek);
    // Counts the entry with its like among those from `first` on.
    void group(const Entry& entry, size_t first);
    uint32_t index_of(fi_addr_t source);
    uint32_t age(SeenAt& seen_at) const noexcept;

    Parts parts_;
    snapshot::Endpoint* out_ = nullptr;
    SeenAt now_ = 0;
    size_t work_ = 0;
};

} // namespace weft
