#include "prov/util/engine/match.hpp"

namespace weft {
namespace {

constexpr size_t longest_scan = 12;

// The finaliser of SplitMix64.
uint64_t mix(uint64_t value) noexcept {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

fi_addr_t source_of(const UnexpectedMessage& unexpected) noexcept {
    return unexpected.envelope.peer->in_table().address;
}

bool accepts(const Filter& filter, const UnexpectedMessage& unexpected) noexcept {
    return filter.accepts_tag(unexpected.envelope.tag) &&
           (!filter.directed() || filter.source == source_of(unexpected));
}

} // namespace

uint64_t Shape::hash(uint64_t tag, fi_addr_t source) const noexcept {
    constexpr uint64_t golden = 0x9e3779b97f4a7c15;
    return mix((tag & ~ignore) + golden * (ignore + (directed ? golden * (source + 1) : 0)));
}

Receive* PostedQueue::search(uint64_t tag, fi_addr_t source) noexcept {
    if (buckets_)
        return look_up(tag, source);
    size_t steps = 0;
    for (Receive& receive : order_) {
        if (receive.filter.accepts(tag, source))
            return &receive;
        if (++steps == longest_scan && build_index())
            return look_up(tag, source);
    }
    return nullptr;
}

Receive* PostedQueue::look_up(uint64_t tag, fi_addr_t source) noexcept {
    Receive* oldest = nullptr;
    for (const ShapeInUse& used : shapes_) {
        for (Receive& receive : buckets_[used.shape.hash(tag, source)]) {
            if (oldest && receive.sequence >= oldest->sequence)
                break;
            if (receive.filter.accepts(tag, source)) {
                oldest = &receive;
                break;
            }
        }
    }
    return oldest;
}

bool PostedQueue::build_index() noexcept {
    shapes_.clear();
    buckets_.create(size_);
    for (auto at = order_.begin(); buckets_ && at != order_.end(); ++at)
        index(*at);
    return static_cast<bool>(buckets_);
}

void PostedQueue::index(Receive& receive) noexcept {
    if (buckets_.crowded(size_))
        return buckets_.drop();
    const Shape shape = Shape::of(receive.filter);
    if (auto used = std::ranges::find(shapes_, shape, &ShapeInUse::shape); used != shapes_.end()) {
        ++used->receives;
    } else {
        try {
            shapes_.push_back({shape, 1});
        } catch (const std::bad_alloc&) {
            return buckets_.drop();
        }
    }
    buckets_[shape.hash(receive.filter.tag, receive.filter.source)].push_back(receive);
}

void PostedQueue::unindex(Receive& receive) noexcept {
    if (size_ == 0)
        return buckets_.drop();
    List<Receive, IndexTag<0>>::remove(receive);
    const auto used = std::ranges::find(shapes_, Shape::of(receive.filter), &ShapeInUse::shape);
    if (--used->receives == 0)
        shapes_.erase(used);
}

template <int N>
bool UnexpectedQueue::Index<N>::serves(const Filter& filter, uint64_t table_generation) const noexcept {
    return buckets && shape == Shape::of(filter) && (!shape.directed || generation == table_generation);
}

template <int N>
bool UnexpectedQueue::Index<N>::build(UnexpectedQueue& queue, const Filter& filter,
                                      uint64_t table_generation) noexcept {
    if (!buckets.create(queue.size_))
        return false;
    shape = Shape::of(filter);
    generation = table_generation;
    for (UnexpectedMessage& unexpected : queue.order_)
        add(unexpected, queue.size_);
    return true;
}

template <int N>
void UnexpectedQueue::Index<N>::add(UnexpectedMessage& unexpected, size_t members) noexcept {
    if (buckets && buckets.crowded(members))
        buckets.drop();
    if (buckets)
        buckets[shape.hash(unexpected.envelope.tag, source_of(unexpected))].push_back(unexpected);
}

template <int N>
void UnexpectedQueue::Index<N>::remove(UnexpectedMessage& unexpected, size_t members) noexcept {
    if (buckets && members == 0)
        buckets.drop();
    if (buckets)
        List<UnexpectedMessage, IndexTag<N>>::remove(unexpected);
}

template <int N>
UnexpectedMessage* UnexpectedQueue::Index<N>::find(const Filter& filter) noexcept {
    for (UnexpectedMessage& unexpected : buckets[shape.hash(filter.tag, filter.source)])
        if (accepts(filter, unexpected))
            return &unexpected;
    return nullptr;
}

void UnexpectedQueue::push(UnexpectedMessage& unexpected) noexcept {
    order_.push_back(unexpected);
    ++size_;
    first_.add(unexpected, size_);
    second_.add(unexpected, size_);
}

void UnexpectedQueue::remove(UnexpectedMessage& unexpected) noexcept {
    List<UnexpectedMessage>::remove(unexpected);
    --size_;
    first_.remove(unexpected, size_);
    second_.remove(unexpected, size_);
}

UnexpectedMessage* UnexpectedQueue::find(const Filter& filter) noexcept {
    if (order_.empty())
        return nullptr;
    if (accepts(filter, order_.front()))
        return &order_.front();

    const uint64_t generation = order_.front().envelope.peer->table->generation();
    const auto use = [&](auto& index, bool is_first) {
        first_used_last_ = is_first;
        return index.find(filter);
    };
    if (first_.serves(filter, generation))
        return use(first_, true);
    if (second_.serves(filter, generation))
        return use(second_, false);

    const bool build_first = !first_.buckets || (second_.buckets && !first_used_last_);
    size_t steps = 0;
    for (UnexpectedMessage& unexpected : order_) {
        if (accepts(filter, unexpected))
            return &unexpected;
        if (++steps < longest_scan)
            continue;
        const bool replacing = first_.buckets && second_.buckets;
        if (replacing ? ++scanned_ < 4 * size_ : steps > longest_scan)
            continue;
        scanned_ = 0;
        if (build_first ? first_.build(*this, filter, generation) : second_.build(*this, filter, generation))
            return build_first ? use(first_, true) : use(second_, false);
    }
    return nullptr;
}

} // namespace weft
