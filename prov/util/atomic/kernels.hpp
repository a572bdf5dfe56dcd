#pragma once

#include <cstddef>
#include <cstring>
#include <limits>
#include <type_traits>

#include <rdma/fi_domain.h>

// What each operation does to each type, with no thought of concurrency.
namespace weft::atomic {

using Kernel = void (*)(std::byte* values, const std::byte* operands, const std::byte* compared, size_t count) noexcept;

template <typename T>
T load(const std::byte* from) noexcept {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename T>
void store(std::byte* to, T value) noexcept {
    if constexpr (!std::is_arithmetic_v<T>) {
        store(to, __real__ value);
        store(to + sizeof value / 2, __imag__ value);
    } else if constexpr (std::is_same_v<T, long double> && std::numeric_limits<T>::digits == 64) {
        // The rest of an x87 value is padding, which would carry our stack to a peer.
        std::memcpy(to, &value, 10);
    } else {
        std::memcpy(to, &value, sizeof value);
    }
}

constexpr bool compares(unsigned op) noexcept {
    return op >= FI_CSWAP && op <= FI_MSWAP;
}

constexpr bool needs_order(unsigned op) noexcept {
    return op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
}

constexpr bool needs_bits(unsigned op) noexcept {
    return op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
}

// These either keep the value or copy the operand over it, bit for bit.
constexpr bool selects(unsigned op) noexcept {
    return op == FI_MIN || op == FI_MAX || (op >= FI_ATOMIC_WRITE && op <= FI_CSWAP_GT);
}

template <fi_op Op, typename T>
bool takes_operand(T value, T rival) noexcept {
    if constexpr (Op == FI_MIN || Op == FI_CSWAP_LT)
        return rival < value;
    else if constexpr (Op == FI_MAX || Op == FI_CSWAP_GT)
        return rival > value;
    else if constexpr (Op == FI_CSWAP_LE)
        return rival <= value;
    else if constexpr (Op == FI_CSWAP_GE)
        return rival >= value;
    else if constexpr (Op == FI_CSWAP)
        return rival == value;
    else if constexpr (Op == FI_CSWAP_NE)
        return rival != value;
    else
        return true;
}

template <fi_op Op, typename T>
T computed(T value, T operand, T mask) noexcept {
    // Narrow unsigned types would be promoted to int, where a product can overflow.
    using Wide = std::conditional_t<(sizeof(T) < sizeof(unsigned)), unsigned, T>;
    const Wide left = value;
    const Wide right = operand;
    const Wide zero{};
    if constexpr (Op == FI_SUM)
        return T(left + right);
    else if constexpr (Op == FI_DIFF)
        return T(left - right);
    else if constexpr (Op == FI_PROD)
        return T(left * right);
    else if constexpr (Op == FI_LOR)
        return T(left != zero || right != zero);
    else if constexpr (Op == FI_LAND)
        return T(left != zero && right != zero);
    else if constexpr (Op == FI_LXOR)
        return T((left != zero) != (right != zero));
    else if constexpr (Op == FI_BOR)
        return T(left | right);
    else if constexpr (Op == FI_BAND)
        return T(left & right);
    else if constexpr (Op == FI_BXOR)
        return T(left ^ right);
    else
        return T((right & mask) | (left & ~Wide{mask}));
}

template <fi_op Op, typename T>
void update(std::byte* values, const std::byte* operands, const std::byte* compared, size_t count) noexcept {
    // What the value is held against: the third buffer if the operation has one, or else the operand.
    const std::byte* rivals = compares(Op) ? compared : operands;
    for (size_t at = 0; at != count * sizeof(T); at += sizeof(T)) {
        const T value = load<T>(values + at);
        const T rival = load<T>(rivals + at);
        if constexpr (!selects(Op))
            store(values + at, computed<Op>(value, load<T>(operands + at), rival));
        else if (takes_operand<Op>(value, rival))
            std::memmove(values + at, operands + at, sizeof(T));
    }
}

inline void keep(std::byte*, const std::byte*, const std::byte*, size_t) noexcept {}

// Null where the pair has no meaning: complex numbers have no order, and only integers have bits.
template <fi_op Op, typename T>
constexpr Kernel kernel_for() noexcept {
    if constexpr ((needs_order(Op) && !std::is_arithmetic_v<T>) || (needs_bits(Op) && !std::is_integral_v<T>))
        return nullptr;
    else if constexpr (Op == FI_ATOMIC_READ)
        return keep;
    else if constexpr (std::is_integral_v<T> && !needs_order(Op))
        return update<Op, std::make_unsigned_t<T>>; // The same bits, and no signed overflow.
    else
        return update<Op, T>;
}

} // namespace weft::atomic
