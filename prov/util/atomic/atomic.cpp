#include "prov/util/atomic/atomic.hpp"

#include "prov/util/atomic/kernels.hpp"
#include "src/enum.hpp"

#include <array>
#include <mutex>
#include <utility>

namespace weft::atomic {
namespace {

constexpr size_t op_count = FI_DIFF + 1;

struct Datatype {
    size_t size;
    std::array<Kernel, op_count> kernels;
};

template <typename T>
constexpr Datatype describe() {
    return []<size_t... Op>(std::index_sequence<Op...>) {
        return Datatype{sizeof(T), {kernel_for<static_cast<fi_op>(Op), T>()...}};
    }
    (std::make_index_sequence<op_count>());
}

// In the order of fi_datatype. The 8-bit and 16-bit floats that follow there are unsupported.
constexpr std::array datatypes = {
    describe<int8_t>(),         describe<uint8_t>(),
    describe<int16_t>(),        describe<uint16_t>(),
    describe<int32_t>(),        describe<uint32_t>(),
    describe<int64_t>(),        describe<uint64_t>(),
    describe<float>(),          describe<double>(),
    describe<_Complex float>(), describe<_Complex double>(),
    describe<long double>(),    describe<_Complex long double>(),
    describe<__int128_t>(),     describe<__uint128_t>(),
};
static_assert(datatypes.size() == FI_UINT128 + 1);

// One element of an operation.
struct Element {
    Kernel kernel;
    std::byte* target;
    const std::byte* operand;
    const std::byte* compared;
    std::byte* result;
};

template <typename Word>
void update_word(const Element& element) noexcept {
    auto* target = reinterpret_cast<Word*>(element.target);
    Word before = __atomic_load_n(target, __ATOMIC_SEQ_CST);
    Word after;
    do {
        after = before;
        element.kernel(reinterpret_cast<std::byte*>(&after), element.operand, element.compared, 1);
        // An update that changes nothing took effect at the load, and needs no writable page.
    } while (after != before &&
             !__atomic_compare_exchange_n(target, &before, after, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    if (element.result)
        store(element.result, before);
}

std::mutex& lock_for(const std::byte* target) noexcept {
    struct alignas(64) Stripe {
        std::mutex mutex;
    };
    static constinit std::array<Stripe, 61> stripes;
    return stripes[reinterpret_cast<uintptr_t>(target) % stripes.size()].mutex;
}

void update_locked(const Element& element, size_t size) noexcept {
    std::array<std::byte, sizeof(_Complex long double)> before;
    {
        const std::lock_guard lock(lock_for(element.target));
        std::memcpy(before.data(), element.target, size);
        element.kernel(element.target, element.operand, element.compared, 1);
    }
    if (element.result)
        std::memcpy(element.result, before.data(), size);
}

void update_atomically(const Element& element, size_t size) noexcept {
    const bool aligned = (reinterpret_cast<uintptr_t>(element.target) & (size - 1)) == 0;
    switch (aligned ? size : 0) {
    case 1:
        return update_word<uint8_t>(element);
    case 2:
        return update_word<uint16_t>(element);
    case 4:
        return update_word<uint32_t>(element);
    case 8:
        return update_word<uint64_t>(element);
    default:
        return update_locked(element, size);
    }
}

template <typename Byte, typename Void>
Byte* at(Void* buffer, size_t offset) noexcept {
    return buffer ? static_cast<Byte*>(buffer) + offset : nullptr;
}

} // namespace

size_t datatype_size(fi_datatype datatype) noexcept {
    return number_in(datatype) < datatypes.size() ? datatypes[number_in(datatype)].size : 0;
}

bool valid(Kind kind, fi_datatype datatype, fi_op op) noexcept {
    if (number_in(datatype) >= datatypes.size() || number_in(op) >= op_count || !datatypes[datatype].kernels[op])
        return false;
    switch (kind) {
    case Kind::write:
        return !compares(op) && op != FI_ATOMIC_READ;
    case Kind::fetch:
        return !compares(op);
    case Kind::compare:
        return compares(op);
    }
    return false;
}

void apply(fi_datatype datatype, fi_op op, void* target, const void* operand, const void* compare, void* result,
           size_t count) noexcept {
    const auto& [size, kernels] = datatypes[datatype];
    for (size_t offset = 0; offset != count * size; offset += size)
        update_atomically({kernels[op], at<std::byte>(target, offset), at<const std::byte>(operand, offset),
                           at<const std::byte>(compare, offset), at<std::byte>(result, offset)},
                          size);
}

void reduce(fi_datatype datatype, fi_op op, void* inout, const void* in, size_t count) noexcept {
    datatypes[datatype].kernels[op](static_cast<std::byte*>(inout), static_cast<const std::byte*>(in), nullptr, count);
}

} // namespace weft::atomic
