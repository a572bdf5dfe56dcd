#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

namespace weft {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;
using OwnedBytes = std::unique_ptr<std::byte[]>;

inline OwnedBytes allocate_bytes(size_t size) {
    return std::make_unique_for_overwrite<std::byte[]>(size);
}

template <class T>
Bytes bytes_of(const T& object) noexcept {
    return std::as_bytes(std::span(&object, 1));
}

inline constexpr size_t tiny_size = 32;

// memcpy of at most tiny_size bytes, with no call. Pointers may be null if the size is 0.
[[gnu::always_inline]] inline void copy_tiny(void* to, const void* from, size_t size) noexcept {
    auto* out = static_cast<std::byte*>(to);
    const auto* in = static_cast<const std::byte*>(from);
    if (size >= 16) {
        std::memcpy(out, in, 16);
        if (size != 16)
            std::memcpy(out + size - 16, in + size - 16, 16);
    } else if (size >= 8) {
        std::memcpy(out, in, 8);
        if (size != 8)
            std::memcpy(out + size - 8, in + size - 8, 8);
    } else if (size >= 4) {
        std::memcpy(out, in, 4);
        std::memcpy(out + size - 4, in + size - 4, 4);
    } else if (size != 0) {
        out[0] = in[0];
        out[size / 2] = in[size / 2];
        out[size - 1] = in[size - 1];
    }
}

// The C library starts to use `rep movsb` a little above this size.
inline constexpr size_t long_size = 2048;

// memcpy of at least long_size bytes, at the same speed wherever the two buffers lie.
void copy_long(void* to, const void* from, size_t size) noexcept;

// Whether `rep movsb`, with which the kernel copies too, would take these addresses many times longer than others.
bool slows_string_copy(uintptr_t to, uintptr_t from) noexcept;

[[gnu::always_inline]] inline void copy_bytes(void* to, const void* from, size_t size) noexcept {
    if (size <= tiny_size)
        copy_tiny(to, from, size);
    else if (size < long_size)
        std::memcpy(to, from, size);
    else
        copy_long(to, from, size);
}

// Copies an object off the front of `bytes`, which a peer may be rewriting: only the copy may be trusted once checked.
template <class T>
[[nodiscard]] bool take(Bytes& bytes, T& object) noexcept {
    if (bytes.size() < sizeof(T))
        return false;
    std::memcpy(&object, bytes.data(), sizeof(T));
    // Keeps the compiler from reading the source again in place of the copy.
    asm volatile("" ::: "memory");
    bytes = bytes.subspan(sizeof(T));
    return true;
}

// The same for one word, which stays in a register.
template <class Word>
[[gnu::always_inline]] inline Word read_once(const std::byte* from) noexcept {
    Word word;
    std::memcpy(&word, from, sizeof word);
    asm("" : "+r"(word));
    return word;
}

// Returns where the next thing goes.
template <class T>
std::byte* put(std::byte* out, const T& object) noexcept {
    std::memcpy(out, &object, sizeof(T));
    return out + sizeof(T);
}

} // namespace weft
