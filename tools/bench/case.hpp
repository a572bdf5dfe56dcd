// What to measure. A case is written PROVIDER/TEST/SIZE[/MODIFIER[=N]]...
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace weft::bench {

enum class Test { latency, rate, stream, write_rate, write_stream, read, fetch_add, startup, memory };

struct Case {
    static constexpr size_t max_size = size_t{1} << 30;

    std::string provider;
    Test test = Test::latency;
    size_t size = 8;

    // The modifiers. A switch is 0 or 1.
    size_t posted = 0;
    size_t unexpected = 0;
    size_t idle = 0;
    size_t active = 1;
    size_t window = 64;
    size_t busy = 0;
    size_t cold = 0;
    size_t fresh = 0;
    size_t offset = 0;
    size_t shift = 0;
    size_t blocking = 0;
    size_t auto_progress = 0;
    size_t away = 0;
    size_t both = 0;
    size_t thread_safe = 0;
    size_t directed = 0;
    size_t delivery = 0;
    size_t idle_tcp = 0;
    size_t apart = 0;
    size_t device = 0;
    size_t from_device = 0;
    size_t to_device = 0;
    size_t two_gpus = 0;
    size_t bare = 0;

    static Case parse(std::string_view text);
    // Takes "posted=4096" or "cold".
    void modify(std::string_view modifier);
    // Why the case cannot be measured, or null.
    const char* problem() const;
    bool operator==(const Case&) const = default;

    std::string name() const;
    const char* unit() const;
    // Turns the seconds that one iteration took into the case's unit.
    double figure(double seconds) const;

    bool is_stream() const { return test == Test::rate || test == Test::stream; }
    bool is_write() const { return test == Test::write_rate || test == Test::write_stream; }
    bool is_one_sided() const { return is_write() || test == Test::read || test == Test::fetch_add; }
    bool is_first_message() const { return test == Test::startup || test == Test::memory; }
    bool source_on_device() const { return device || from_device; }
    bool sink_on_device() const { return device || to_device; }
    bool uses_device() const { return source_on_device() || sink_on_device(); }
    // Messages per iteration of a stream: every active peer gets at least one.
    size_t burst() const { return window > active ? window : active; }
};

struct Modifier {
    const char* name;
    size_t Case::*field;
    size_t least;
    size_t most;
    const char* help;

    bool is_switch() const { return most == 1; }
};

std::span<const Modifier> modifiers();
std::span<const char* const> standard_cases();

} // namespace weft::bench
