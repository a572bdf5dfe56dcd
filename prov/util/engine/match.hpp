// Posted receives and unexpected messages. The oldest match always wins. Each queue is scanned while that is quick,
// and gains a hash index when a scan gets long. An index is only ever an aid: it is dropped whenever keeping it up
// would be awkward, and rebuilt on demand.
#pragma once

#include "prov/util/engine/channel.hpp"

namespace weft {

struct RxContext;

// Which messages a receive accepts.
struct Filter {
    uint64_t tag;
    uint64_t ignore;
    fi_addr_t source;

    bool directed() const noexcept { return source != FI_ADDR_UNSPEC; }
    bool accepts_tag(uint64_t other) const noexcept { return ((tag ^ other) & ~ignore) == 0; }
    bool accepts(uint64_t other, fi_addr_t from) const noexcept {
        return accepts_tag(other) && (!directed() || source == from);
    }
};

// All that is known of a message but its payload.
struct Envelope {
    Peer* peer;
    RxContext* rx;
    uint64_t tag;
    uint64_t data;
    uint64_t size;
    // FI_MSG or FI_TAGGED, and FI_REMOTE_CQ_DATA.
    uint64_t flags;
};

struct ReceiveRequest { // NOLINT(*-member-init)
    Filter filter;
    // The call's flags, and FI_MSG or FI_TAGGED.
    uint64_t flags;
    void* context;
    // For FI_MULTI_RECV: the buffer is released when less than this is left.
    size_t min_space;
    // Deferred work's completion counter.
    Use<Counter> counter;
    Buffers buffers;
};

template <int N>
struct IndexTag;

struct Receive : ListNode<>, ListNode<IndexTag<0>>, ReceiveRequest { // NOLINT(*-member-init)
    // Where it was posted.
    RxContext* rx;
    uint64_t sequence;
    // One buffer of host memory, whose success is reported by a completion and nothing else.
    bool plain = false;
    // Unset until PostedQueue::seen_at() has been asked for it.
    SeenAt seen_at;
    // Set while it waits for a matched message's payload.
    Envelope envelope;
    // A multi-receive buffer lends a piece to each message, and is released after the last of them has landed.
    Receive* whole = nullptr;
    size_t pieces;
    size_t used;
    enum class Lending : uint8_t { open, used_up, failed } lending;
    int error;
};

// An unexpected message. An eager one's payload follows it in memory.
struct UnexpectedMessage : ListNode<>, ListNode<IndexTag<0>>, ListNode<IndexTag<1>> {
    Envelope envelope{};
    // Set until the payload is here.
    Payload* pending = nullptr;
    // For an RTS that had its CTS before it was matched.
    OwnedBytes rendezvous_payload;
    // The room that follows.
    uint32_t capacity = 0;
    bool claimed = false;
    // The sender was lost after this was claimed.
    bool lost = false;
    SeenAt seen_at = 0;
    // Of the memory that this lies in, or 0 for the smallest kind.
    uint32_t block_size = 0;

    std::byte* payload() noexcept {
        return rendezvous_payload ? rendezvous_payload.get() : reinterpret_cast<std::byte*>(this + 1);
    }
};

// Filters of one shape can be looked up by hash.
struct Shape {
    uint64_t ignore;
    bool directed;

    static Shape of(const Filter& filter) noexcept { return {filter.ignore, filter.directed()}; }
    uint64_t hash(uint64_t tag, fi_addr_t source) const noexcept;
    bool operator==(const Shape&) const = default;
};

// Each bucket keeps its members in queue order.
template <class T, class Tag>
class Buckets {
public:
    explicit operator bool() const noexcept { return lists_ != nullptr; }
    bool crowded(size_t members) const noexcept { return members > 2 * count_; }
    List<T, Tag>& operator[](uint64_t hash) noexcept { return lists_[hash & (count_ - 1)]; }
    void drop() noexcept { lists_.reset(); }

    // Returns false if there is no memory.
    bool create(size_t members) noexcept {
        count_ = std::bit_floor(members);
        lists_.reset(new (std::nothrow) List<T, Tag>[count_]);
        return lists_ != nullptr;
    }

private:
    std::unique_ptr<List<T, Tag>[]> lists_;
    size_t count_ = 0;
};

class PostedQueue {
public:
    List<Receive>& all() noexcept { return order_; }
    size_t size() const noexcept { return size_; }

    // For a walk from the front that leaves none out. It spares push() a store.
    SeenAt& seen_at(Receive& receive) noexcept {
        if (receive.sequence >= first_unseen_) {
            first_unseen_ = receive.sequence + 1;
            receive.seen_at = 0;
        }
        return receive.seen_at;
    }

    [[gnu::always_inline]] void push(Receive& receive) noexcept {
        receive.sequence = next_sequence_++;
        order_.push_back(receive);
        ++size_;
        if (buckets_) [[unlikely]]
            index(receive);
    }

    [[gnu::always_inline]] void remove(Receive& receive) noexcept {
        List<Receive>::remove(receive);
        --size_;
        if (buckets_) [[unlikely]]
            unindex(receive);
    }

    [[gnu::always_inline]] Receive* find(uint64_t tag, fi_addr_t source) noexcept {
        if (order_.empty())
            return nullptr;
        return order_.front().filter.accepts(tag, source) ? &order_.front() : search(tag, source);
    }

private:
    struct ShapeInUse {
        Shape shape;
        size_t receives;
    };

    Receive* search(uint64_t tag, fi_addr_t source) noexcept;
    Receive* look_up(uint64_t tag, fi_addr_t source) noexcept;
    bool build_index() noexcept;
    void index(Receive& receive) noexcept;
    void unindex(Receive& receive) noexcept;

    List<Receive> order_;
    size_t size_ = 0;
    uint64_t next_sequence_ = 0;
    // One table holds all shapes, and a message is looked up once under each.
    Buckets<Receive, IndexTag<0>> buckets_;
    std::vector<ShapeInUse> shapes_;
    uint64_t first_unseen_ = 0;
};

class UnexpectedQueue {
public:
    bool empty() const noexcept { return order_.empty(); }
    List<UnexpectedMessage>& all() noexcept { return order_; }
    size_t size() const noexcept { return size_; }
    void push(UnexpectedMessage& unexpected) noexcept;
    void remove(UnexpectedMessage& unexpected) noexcept;
    UnexpectedMessage* find(const Filter& filter) noexcept;

private:
    // Every message, hashed as one shape of receive would look for it.
    template <int N>
    struct Index {
        Buckets<UnexpectedMessage, IndexTag<N>> buckets;
        Shape shape{};
        // Of the address table: a source's fi_addr_t can change.
        uint64_t generation = 0;

        bool serves(const Filter& filter, uint64_t table_generation) const noexcept;
        bool build(UnexpectedQueue& queue, const Filter& filter, uint64_t table_generation) noexcept;
        void add(UnexpectedMessage& unexpected, size_t members) noexcept;
        void remove(UnexpectedMessage& unexpected, size_t members) noexcept;
        UnexpectedMessage* find(const Filter& filter) noexcept;
    };

    List<UnexpectedMessage> order_;
    size_t size_ = 0;
    Index<0> first_;
    Index<1> second_;
    bool first_used_last_ = false;
    // Steps scanned for want of an index. They pay for replacing one.
    size_t scanned_ = 0;
};

} // namespace weft
