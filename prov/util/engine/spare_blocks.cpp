#include "prov/util/engine/spare_blocks.hpp"

#include <bit>
#include <new>
#include <sanitizer/asan_interface.h>

namespace weft {

SpareBlocks::Spare*& SpareBlocks::list_for(size_t size) noexcept {
    static_assert(size_classes == 4 * std::bit_width(most_bytes / smallest));
    const auto doublings = static_cast<size_t>(std::bit_width(size / smallest) - 1);
    return lists_[4 * doublings + (size >> doublings) / (smallest / 4) - 4];
}

std::span<std::byte> SpareBlocks::pop(Spare*& list) noexcept {
    const std::span block(reinterpret_cast<std::byte*>(list), list->size);
    list = list->next;
    bytes_ -= block.size();
    ASAN_UNPOISON_MEMORY_REGION(block.data(), block.size());
    return block;
}

std::span<std::byte> SpareBlocks::take(size_t size) {
    if (size >= smallest && size <= most_bytes) {
        takes_.note_use();
        if (Spare*& list = list_for(size); list) {
            const std::span<std::byte> block = pop(list);
            if (block.size() >= size)
                return block;
            // So the blocks of a class grow to the largest size that is in use.
            ::operator delete(block.data());
        }
    }
    return {static_cast<std::byte*>(::operator new(size)), size};
}

void SpareBlocks::give(std::span<std::byte> block) noexcept {
    if (block.size() < smallest || block.size() > most_bytes)
        return ::operator delete(block.data());
    Spare*& list = list_for(block.size());
    const auto fits = [&] { return block.size() <= most_bytes - bytes_; };
    // Other sizes make room, since they may be those of an earlier phase.
    for (size_t other = 0; !fits() && other != lists_.size(); ++other)
        while (!fits() && &lists_[other] != &list && lists_[other])
            ::operator delete(pop(lists_[other]).data());
    if (!fits())
        return ::operator delete(block.data());
    list = new (block.data()) Spare{list, block.size()};
    bytes_ += block.size();
    ASAN_POISON_MEMORY_REGION(list + 1, block.size() - sizeof(Spare));
}

void SpareBlocks::tick(Time now) noexcept {
    takes_.tick(now);
    if (now >= next_deadline())
        clear();
}

Time SpareBlocks::next_deadline() const noexcept {
    return bytes_ == 0 ? Time::max() : takes_.idle_since() + idle_time;
}

void SpareBlocks::clear() noexcept {
    for (Spare*& list : lists_)
        while (list)
            ::operator delete(pop(list).data());
}

} // namespace weft
