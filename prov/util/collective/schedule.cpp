#include "prov/util/collective/schedule.hpp"

#include <algorithm>
#include <bit>

namespace weft::collective {
namespace {

// Forwarding multiplies the bytes of an all-to-all, which pays only while messages are dearer than bytes.
constexpr size_t largest_forwarded_slice = 256;

class Planner {
public:
    Planner(const Shape& shape, const std::byte* input, std::byte* output) noexcept
        : members_(shape.members), me_(shape.me), slice_(shape.slice), root_(shape.root),
          place_((me_ + members_ - root_) % members_), input_(input), output_(output) {}

    Schedule finish() {
        wait();
        return std::move(schedule_);
    }

    // Dissemination.
    void barrier() {
        for (size_t distance = 1; distance < members_; distance *= 2)
            exchange(ahead(distance), nullptr, behind(distance), nullptr, 0);
    }

    // This and the next three use a binomial tree, in which each subtree is a run of places.
    void broadcast() {
        if (place_ != 0) {
            receive(parent(), output_, 1);
            wait();
        }
        for (size_t child = largest_child(); child != 0; child /= 2)
            send(ahead(child), place_ == 0 ? input_ : output_, 1);
    }

    void reduce() {
        std::byte* sum = place_ == 0 ? output_ : scratch(1);
        std::byte* theirs = scratch(largest_child() != 0 ? 1 : 0);
        copy(sum, input_, 1);
        for (size_t child = 1; child <= largest_child(); child *= 2) {
            receive(ahead(child), theirs, 1);
            wait();
            combine(sum, theirs, 1);
        }
        if (place_ != 0)
            send(parent(), sum, 1);
    }

    void gather() {
        std::byte* slices = scratch(subtree());
        copy(slices, input_, 1);
        for (size_t child = 1; child <= largest_child(); child *= 2)
            receive(ahead(child), at(slices, child), std::min(child, subtree() - child));
        wait();
        if (place_ == 0)
            rotate(output_, slices, members_ - me_);
        else
            send(parent(), slices, subtree());
    }

    void scatter() {
        std::byte* slices = scratch(subtree());
        if (place_ == 0)
            rotate(slices, input_, me_);
        else
            receive(parent(), slices, subtree());
        wait();
        for (size_t child = largest_child(); child != 0; child /= 2)
            send(ahead(child), at(slices, child), std::min(child, subtree() - child));
        copy(output_, slices, 1);
    }

    // Recursive doubling. Members past the largest power of two let a partner stand in for them.
    void allreduce() {
        const size_t core = std::bit_floor(members_);
        if (me_ >= core)
            return exchange(me_ - core, input_, me_ - core, output_, 1);
        std::byte* sum = output_;
        std::byte* theirs = scratch(1);
        copy(sum, input_, 1);
        const bool stands_in = me_ + core < members_;
        if (stands_in) {
            receive(me_ + core, theirs, 1);
            wait();
            combine(sum, theirs, 1);
        }
        for (size_t bit = 1; bit < core; bit *= 2) {
            exchange(me_ ^ bit, sum, me_ ^ bit, theirs, 1);
            // Both partners put the operands in one order, so that every member gets the very same bits.
            if ((me_ & bit) != 0)
                std::swap(sum, theirs);
            combine(sum, theirs, 1);
        }
        if (stands_in)
            send(me_ + core, sum, 1);
        if (sum != output_)
            copy(output_, sum, 1);
    }

    // Bruck's algorithm: each round doubles the run of slices that starts at our own.
    void allgather() {
        std::byte* slices = scratch(members_);
        copy(slices, input_, 1);
        for (size_t have = 1; have < members_; have *= 2)
            exchange(behind(have), slices, ahead(have), at(slices, have), std::min(have, members_ - have));
        rotate(output_, slices, members_ - me_);
    }

    // The same, run backwards.
    void reduce_scatter() {
        std::byte* slices = scratch(members_);
        std::byte* theirs = scratch(members_ / 2);
        rotate(slices, input_, me_);
        for (size_t keep = std::bit_floor(members_ - 1); keep != 0; keep /= 2) {
            const size_t count = std::min(keep, members_ - keep);
            exchange(ahead(keep), at(slices, keep), behind(keep), theirs, count);
            combine(slices, theirs, count);
        }
        copy(output_, slices, 1);
    }

    void alltoall() {
        if (slice_ <= largest_forwarded_slice && members_ > 3)
            return forward_alltoall();
        for (size_t distance = 1; distance < members_; ++distance) {
            receive(behind(distance), at(output_, behind(distance)), 1);
            send(ahead(distance), at(input_, ahead(distance)), 1);
        }
        copy(at(output_, me_), at(input_, me_), 1);
    }

private:
    // Bruck's algorithm: a slice makes one hop for each bit of the distance that it has to go.
    void forward_alltoall() {
        std::byte* slices = scratch(members_);
        std::byte* ours = scratch(members_ / 2);
        std::byte* theirs = scratch(members_ / 2);
        rotate(slices, input_, me_);
        for (size_t bit = 1; bit < members_; bit *= 2) {
            const auto for_each_run = [&](auto visit) {
                size_t packed = 0;
                for (size_t first = bit; first < members_; first += 2 * bit) {
                    const size_t count = std::min(bit, members_ - first);
                    visit(at(slices, first), packed, count);
                    packed += count;
                }
                return packed;
            };
            const size_t total =
                for_each_run([&](std::byte* run, size_t packed, size_t count) { copy(at(ours, packed), run, count); });
            exchange(ahead(bit), ours, behind(bit), theirs, total);
            for_each_run([&](std::byte* run, size_t packed, size_t count) { copy(run, at(theirs, packed), count); });
        }
        for (size_t distance = 0; distance < members_; ++distance)
            copy(at(output_, behind(distance)), at(slices, distance), 1);
    }

    size_t ahead(size_t distance) const noexcept { return (me_ + distance) % members_; }
    size_t behind(size_t distance) const noexcept { return (me_ + members_ - distance) % members_; }
    size_t lowest_bit() const noexcept { return place_ & -place_; }
    size_t parent() const noexcept { return behind(lowest_bit()); }
    size_t subtree() const noexcept { return place_ == 0 ? members_ : std::min(lowest_bit(), members_ - place_); }
    // The distance to it, or 0 at a leaf.
    size_t largest_child() const noexcept { return std::bit_floor(subtree() - 1); }

    // From here on, sizes and offsets count slices.
    template <class Byte>
    Byte* at(Byte* slices, size_t index) const noexcept {
        return slices + index * slice_;
    }

    std::byte* scratch(size_t count) { return schedule_.scratch.emplace_back(allocate_bytes(count * slice_)).get(); }

    void add(Step::Kind kind, size_t member, std::byte* to, const std::byte* from, size_t count) {
        schedule_.steps.push_back({kind, member, to, from, count * slice_});
    }

    void send(size_t member, const std::byte* from, size_t count) {
        add(Step::Kind::send, member, nullptr, from, count);
    }
    void receive(size_t member, std::byte* to, size_t count) { add(Step::Kind::receive, member, to, nullptr, count); }
    void wait() { add(Step::Kind::wait, 0, nullptr, nullptr, 0); }
    void copy(std::byte* to, const std::byte* from, size_t count) { add(Step::Kind::copy, 0, to, from, count); }
    void combine(std::byte* to, const std::byte* from, size_t count) { add(Step::Kind::reduce, 0, to, from, count); }

    void exchange(size_t destination, const std::byte* from, size_t source, std::byte* to, size_t count) {
        send(destination, from, count);
        receive(source, to, count);
        wait();
    }

    // Copies every member's slice, starting with `first`.
    void rotate(std::byte* to, const std::byte* from, size_t first) {
        copy(to, at(from, first), members_ - first);
        copy(at(to, members_ - first), from, first);
    }

    size_t members_;
    size_t me_;
    size_t slice_;
    size_t root_;
    // Our distance from the root.
    size_t place_;
    const std::byte* input_;
    std::byte* output_;
    Schedule schedule_;
};

} // namespace

bool reduces(fi_collective_op kind) noexcept {
    return kind == FI_REDUCE || kind == FI_ALLREDUCE || kind == FI_REDUCE_SCATTER;
}

bool has_root(fi_collective_op kind) noexcept {
    return kind == FI_BROADCAST || kind == FI_REDUCE || kind == FI_SCATTER || kind == FI_GATHER;
}

size_t Shape::input_size() const noexcept {
    if ((kind == FI_BROADCAST || kind == FI_SCATTER) && me != root)
        return 0;
    return kind == FI_SCATTER || kind == FI_REDUCE_SCATTER || kind == FI_ALLTOALL ? members * slice : slice;
}

size_t Shape::output_size() const noexcept {
    if (kind == FI_BROADCAST ? me == root : (kind == FI_REDUCE || kind == FI_GATHER) && me != root)
        return 0;
    return kind == FI_GATHER || kind == FI_ALLGATHER || kind == FI_ALLTOALL ? members * slice : slice;
}

Schedule plan(const Shape& shape, const std::byte* input, std::byte* output) {
    // In the order of fi_collective_op.
    static constexpr void (Planner::*algorithms[])() = {
        &Planner::barrier,        &Planner::broadcast, &Planner::alltoall, &Planner::allreduce, &Planner::allgather,
        &Planner::reduce_scatter, &Planner::reduce,    &Planner::scatter,  &Planner::gather,
    };
    Planner planner(shape, input, output);
    (planner.*algorithms[shape.kind])();
    return planner.finish();
}

} // namespace weft::collective
