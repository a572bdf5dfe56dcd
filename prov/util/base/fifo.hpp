// A queue in one growing array. Unlike std::deque, it allocates nothing while empty or steady, and its growth can be
// separated from the push that must not fail.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace weft {

template <class T>
class Fifo {
public:
    bool empty() const noexcept { return head_ == tail_; }
    size_t size() const noexcept { return tail_ - head_; }
    size_t room() const noexcept { return capacity_ - size(); }
    T& front() noexcept { return items_[head_ & (capacity_ - 1)]; }
    T& back() noexcept { return items_[(tail_ - 1) & (capacity_ - 1)]; }
    // From the front.
    T& operator[](size_t index) noexcept { return items_[(head_ + index) & (capacity_ - 1)]; }
    // How many have ever been popped.
    size_t popped() const noexcept { return head_; }
    void pop() noexcept { ++head_; }
    // Needs room.
    T& push() noexcept { return items_[tail_++ & (capacity_ - 1)]; }

    // Returns false if there is no memory.
    bool reserve(size_t wanted) noexcept { return room() >= wanted || grow(wanted); }

private:
    [[gnu::cold, gnu::noinline]] bool grow(size_t wanted) noexcept {
        size_t capacity = std::max<size_t>(capacity_, 8);
        while (capacity < size() + wanted)
            capacity *= 2;
        std::unique_ptr<T[]> items(new (std::nothrow) T[capacity]);
        if (!items)
            return false;
        for (size_t at = head_; at != tail_; ++at)
            items[at & (capacity - 1)] = std::move(items_[at & (capacity_ - 1)]);
        items_ = std::move(items);
        capacity_ = capacity;
        return true;
    }

    std::unique_ptr<T[]> items_;
    size_t capacity_ = 0;
    size_t head_ = 0;
    size_t tail_ = 0;
};

} // namespace weft
