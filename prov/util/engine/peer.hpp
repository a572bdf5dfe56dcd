// Another endpoint, known by its name. It need not be in the address vector, and it outlives its channels.
#pragma once

#include "prov/util/engine/operation.hpp"
#include "prov/util/state/address_table.hpp"
#include "src/snapshot/records.hpp"

#include <optional>

namespace weft {

struct PeerTag;
struct IdleTag;
struct RedialTag;
struct UnconfirmedTag;
struct RemovedTag;

// What had been reported as done on a channel that then broke.
struct Unconfirmed {
    uint64_t channel_id;
    uint64_t incarnation;
    wire::DeliveryCounts promised;
    // Of the peer's address when the channel broke. Inserting it again lets requests follow a loss.
    uint32_t insertion;
    // The peer has answered that it didn't get it all.
    bool lost = false;
    // Dials that are made only to ask.
    unsigned dials = 0;
    Time dial_at;
};

struct Peer : ListNode<IdleTag>, ListNode<RedialTag>, ListNode<UnconfirmedTag>, ListNode<RemovedTag> {
    // The kind of the primary's link, if a send may be written to it at once. Whatever could make that wrong clears
    // it, and Channel::update_readiness() sets it again.
    const Link::Traits* ready_link = nullptr;
    // The channel that carries new requests.
    Channel* primary = nullptr;
    // In order. Only the first may have started.
    List<Operation> requests;
    size_t request_count = 0;

    const AddressTable* table = nullptr;
    uint64_t generation = 0;
    AddressTable::Entry entry;
    // It has been seen in the table, and its removal has yet to be noticed.
    bool was_in_table = false;
    // The place in the cache of Peers that points here.
    fi_addr_t cached_at = FI_ADDR_NOTAVAIL;

    Name name;
    // The name as text, without its secret.
    std::string label;
    List<Channel, PeerTag> channels;
    // In place of a primary: a channel that is suspended, is being released, or has something unconfirmed before it.
    Channel* standby = nullptr;
    std::optional<Unconfirmed> unconfirmed;

    List<Handshake, PeerTag> handshakes;
    // The one of them that this side has started.
    Handshake* dial = nullptr;
    // Early messages have passed, and there has been no channel since. If its handshakes break, the peer is lost.
    bool met_early = false;
    unsigned dropped_dials = 0;
    Time redial_at;
    // An inject is being retried, and can only learn of a failed dial through `dial_error`.
    bool inject_waiting = false;
    int dial_error = 0;

    // Its unexpected messages and unread CQ data.
    size_t held_messages = 0;
    size_t held_bytes = 0;

    // Of its latest link.
    snapshot::Route route = snapshot::Route::none;
    // Without what its open channels have carried.
    snapshot::Traffic traffic;
    // What SnapshotTaker remembers from one snapshot to the next.
    struct Marks {
        void refuse(const Request& request) noexcept {
            refused = true;
            refused_flags = request.flags;
            refused_tag = request.tag;
            refused_size = request.size();
        }

        uint32_t index = 0;
        uint64_t started = 0;
        uint64_t received = 0;
        SeenAt silent_since = 0;
        // A request has got -FI_EAGAIN since the last snapshot.
        bool refused = false;
        uint64_t refused_flags = 0;
        uint64_t refused_tag = 0;
        uint64_t refused_size = 0;
        SeenAt refused_since = 0;
        SeenAt refused_at = 0;
    } marks;

    Channel* chosen() const noexcept { return primary ? primary : standby; }

    // No request starts until ChannelSelector has made it the primary.
    void set_standby(Channel* channel) noexcept {
        ready_link = nullptr;
        primary = nullptr;
        standby = channel;
    }

    void push_request(Operation& operation) noexcept {
        ready_link = nullptr;
        requests.push_back(operation);
        ++request_count;
    }

    void remove_request(Operation& operation) noexcept {
        List<Operation>::remove(operation);
        --request_count;
    }

    bool is_current() const noexcept { return generation == table->generation(); }

    const AddressTable::Entry& in_table() noexcept {
        if (const uint64_t now = table->generation(); now != generation) [[unlikely]] {
            entry = table->find(name);
            generation = now;
            was_in_table |= entry.address != FI_ADDR_NOTAVAIL;
        }
        return entry;
    }
};

} // namespace weft
