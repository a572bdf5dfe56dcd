#include "prov/shm/access_gate.hpp"

#include "prov/shm/socket.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/os/file.hpp"

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <string_view>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::shm {
namespace {

using namespace std::chrono_literals;

// A thread of another process, as proc(5) shows it.
class PeerThread {
public:
    PeerThread(pid_t process, pid_t thread) noexcept : process_(process), thread_(thread) {}

    // Whether it is known to have been outside any copy at some time during the call.
    bool is_outside_copy(bool by_kernel) noexcept {
        if (tgkill(process_, thread_, 0) != 0 && (errno == ESRCH || errno == EINVAL))
            return true;
        const Line line = first_line("stat");
        const char* name_end = std::strrchr(line.data(), ')');
        char state = 0;
        long user_ticks = 0;
        // NOLINTNEXTLINE(cert-err34-c)
        if (!name_end ||
            std::sscanf(name_end, ") %c %*d %*d %*d %*d %*d %*u %*u %*u %*u %*u %ld", &state, &user_ticks) != 2)
            return false;
        // No copy takes a second of user time, so then the gate has been scribbled on.
        first_user_ticks_ = std::min(first_user_ticks_, user_ticks);
        if (state == 'R')
            return user_ticks - first_user_ticks_ > sysconf(_SC_CLK_TCK);
        // A restartable sequence starts again after any wait. The kernel's copy may wait for a page, but is not
        // stopped.
        return !by_kernel || (state != 'S' && state != 'D') || is_frozen() || waits_elsewhere();
    }

private:
    using Line = std::array<char, 512>;

    Line first_line(const char* name) const noexcept {
        Line text{};
        std::snprintf(text.data(), text.size(), "/proc/%d/task/%d/%s", process_, thread_, name);
        const File file = open_file(text.data());
        return file && std::fgets(text.data(), text.size(), file.get()) ? text : Line();
    }

    // By a cgroup's freezer, on its way back from the kernel.
    bool is_frozen() const noexcept {
        const Line line = first_line("wchan");
        const std::string_view function(line.data());
        return function.starts_with("do_freezer_trap") || function == "get_signal" || function == "__refrigerator";
    }

    // The file starts with the number of the call that the thread is blocked in, or -1.
    bool waits_elsewhere() const noexcept {
        long call = 0;
        // NOLINTNEXTLINE(cert-err34-c)
        return std::sscanf(first_line("syscall").data(), "%ld", &call) == 1 && call != SYS_process_vm_writev;
    }

    pid_t process_;
    pid_t thread_;
    long first_user_ticks_ = LONG_MAX;
};

} // namespace

bool proc_shows(pid_t peer) noexcept {
    std::array<char, 16> self{};
    return peer != 0 && readlink("/proc/self", self.data(), self.size() - 1) > 0 &&
           std::strtol(self.data(), nullptr, 10) == getpid();
}

void GateKeeper::revoke(uint64_t serial) const noexcept {
    if (serial == 0 || gate_.serial.load() != serial)
        return;
    gate_.address.store(AccessGate::revoked);
    const auto is_inside = [&] { return gate_.serial.load() == serial; };
    for (const Time end = Clock::now() + 100us; is_inside() && Clock::now() < end;) {
    }
    PeerThread thread(peer_, gate_.thread.load());
    while (is_inside() && !thread.is_outside_copy(gate_.by_kernel.load() != 0) && !has_hung_up(socket_, 1ms)) {
    }
}

GateEntry::GateEntry(AccessGate& gate, const GrantedRange& range, size_t size, Means means) noexcept : gate_(gate) {
    if (range.grant.entered.load() == 0)
        range.grant.entered.store(1);
    gate.address.store(range.address, std::memory_order_relaxed);
    gate.size.store(size, std::memory_order_relaxed);
    gate.thread.store(gettid(), std::memory_order_relaxed);
    gate.by_kernel.store(means == Means::kernel ? 1 : 0, std::memory_order_relaxed);
    gate.serial.store(range.serial);
}

} // namespace weft::shm
