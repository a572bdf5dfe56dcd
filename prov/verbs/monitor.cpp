#include "prov/verbs/monitor.hpp"

#include "prov/util/base/error.hpp"
#include "prov/util/os/memory_map.hpp"

#include <algorithm>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <optional>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::verbs {
namespace {

constexpr Range all_memory{0, UINTPTR_MAX};
constexpr size_t max_known = 256;
// No event tells when a refused mapping has gone.
constexpr milliseconds refusals_last(1000);

// Before Linux 5.12, the parent's next write after a fork moves a pinned page.
std::atomic<unsigned> forks{0};

unsigned count_forks() {
    static const int error = pthread_atfork(
        nullptr, [] { ++forks; }, nullptr);
    if (error != 0)
        throw std::bad_alloc();
    return forks;
}

// No page is ever protected, so this mode brings events and no faults.
bool register_range(const Fd& events, const Range& range) noexcept {
    uffdio_register request{{range.start, range.size()}, UFFDIO_REGISTER_MODE_WP};
    return ioctl(events.get(), UFFDIO_REGISTER, &request) == 0;
}

// Some kernels have the events but not that mode, and list it among their features all the same. So it is tried, on a
// userfaultfd that asks for no events and thus can't hold munmap up.
void require_write_protection(const Fd& trial) {
    const auto size = static_cast<size_t>(getpagesize());
    void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        throw_errno("map a page");
    const auto start = reinterpret_cast<uintptr_t>(page);
    const bool works = register_range(trial, {start, start + size});
    munmap(page, size);
    require(works, FI_ENOSYS, "this kernel's userfaultfd lacks write protection");
}

Fd open_userfaultfd(uint64_t features) {
    constexpr int flags = O_CLOEXEC | O_NONBLOCK;
    // This form needs no privilege, and came with Linux 5.11.
    long result = syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);
    if (result < 0 && errno == EINVAL)
        result = syscall(SYS_userfaultfd, flags);
    Fd events(static_cast<int>(result), "userfaultfd");
    uffdio_api api{UFFD_API, features};
    checked(ioctl(events.get(), UFFDIO_API, &api), "ask userfaultfd for events");
    return events;
}

Fd open_for_events() {
    require_write_protection(open_userfaultfd(0));
    return open_userfaultfd(UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP);
}

// The whole mappings that hold a range, if they are all private and anonymous.
std::optional<Range> anonymous_mappings(const Range& range) {
    MemoryMap map("/proc/self/maps");
    Range whole{range.start, range.start};
    while (const MemoryMap::Area* area = map.next()) {
        if (area->end <= whole.end)
            continue;
        if (area->start > whole.end || area->inode != 0)
            break;
        whole = {std::min(whole.start, area->start), area->end};
        if (whole.covers(range))
            return whole;
    }
    return {};
}

} // namespace

// The thread closes the userfaultfd itself, because its own end gives back memory that may be watched.
Monitor::Monitor()
    : events_(open_for_events()), forks_seen_(count_forks()),
      reader_(
          "weft-monitor", events_, [this] { read_event(); },
          [this] { dup3(reader_.placeholder(), events_.get(), O_CLOEXEC); }) {}

bool Monitor::was_refused(const Range& range) noexcept {
    if (const Time now = coarse_now(); now >= refusals_expire_ || refused_.size() == max_known) {
        refused_.clear();
        refusals_expire_ = now + refusals_last;
    }
    return std::ranges::any_of(refused_, [&](const Range& refused) { return range.covers(refused); });
}

bool Monitor::watch(const Range& range) {
    if (std::ranges::none_of(known_, [&](const Range& known) { return known.covers(range); })) {
        if (was_refused(range))
            return false;
        // To watch a part would split the mapping, and mremap refuses to move one that is split.
        const std::optional<Range> whole = anonymous_mappings(range);
        if (!whole || !register_range(events_, *whole)) {
            refused_.push_back(range);
            return false;
        }
        if (known_.size() == max_known)
            known_.clear();
        known_.push_back(*whole);
    }
    // Another thread may have made a hole in a known mapping just before it was registered.
    return register_range(events_, range);
}

// An unmapped address can be mapped again before its event has been read. For that long the kernel answers this
// request with EAGAIN, and otherwise with EINVAL.
bool Monitor::is_current() const noexcept {
    uffdio_writeprotect nothing{};
    return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) == 0 || errno != EAGAIN;
}

std::span<const Range> Monitor::changes() noexcept {
    std::span<const Range> changed;
    {
        const std::scoped_lock lock(mutex_);
        if (const unsigned now = forks; std::exchange(forks_seen_, now) != now)
            note(all_memory);
        std::copy_n(log_.begin(), logged_, reported_.begin());
        changed = {reported_.data(), std::exchange(logged_, 0)};
        has_changes_.store(false, std::memory_order_relaxed);
    }
    for (const Range& range : changed)
        std::erase_if(known_, [&](const Range& known) { return known.overlaps(range); });
    return changed;
}

void Monitor::note(const Range& range) noexcept {
    const bool full = logged_ == log_.size();
    if (full)
        logged_ = 0;
    log_[logged_++] = full ? all_memory : range;
    has_changes_.store(true, std::memory_order_relaxed);
}

void Monitor::read_event() noexcept {
    // Reading an event unblocks the thread that caused it. The lock keeps that thread out until the event is logged.
    const std::scoped_lock lock(mutex_);
    uffd_msg event{};
    if (read(events_.get(), &event, sizeof event) != sizeof event)
        return;
    if (event.event == UFFD_EVENT_REMAP)
        note({event.arg.remap.from, event.arg.remap.from + event.arg.remap.len});
    else
        note({event.arg.remove.start, event.arg.remove.end});
}

} // namespace weft::verbs
