// Namespaces and seccomp filters. None of them outlives the case or touches the real host.
#include "fabtests/faults/support.hpp"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

namespace weft::suite {
namespace {

void allowed(long result, const char* what) {
    if (result != 0)
        skip(text("this host does not allow %s: %s", what, std::strerror(errno)));
}

void join_namespace(pid_t pid, const char* kind) {
    const Descriptor file(open(text("/proc/%d/ns/%s", pid, kind).c_str(), O_RDONLY | O_CLOEXEC));
    allowed(setns(file, 0), "joining a namespace");
}

// An ordinary user becomes root of a user namespace that all ranks share. Returns rank 0's process.
pid_t gain_privilege() {
    const uid_t uid = geteuid();
    const gid_t gid = getegid();
    if (uid != 0 && initiator()) {
        allowed(unshare(CLONE_NEWUSER), "user namespaces");
        allowed(!(write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/uid_map", text("0 %u 1", uid)) &&
                  write_file("/proc/self/gid_map", text("0 %u 1", gid))),
                "mapping a user");
    }
    const pid_t leader = share(getpid(), 0);
    if (uid != 0 && !initiator())
        join_namespace(leader, "user");
    return leader;
}

void unshare_mounts() {
    allowed(unshare(CLONE_NEWNS), "mount namespaces");
    allowed(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "private mounts");
}

void unshare_network() {
    allowed(unshare(CLONE_NEWNET), "network namespaces");
    shell("ip link set lo up");
}

} // namespace

void shell(const std::string& command) {
    if (std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) != 0)
        skip("this host cannot run: " + command);
}

void drop_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    OK(syscall(SYS_capset, &header, none.data()));
}

void enter_private_host() {
    const pid_t leader = gain_privilege();
    if (initiator()) {
        unshare_network();
        unshare_mounts();
        for (const char* path : {"/dev/shm", "/tmp"})
            allowed(mount("tmpfs", path, "tmpfs", 0, nullptr), "mounting a tmpfs");
    }
    meet();
    if (!initiator()) {
        join_namespace(leader, "net");
        join_namespace(leader, "mnt");
    }
    meet();
}

void enter_two_hosts() {
    gain_privilege();
    unshare_network();
    const pid_t other = share(getpid(), 1);
    if (initiator())
        shell(text("ip link add cable type veth peer name cable netns %d", other));
    meet();
    shell(text("ip address add 192.0.2.%d/24 dev cable && ip link set cable up", rank() + 1));
    meet();
    UNTIL(std::system("PATH=$PATH:/usr/sbin:/sbin; ip link show cable | grep -q 'state UP'") == 0);
}

void drop_packets(bool drop) {
    shell(drop ? "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; policy drop; }'"
               : "nft delete table inet t");
}

void enter_own_pid_namespace() {
    gain_privilege();
    meet();
    unshare_mounts();
    allowed(unshare(CLONE_NEWPID), "pid namespaces");
    const pid_t inner = fork();
    CHECK(inner >= 0);
    if (inner == 0)
        return allowed(mount("proc", "/proc", "proc", 0, nullptr), "mounting /proc");
    leave_ranks();
    int status = 0;
    waitpid(inner, &status, 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

void filter_calls(std::initializer_list<long> calls, uint32_t action) {
    std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const long call : calls) {
        code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 1));
        code.push_back(BPF_STMT(BPF_RET | BPF_K, action));
    }
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
    allowed(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "giving up privileges");
    allowed(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program), "seccomp filters");
}

} // namespace weft::suite
