// The functions and variables of stand_in.h.
#include "driver.hpp"

#include <cstdlib>

using namespace stand_in;

namespace {

std::string_view text(const char* string) {
    return string ? string : "";
}

uint64_t number(std::string_view digits, uint64_t limit) {
    std::string terminated(digits);
    char* end = nullptr;
    uint64_t value = std::strtoull(terminated.c_str(), &end, 0);
    if (*end || value > limit)
        misuse(("a STAND_IN_ variable has the bad number " + terminated).c_str());
    return value;
}

uint64_t setting(const char* name, uint64_t otherwise, uint64_t limit = UINT64_MAX) {
    std::string_view value = text(std::getenv(name));
    return value.empty() ? otherwise : number(value, limit);
}

std::string_view next_field(std::string_view& rest) {
    std::string_view field = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), field.size() + 1));
    return field;
}

struct Locked {
    Driver* operator->() { return &driver; }

    Driver& driver = Driver::get();
    Lock lock{driver.mutex};
};

} // namespace

void stand_in::read_environment(Driver& driver) {
    driver.devices = setting("STAND_IN_DEVICES", 2, max_devices);
    driver.peer_access = setting("STAND_IN_PEER_ACCESS", 1, 1);
    driver.capacity = setting("STAND_IN_MEMORY", uint64_t{16} << 30);
    driver.report = setting("STAND_IN_REPORT", 0, 1);
    driver.scheduler.set_seed(setting("STAND_IN_SEED", 1));
    driver.scheduler.set_delay(setting("STAND_IN_POLLS", 3, STAND_IN_NEVER),
                               setting("STAND_IN_MICROSECONDS", 200, STAND_IN_NEVER));
    driver.scheduler.set_busy(setting("STAND_IN_BUSY", 0, 1));
    std::string_view failure = text(std::getenv("STAND_IN_FAIL"));
    uint64_t nth = number(next_field(failure), UINT64_MAX);
    std::string_view name = next_field(failure);
    driver.calls.fail(nth, name, failure);
}

void stand_in_set_devices(int count, int peer_access) {
    Locked driver;
    if (driver->state != Driver::State::loaded || count < 0 || count > max_devices)
        misuse("stand_in_set_devices takes 0 to 8 devices, before cuInit");
    driver->devices = count;
    driver->peer_access = peer_access;
}

void stand_in_set_seed(uint64_t seed) {
    Locked()->scheduler.set_seed(seed);
}

void stand_in_set_delay(uint32_t polls, uint32_t microseconds) {
    if (Locked driver; driver->state != Driver::State::forked)
        driver->scheduler.set_delay(polls, microseconds);
}

void stand_in_set_busy(int busy) {
    if (Locked driver; driver->state != Driver::State::forked)
        driver->scheduler.set_busy(busy);
}

void stand_in_fail(uint64_t nth, const char* name, const char* caller) {
    Locked()->calls.fail(nth, text(name), text(caller));
}

const char* stand_in_failed() {
    return Locked()->calls.failed();
}

uint64_t stand_in_calls(const char* name, const char* caller) {
    return Locked()->calls.calls(text(name), text(caller));
}

stand_in_copies stand_in_copied(stand_in_direction direction, const char* caller) {
    return Locked()->calls.copied(direction, text(caller));
}

void stand_in_reset_counts() {
    Locked()->calls.reset();
}

uint64_t stand_in_bytes_charged(int device) {
    Locked driver;
    if (device < 0 || device >= driver->devices)
        misuse("stand_in_bytes_charged: there is no such device");
    return driver->state == Driver::State::ready ? driver->memory->ledger.charged(device) : 0;
}

stand_in_resources stand_in_held() {
    Locked driver;
    if (!driver->memory)
        return {};
    stand_in_resources held{.streams = driver->streams.size(),
                            .events = driver->events.size(),
                            .vmm_reservations = driver->memory->reservations.size(),
                            .stacked_contexts = driver->stacked_contexts,
                            .queued_copies = driver->scheduler.queued_copies()};
    for (const auto& [base, allocation] : driver->memory->allocations) {
        held.pinned_bytes += allocation.on_host() ? allocation.size : 0;
        held.imported_mappings += allocation.imported();
    }
    for (const auto& [handle, entry] : driver->memory->handles)
        held.vmm_handles += entry.references;
    for (const auto& [handle, context] : driver->contexts)
        held.context_references += context.references;
    return held;
}
