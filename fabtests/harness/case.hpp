// Declaring a case, checking results, and the side channel between the processes ("ranks") that run it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

namespace weft::suite {

// As a default argument, this is the caller's place in the source.
struct Where {
    Where(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
    const char* file;
    int line;
};

// A borrowed callable, which is far cheaper to compile than std::function.
template <typename... Args>
class Callback {
public:
    Callback() = default;
    template <typename F, typename = std::enable_if_t<std::is_class_v<F> && !std::is_same_v<F, Callback>>>
    Callback(const F& f)
        : object_(&f), call_([](const void* object, Args... args) { (*static_cast<const F*>(object))(args...); }) {}

    void operator()(Args... args) const {
        if (call_)
            call_(object_, args...);
    }

private:
    const void* object_ = nullptr;
    void (*call_)(const void*, Args...) = nullptr;
};

// Sets of endpoint types.
inline constexpr unsigned rdm = 1U << FI_EP_RDM;
inline constexpr unsigned connected = 1U << FI_EP_MSG;
inline constexpr unsigned dgram = 1U << FI_EP_DGRAM;
inline constexpr unsigned reliable = rdm | connected;
inline constexpr unsigned connectionless = rdm | dgram;
inline constexpr unsigned any_type = rdm | connected | dgram;

struct Traits {
    unsigned types = reliable;
    int ranks = 2;
    int time_limits = 1; // how many times the run's time limit the case may take
    bool long_mode = false;
};

struct Case {
    Case(const char* name, void (*body)(), Traits traits) noexcept;

    // "api", "promises" or "device", by the start of the name.
    [[nodiscard]] std::string group() const;

    const char* name;
    void (*body)();
    Traits traits;
    const Case* next;
    static const Case* first;
};

// Every rank runs the body, in a process of its own. The arguments after the name initialise its Traits.
#define CASE(name, ...)                                                                                                \
    static void case_##name();                                                                                         \
    static const Case entry_##name{#name, case_##name, Traits{__VA_ARGS__}};                                           \
    static void case_##name()

// Two cases, msg_NAME and tagged_NAME, in which `kind` is FI_MSG or FI_TAGGED.
#define MESSAGE_CASE(name, ...)                                                                                        \
    static void case_##name(uint64_t kind);                                                                            \
    static const Case msg_##name{"msg_" #name, [] { case_##name(FI_MSG); }, Traits{__VA_ARGS__}};                      \
    static const Case tagged_##name{"tagged_" #name, [] { case_##name(FI_TAGGED); }, Traits{__VA_ARGS__}};             \
    static void case_##name(uint64_t kind)

enum class Memory { host, device };

// What a rank is asked to do.
struct Job {
    std::string name;
    std::string provider;
    std::string domain;
    fi_ep_type type = FI_EP_RDM;
    int rank = 0;
    int ranks = 1;
    int seconds = 0;
    uint64_t seed = 0;
    bool two_hosts = false;
    bool hmem = false;          // every request for capabilities adds FI_HMEM
    bool bare_pointers = false; // the hints don't allow FI_MR_HMEM
    Memory memory[2] = {};      // of even and odd ranks
};

const Job& job();
inline int rank() {
    return job().rank;
}
inline int ranks() {
    return job().ranks;
}
// In a one-way case rank 0 starts the transfers, and rank 1 is their target.
inline bool initiator() {
    return rank() == 0;
}

// Each of these ends the case.
[[noreturn, gnu::format(printf, 2, 3)]] void fail(Where where, const char* format, ...);
[[noreturn]] void skip(const std::string& reason);
[[noreturn]] void not_advertised(const std::string& feature);

// Says what this thread is working on, for the message of a later failure.
[[gnu::format(printf, 1, 2)]] void note(const char* format, ...);
[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);

void check(bool condition, const char* expression, Where where = {});
void check_equal(int64_t actual, int64_t expected, const char* expression, Where where = {});
void check_code(int64_t actual, int64_t expected, const char* expression, Where where = {});

#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)
#define CHECK_EQ(actual, expected) check_equal(static_cast<int64_t>(actual), static_cast<int64_t>(expected), #actual)
#define RETURNS(call, code) check_code(call, code, #call)
#define OK(...) check_code(__VA_ARGS__, 0, #__VA_ARGS__)

// Seconds on the monotonic clock.
double now();
void sleep_for(double seconds);

// Runs body(0) to body(count - 1) at once, the first of them in this thread.
void in_threads(int count, Callback<int> body);

// Reads the queues of every Node that this thread has open.
void progress();

// One wait. Each turn makes progress, gives up the processor once nothing happens, and fails at the time limit.
class Waiting {
public:
    explicit Waiting(const char* what, Where where = {}) : what_(what), where_(where) {}
    void turn();
    void pause();

private:
    const char* what_;
    Where where_;
    double idle_since_ = 0;
};

#define UNTIL(...)                                                                                                     \
    for (Waiting waiting(#__VA_ARGS__); !(__VA_ARGS__);)                                                               \
    waiting.turn()

// Retries a call while it returns -FI_EAGAIN, and gives its result.
#define TRY(...)                                                                                                       \
    [&] {                                                                                                              \
        ssize_t posted;                                                                                                \
        for (Waiting waiting(#__VA_ARGS__); (posted = (__VA_ARGS__)) == -FI_EAGAIN;)                                   \
            waiting.turn();                                                                                            \
        return posted;                                                                                                 \
    }()
#define POST(...) check_code(TRY(__VA_ARGS__), 0, #__VA_ARGS__)

// Gives every rank's bytes to every rank, outside the fabric. A rank that has ended gives none.
std::vector<std::string> gather(const std::string& mine, Where where = {});
// A barrier that keeps making progress.
void meet(Where where = {});
// A barrier during which this rank does not call the library.
void meet_idle(Where where = {});
// A barrier long enough for what was sent before it to show, used before checking that nothing did.
void settle(Where where = {});

// The value that rank `from` passes.
template <typename T>
T share(T value, int from, Where where = {}) {
    static_assert(std::is_trivially_copyable_v<T>);
    const std::string bytes = gather({reinterpret_cast<const char*>(&value), sizeof value}, where)[from];
    check(bytes.size() == sizeof value, "the other rank shares a value", where);
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
}

// From here on, this rank's death is part of the case. The others' barriers wait for it, then go on without it.
void expect_death();
// In a process that a rank has forked: a failure is written to stderr and shows as exit status 1.
void leave_ranks();

// SplitMix64. All ranks draw the same numbers from the same stream, and --seed changes them.
class Random {
public:
    explicit Random(uint64_t stream = 0) : state_(job().seed * 0x10001 + stream) {}
    uint64_t next();
    size_t below(size_t bound) { return next() % bound; }

private:
    uint64_t state_;
};

} // namespace weft::suite
