#include "fabtests/api/atomic_model.hpp"

#include <algorithm>
#include <bit>

namespace weft::suite::model {
namespace {

using Bits = unsigned __int128;

enum Class { signed_integer, unsigned_integer, real, complex };

struct Type {
    Class kind;
    size_t size;
    int exponent_bits = 0; // only for the formats that C++ lacks
};

constexpr size_t extended = sizeof(long double);
// In the order of enum fi_datatype.
constexpr Type types[datatype_count] = {{signed_integer, 1},
                                        {unsigned_integer, 1},
                                        {signed_integer, 2},
                                        {unsigned_integer, 2},
                                        {signed_integer, 4},
                                        {unsigned_integer, 4},
                                        {signed_integer, 8},
                                        {unsigned_integer, 8},
                                        {real, 4},
                                        {real, 8},
                                        {complex, 8},
                                        {complex, 16},
                                        {real, extended},
                                        {complex, 2 * extended},
                                        {signed_integer, 16},
                                        {unsigned_integer, 16},
                                        {real, 2, 5},
                                        {real, 2, 8},
                                        {real, 1, 4},
                                        {real, 1, 5}};

// An integer has only bits, extended by its sign, and any other type has only the two parts.
struct Value {
    bool operator==(const Value&) const = default;
    Bits bits = 0;
    long double re = 0, im = 0;
};

template <typename T>
T as(const uint8_t* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

template <typename T>
void put(uint8_t* bytes, T value) {
    std::memcpy(bytes, &value, sizeof value);
}

uint8_t* low_bytes(Bits& bits, size_t size) {
    return reinterpret_cast<uint8_t*>(&bits) + (std::endian::native == std::endian::little ? 0 : sizeof bits - size);
}

// The short formats are a float with fewer bits in each field. Only zero and normal numbers occur.
struct ShortFormat {
    explicit ShortFormat(const Type& type)
        : sign(8 * static_cast<int>(type.size) - 1), shift(23 - (sign - type.exponent_bits)),
          rebias((128U - (1U << (type.exponent_bits - 1))) << 23) {}

    [[nodiscard]] float widen(uint32_t bits) const {
        const uint32_t magnitude = bits & ((1U << sign) - 1);
        return magnitude ? std::bit_cast<float>((bits >> sign) << 31 | ((magnitude << shift) + rebias)) : 0;
    }
    [[nodiscard]] uint32_t narrow(float value) const {
        const auto bits = std::bit_cast<uint32_t>(value);
        return value == 0 ? 0 : (bits >> 31) << sign | ((bits & 0x7fffffff) - rebias) >> shift;
    }

    int sign, shift;
    uint32_t rebias;
};

long double load_real(size_t size, const uint8_t* bytes) {
    return size == 4 ? as<float>(bytes) : size == 8 ? as<double>(bytes) : as<long double>(bytes);
}

void store_real(size_t size, uint8_t* bytes, long double value) {
    size == 4   ? put(bytes, static_cast<float>(value))
    : size == 8 ? put(bytes, static_cast<double>(value))
                : put(bytes, value);
}

Value load(const Type& type, const uint8_t* bytes) {
    if (type.kind == complex)
        return {0, load_real(type.size / 2, bytes), load_real(type.size / 2, bytes + type.size / 2)};
    if (type.kind == real && !type.exponent_bits)
        return {0, load_real(type.size, bytes)};
    Bits bits = 0;
    std::memcpy(low_bytes(bits, type.size), bytes, type.size);
    if (type.kind == real)
        return {0, ShortFormat(type).widen(static_cast<uint32_t>(bits))};
    const Bits sign = type.kind == signed_integer ? Bits{1} << (8 * type.size - 1) : 0;
    return {(bits ^ sign) - sign};
}

void store(const Type& type, uint8_t* bytes, Value value) {
    if (type.kind == complex) {
        store_real(type.size / 2, bytes, value.re);
        store_real(type.size / 2, bytes + type.size / 2, value.im);
    } else if (type.kind == real && !type.exponent_bits) {
        store_real(type.size, bytes, value.re);
    } else {
        Bits bits = type.kind == real ? ShortFormat(type).narrow(static_cast<float>(value.re)) : value.bits;
        std::memcpy(bytes, low_bytes(bits, type.size), type.size);
    }
}

bool less(const Type& type, const Value& a, const Value& b) {
    if (type.kind == signed_integer)
        return static_cast<__int128>(a.bits) < static_cast<__int128>(b.bits);
    return type.kind == unsigned_integer ? a.bits < b.bits : a.re < b.re;
}

Value truth(bool value) {
    return {value, value ? 1.0L : 0.0L};
}

Value result_of(const Type& type, fi_op op, const Value& addr, const Value& buf, const Value& compare) {
    const Value zero;
    // clang-format off
    switch (op) {
    case FI_MIN: return less(type, buf, addr) ? buf : addr;
    case FI_MAX: return less(type, addr, buf) ? buf : addr;
    case FI_SUM: return {addr.bits + buf.bits, addr.re + buf.re, addr.im + buf.im};
    case FI_DIFF: return {addr.bits - buf.bits, addr.re - buf.re, addr.im - buf.im};
    case FI_PROD: return {addr.bits * buf.bits, addr.re * buf.re - addr.im * buf.im, addr.re * buf.im + addr.im * buf.re};
    case FI_LOR: return truth(addr != zero || buf != zero);
    case FI_LAND: return truth(addr != zero && buf != zero);
    case FI_LXOR: return truth((addr != zero) != (buf != zero));
    case FI_BOR: return {addr.bits | buf.bits};
    case FI_BAND: return {addr.bits & buf.bits};
    case FI_BXOR: return {addr.bits ^ buf.bits};
    case FI_ATOMIC_WRITE: return buf;
    case FI_CSWAP: return compare == addr ? buf : addr;
    case FI_CSWAP_NE: return compare != addr ? buf : addr;
    case FI_CSWAP_LE: return !less(type, addr, compare) ? buf : addr;
    case FI_CSWAP_LT: return less(type, compare, addr) ? buf : addr;
    case FI_CSWAP_GE: return !less(type, compare, addr) ? buf : addr;
    case FI_CSWAP_GT: return less(type, addr, compare) ? buf : addr;
    case FI_MSWAP: return {(buf.bits & compare.bits) | (addr.bits & ~compare.bits)};
    default: return addr;
    }
    // clang-format on
}

} // namespace

size_t size_of(fi_datatype type) {
    return types[type].size;
}

bool defined(fi_datatype type, fi_op op) {
    if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP)
        return types[type].kind < real;
    return types[type].kind != complex || !(op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT));
}

void randomise(fi_datatype type, Span elements, Random& random) {
    const Type& info = types[type];
    std::vector<uint8_t> bytes = elements.load();
    for (size_t at = 0; at < elements.size; at += info.size) {
        const bool small = info.exponent_bits || random.below(2);
        const auto part = [&] { return small ? random.below(4) - 1.0L : (random.below(64) - 32.0L) / 4; };
        const Bits high = random.next();
        store(info, &bytes[at],
              {small ? Bits{random.below(4)} - 1 : high << 64 | random.next(), part(), random.below(2) ? part() : 0});
    }
    elements.store(bytes.data());
}

void apply(fi_datatype type, fi_op op, Span target, Span operand, Span compare) {
    const Type& info = types[type];
    std::vector<uint8_t> bytes = target.load();
    const std::vector<uint8_t> operands = operand.load(), comparands = compare.load();
    for (size_t at = 0; at < target.size; at += info.size)
        store(info, &bytes[at],
              result_of(info, op, load(info, &bytes[at]), load(info, &operands[at]),
                        compare.data ? load(info, &comparands[at]) : Value{}));
    target.store(bytes.data());
}

void verify(fi_datatype type, Span actual, Span expected, Where where) {
    const Type& info = types[type];
    const auto describe = [](const Value& value) {
        return value.bits ? text("%#llx", static_cast<unsigned long long>(value.bits))
                          : text("%Lg%+Lgi", value.re, value.im);
    };
    const std::vector<uint8_t> actual_bytes = actual.load(), expected_bytes = expected.load();
    for (size_t at = 0; at < actual.size; at += info.size) {
        const Value got = load(info, &actual_bytes[at]), wanted = load(info, &expected_bytes[at]);
        if (got != wanted)
            fail(where, "element %zu is %s, not %s", at / info.size, describe(got).c_str(), describe(wanted).c_str());
    }
}

} // namespace weft::suite::model
