// The two pinned processes of a measurement, and the shared memory through which they keep in step.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace weft::bench {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Plan {
    std::array<int, 2> cpus;
    double seconds = 0.2; // to spend on the timed batches of a case
    unsigned batches = 5;
    unsigned time_limit = 60;
    std::string network{}; // the file of the second process's network namespace, unless it is empty
};

struct Result {
    double value = 0;
    std::array<char, 64> provider{};
};

class Mapping {
public:
    // `sharing` is MAP_PRIVATE or MAP_SHARED.
    Mapping(size_t size, int sharing);
    Mapping(const Mapping&) = delete;
    ~Mapping();

    std::byte* data() const { return data_; }
    size_t size() const { return size_; }

private:
    std::byte* data_;
    size_t size_;
};

class Pair {
public:
    using Progress = std::function<void()>;

    // Forks two processes that each run `body`, and returns what the first one returned. The caller never calls the
    // library, so every measurement meets it fresh.
    static Result run(const Plan& plan, const std::function<Result(Pair&)>& body);

    int rank() const { return rank_; }

    // Calls `progress` until the other process has arrived too.
    void barrier(const Progress& progress = [] {});

    // Gives `mine` to the other process, and returns what that gave.
    template <class T>
    std::vector<T> exchange(const std::vector<T>& mine) {
        const auto bytes = exchange_bytes(std::as_bytes(std::span(mine)));
        std::vector<T> theirs(bytes.size() / sizeof(T));
        std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(theirs.data()));
        return theirs;
    }

    // Both processes run `batch(iterations)` in step: growing batches to warm up, then `warmed`, then the timed ones.
    // The first process gets the median seconds per iteration.
    double time(const std::function<void(size_t)>& batch, const Progress& progress, const Progress& warmed);

private:
    struct Shared;

    Pair(const Plan& plan, Shared& shared, int rank) : plan_(plan), shared_(shared), rank_(rank) {}
    std::vector<std::byte> exchange_bytes(std::span<const std::byte> mine);
    double time_batch(const std::function<void(size_t)>& batch, size_t iterations, const Progress& progress);
    int child_main(const std::function<Result(Pair&)>& body);

    const Plan& plan_;
    Shared& shared_;
    int rank_;
    unsigned barriers_ = 0;
};

double median(std::vector<double> values);

} // namespace weft::bench
