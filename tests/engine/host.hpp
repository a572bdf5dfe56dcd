// The machine that the library sees in these tests: a clock that moves only when told, random bytes from a seed, and a
// heap that counts and can fail. They apply inside a Billed scope, so the test's own code runs as usual.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#define EXPECT(condition) ((condition) ? void() : ::weft::test::expectation_failed(__FILE__, __LINE__, #condition))

namespace weft::test {

[[noreturn]] void expectation_failed(const char* file, int line, const char* condition) noexcept;

// SplitMix64. The standard distributions differ between libraries, and a seed must mean the same everywhere.
class Random {
public:
    explicit Random(uint64_t seed) noexcept : state_(seed) {}

    uint64_t next() noexcept {
        uint64_t value = state_ += 0x9e3779b97f4a7c15;
        value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
        value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
        return value ^ (value >> 31);
    }

    size_t below(size_t limit) noexcept { return next() % limit; }
    bool percent(unsigned chance) noexcept { return chance != 0 && below(100) < chance; }

    template <class T>
    T one_of(std::initializer_list<T> choices) noexcept {
        return choices.begin()[below(choices.size())];
    }

private:
    uint64_t state_;
};

// What the library has allocated for one user.
struct Account {
    size_t bytes = 0;
    // Counts down to the one allocation that fails. 0 is never.
    size_t fails_in = 0;
    bool has_failed = false;
};

class Billed {
public:
    // Null steps outside again.
    explicit Billed(Account* account) noexcept;
    Billed(const Billed&) = delete;
    Billed& operator=(const Billed&) = delete;
    ~Billed();

private:
    Account* outer_;
};

void reset_host(uint64_t seed) noexcept;
void pass_time(std::chrono::nanoseconds duration) noexcept;

} // namespace weft::test
