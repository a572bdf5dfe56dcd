// Keeps freed blocks of one size for reuse, so that steady traffic allocates nothing.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <sanitizer/asan_interface.h>

namespace weft {

template <size_t Size>
class BlockCache {
public:
    BlockCache() = default;
    BlockCache(const BlockCache&) = delete;
    BlockCache& operator=(const BlockCache&) = delete;

    ~BlockCache() {
        while (spares_)
            ::operator delete(take());
    }

    bool has_spare() const noexcept { return spares_ != nullptr; }

    [[gnu::always_inline]] void* take() {
        if (!spares_) [[unlikely]]
            return ::operator new(Size);
        Spare* block = spares_;
        spares_ = block->next;
        --count_;
        ASAN_UNPOISON_MEMORY_REGION(block, Size);
        return block;
    }

    [[gnu::always_inline]] void give(void* block) noexcept {
        if (count_ == max_spares) [[unlikely]] {
            ::operator delete(block);
            return;
        }
        spares_ = new (block) Spare{spares_};
        ++count_;
        ASAN_POISON_MEMORY_REGION(spares_ + 1, Size - sizeof(Spare));
    }

private:
    struct Spare {
        Spare* next;
    };

    // What a flood took beyond this goes back to the heap.
    static constexpr size_t max_spares = 4096;

    Spare* spares_ = nullptr;
    size_t count_ = 0;
};

template <class T>
class Pool {
public:
    struct Returner {
        Pool* pool;
        void operator()(T* object) const noexcept { pool->free(*object); }
    };
    // Holds an object until it has been put on a list.
    using Owned = std::unique_ptr<T, Returner>;

    // Whether make() can do without the heap.
    bool has_spare() const noexcept { return blocks_.has_spare(); }
    [[gnu::always_inline]] T& make() { return *new (blocks_.take()) T; }
    Owned make_owned() { return Owned(&make(), Returner{this}); }

    [[gnu::always_inline]] void free(T& object) noexcept {
        object.~T();
        blocks_.give(&object);
    }

private:
    BlockCache<sizeof(T)> blocks_;
};

} // namespace weft
