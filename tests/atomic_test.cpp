#include "prov/util/atomic/atomic.hpp"

#include <atomic>
#include <complex>
#include <criterion/criterion.h>
#include <cstring>
#include <random>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using weft::atomic::apply;
using weft::atomic::datatype_size;
using weft::atomic::Kind;
using weft::atomic::reduce;
using weft::atomic::valid;

TestSuite(atomic, .timeout = 60);

namespace {

template <typename T>
constexpr bool ordered = std::is_arithmetic_v<T>;

// The definitions in fi_atomic(3). Returns false for a pair that has none.
template <typename T>
bool model(int op, T& value, T operand, T compare) {
    const auto swap_if = [&](bool condition) {
        value = condition ? operand : value;
        return true;
    };
    const auto become = [&](auto next) {
        value = static_cast<T>(next);
        return true;
    };
    using Wrapping = std::conditional_t<std::is_integral_v<T>, __uint128_t, T>;
    // clang-format off
    switch (op) {
    case FI_SUM: return become(Wrapping(value) + Wrapping(operand));
    case FI_DIFF: return become(Wrapping(value) - Wrapping(operand));
    case FI_PROD: return become(Wrapping(value) * Wrapping(operand));
    case FI_LOR: return become(value != T() || operand != T());
    case FI_LAND: return become(value != T() && operand != T());
    case FI_LXOR: return become((value != T() && operand == T()) || (value == T() && operand != T()));
    case FI_ATOMIC_READ: return swap_if(false);
    case FI_ATOMIC_WRITE: return swap_if(true);
    case FI_CSWAP: return swap_if(compare == value);
    case FI_CSWAP_NE: return swap_if(compare != value);
    }
    if constexpr (ordered<T>)
        switch (op) {
        case FI_MIN: return swap_if(operand < value);
        case FI_MAX: return swap_if(operand > value);
        case FI_CSWAP_LE: return swap_if(compare <= value);
        case FI_CSWAP_LT: return swap_if(compare < value);
        case FI_CSWAP_GE: return swap_if(compare >= value);
        case FI_CSWAP_GT: return swap_if(compare > value);
        }
    if constexpr (std::is_integral_v<T>)
        switch (op) {
        case FI_BOR: return become(value | operand);
        case FI_BAND: return become(value & operand);
        case FI_BXOR: return become(value ^ operand);
        case FI_MSWAP: return become((operand & compare) | (value & ~compare));
        }
    // clang-format on
    return false;
}

// Often small, so that zeros and ties are common. Floats are exact, whatever the order of their arithmetic.
template <typename T>
T draw(std::mt19937_64& random) {
    const int small = static_cast<int>(random() % 5) - 2;
    if constexpr (std::is_integral_v<T>)
        return static_cast<T>(random() % 2 ? small : __uint128_t{random()} << 64 | random());
    else if constexpr (ordered<T>)
        return static_cast<T>(small) / 4;
    else
        return {draw<typename T::value_type>(random), draw<typename T::value_type>(random)};
}

// One more element than the operation covers, at any alignment.
template <typename T>
class Elements {
public:
    static constexpr size_t count = 3;

    explicit Elements(std::mt19937_64& random) : offset_(random() % 2 ? 0 : random() % sizeof(T)) {
        for (size_t i = 0; i <= count; ++i) {
            const T value = draw<T>(random);
            std::memcpy(data() + i * sizeof(T), &value, sizeof(T));
        }
    }

    std::byte* data() { return bytes_ + offset_; }

    T operator[](size_t i) const {
        T value;
        std::memcpy(static_cast<void*>(&value), bytes_ + offset_ + i * sizeof(T), sizeof(T));
        return value;
    }

private:
    alignas(32) std::byte bytes_[(count + 2) * sizeof(T)]{};
    size_t offset_;
};

template <typename T>
void check_against_model(fi_datatype datatype) {
    cr_assert_eq(datatype_size(datatype), sizeof(T));
    std::mt19937_64 random(datatype);
    for (int round = 0; round < 2000; ++round) {
        const auto op = static_cast<fi_op>(round % (FI_DIFF + 1));
        const bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
        T probe{};
        const bool defined = model(op, probe, probe, probe);
        const bool writes = defined && !compares && op != FI_ATOMIC_READ;
        bool right = valid(Kind::write, datatype, op) == writes &&
                     valid(Kind::fetch, datatype, op) == (defined && !compares) &&
                     valid(Kind::compare, datatype, op) == (defined && compares);

        constexpr size_t count = Elements<T>::count;
        Elements<T> target(random), operand(random), compare(random), result(random);
        Elements<T> before = target, reduced = target, untouched = result;
        if (defined)
            apply(datatype, op, target.data(), op == FI_ATOMIC_READ ? nullptr : operand.data(),
                  compares ? compare.data() : nullptr, result.data(), count);
        if (writes)
            reduce(datatype, op, reduced.data(), operand.data(), count);
        for (size_t i = 0; defined && i < count; ++i) {
            T expected = before[i];
            model(op, expected, operand[i], compare[i]);
            right &= target[i] == expected && result[i] == before[i] && (!writes || reduced[i] == expected);
        }
        right &= target[count] == before[count] && reduced[count] == before[count] && result[count] == untouched[count];
        if (!right)
            cr_assert_fail("datatype %d, op %d, round %d", datatype, op, round);
    }
}

constexpr int increments = 200000;

template <typename T>
void check_threads_lose_nothing(fi_datatype datatype, size_t offset) {
    alignas(32) std::byte target[2 * sizeof(T)]{};
    const auto add = [&] {
        const T one = 1;
        for (int i = 0; i < increments; ++i)
            apply(datatype, FI_SUM, target + offset, &one, nullptr, nullptr, 1);
    };
    { const std::jthread first(add), second(add), third(add); }
    T total{};
    apply(datatype, FI_ATOMIC_READ, target + offset, nullptr, nullptr, &total, 1);
    cr_expect(total == static_cast<T>(3 * increments), "datatype %d at offset %zu", datatype, offset);
}

void* map_page(int protection) {
    void* page = mmap(nullptr, 4096, protection, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(page, MAP_FAILED);
    return page;
}

} // namespace

Test(atomic, every_pair_follows_its_definition) {
    check_against_model<int8_t>(FI_INT8);
    check_against_model<uint8_t>(FI_UINT8);
    check_against_model<int16_t>(FI_INT16);
    check_against_model<uint16_t>(FI_UINT16);
    check_against_model<int32_t>(FI_INT32);
    check_against_model<uint32_t>(FI_UINT32);
    check_against_model<int64_t>(FI_INT64);
    check_against_model<uint64_t>(FI_UINT64);
    check_against_model<__int128_t>(FI_INT128);
    check_against_model<__uint128_t>(FI_UINT128);
    check_against_model<float>(FI_FLOAT);
    check_against_model<double>(FI_DOUBLE);
    check_against_model<long double>(FI_LONG_DOUBLE);
    check_against_model<std::complex<float>>(FI_FLOAT_COMPLEX);
    check_against_model<std::complex<double>>(FI_DOUBLE_COMPLEX);
    check_against_model<std::complex<long double>>(FI_LONG_DOUBLE_COMPLEX);
}

Test(atomic, unknown_values_are_refused) {
    for (const unsigned number : {20U, 255U, 256U, 0x80000000U, ~0U}) {
        cr_expect_eq(datatype_size(static_cast<fi_datatype>(number)), 0);
        cr_expect_not(valid(Kind::write, static_cast<fi_datatype>(number), FI_SUM));
        cr_expect_not(valid(Kind::fetch, FI_INT32, static_cast<fi_op>(number)));
    }
    cr_expect_not(valid(Kind::write, FI_FLOAT16, FI_SUM));
    cr_expect_not(valid(static_cast<Kind>(3), FI_INT32, FI_SUM));
}

Test(atomic, floats_compare_by_value) {
    double target[] = {-0.0, NAN};
    const double compare[] = {0.0, NAN};
    const double operand[] = {1, 1};
    apply(FI_DOUBLE, FI_CSWAP, target, operand, compare, nullptr, 2);
    cr_expect(target[0] == 1 && std::isnan(target[1]));
}

Test(atomic, the_result_may_replace_the_operand) {
    __int128_t wide[] = {5, 7};
    int narrow[] = {5, 7};
    apply(FI_INT128, FI_SUM, &wide[0], &wide[1], nullptr, &wide[1], 1);
    apply(FI_INT32, FI_SUM, &narrow[0], &narrow[1], nullptr, &narrow[1], 1);
    cr_expect(wide[0] == 12 && wide[1] == 5 && narrow[0] == 12 && narrow[1] == 5);
}

Test(atomic, reads_need_no_writable_page) {
    auto* page = static_cast<std::byte*>(map_page(PROT_READ));
    for (int datatype = FI_INT8; datatype <= FI_UINT128; ++datatype)
        for (const size_t offset : {0, 1}) {
            char result[32] = {1};
            apply(static_cast<fi_datatype>(datatype), FI_ATOMIC_READ, page + offset, nullptr, nullptr, result, 1);
            cr_expect_eq(result[0], 0);
        }
}

Test(atomic, threads_lose_no_update) {
    check_threads_lose_nothing<uint16_t>(FI_UINT16, 0);
    check_threads_lose_nothing<double>(FI_DOUBLE, 0);
    check_threads_lose_nothing<uint64_t>(FI_UINT64, 3);
    check_threads_lose_nothing<__uint128_t>(FI_UINT128, 0);
    check_threads_lose_nothing<std::complex<long double>>(FI_LONG_DOUBLE_COMPLEX, 0);
}

Test(atomic, another_process_may_use_the_cpus_atomics) {
    struct Shared {
        uint64_t total;
        uint64_t by_child;
        std::atomic<bool> done;
    };
    auto& shared = *static_cast<Shared*>(map_page(PROT_READ | PROT_WRITE));
    const pid_t child = fork();
    cr_assert_geq(child, 0);
    if (child == 0) {
        for (; shared.by_child < 20 * increments; ++shared.by_child)
            ++std::atomic_ref(shared.total);
        shared.done = true;
        _exit(0);
    }
    const uint64_t one = 1;
    uint64_t by_parent = 0;
    for (; !shared.done; ++by_parent)
        apply(FI_UINT64, FI_SUM, &shared.total, &one, nullptr, nullptr, 1);
    cr_assert_eq(waitpid(child, nullptr, 0), child);
    cr_expect_eq(shared.total, by_parent + shared.by_child);
}
