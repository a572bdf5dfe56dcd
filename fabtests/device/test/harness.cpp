#include "harness.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace {

constexpr unsigned time_limit_seconds = 60;

struct DescriptorMessage {
    char byte = 0;
    iovec data{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

} // namespace

void fail(const char* what, const char* file, int line) {
    std::fprintf(stderr, "%s:%d: %s\n", file, line, what);
    _exit(1);
}

void expect(CUresult wanted, CUresult result, const char* function, const char* file, int line) {
    if (result == wanted)
        return;
    char text[128];
    std::snprintf(text, sizeof text, "%s gave %d, and not %d", function, result, wanted);
    fail(text, file, line);
}

void eventually(const std::function<bool()>& condition) {
    while (!condition())
        usleep(100);
}

Channel::~Channel() {
    close(fd_);
}

void Channel::send_bytes(const void* data, size_t size) const {
    CHECK(::send(fd_, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size));
}

void Channel::receive_bytes(void* data, size_t size) const {
    CHECK(recv(fd_, data, size, 0) == static_cast<ssize_t>(size));
}

void Channel::send_descriptor(int fd) const {
    DescriptorMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    CHECK(sendmsg(fd_, &message.header, MSG_NOSIGNAL) == 1);
}

int Channel::receive_descriptor() const {
    DescriptorMessage message;
    CHECK(recvmsg(fd_, &message.header, 0) == 1);
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    CHECK(rights);
    int fd;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return fd;
}

void Channel::meet() const {
    send('m');
    CHECK(receive<char>() == 'm');
}

Child::Child(const std::function<void(const Channel&)>& body) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    std::fflush(nullptr);
    pid_ = fork();
    CHECK(pid_ >= 0);
    close(ends[pid_ != 0]);
    fd_ = ends[pid_ == 0];
    if (pid_ != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(time_limit_seconds);
    body(*this);
    std::exit(0);
}

Child::~Child() {
    if (pid_)
        CHECK(wait() == 0);
}

int Child::wait() {
    int status = 0;
    CHECK(waitpid(std::exchange(pid_, 0), &status, 0) > 0);
    return status;
}

void Child::kill() {
    ::kill(pid_, SIGKILL);
    wait();
}

bool dies_of(int signal, const std::function<void()>& body) {
    int status = Child([&](const Channel&) {
                     // A sanitizer's handler would turn the signal into an exit status.
                     std::signal(signal, SIG_DFL);
                     rlimit no_core{};
                     setrlimit(RLIMIT_CORE, &no_core);
                     body();
                 }).wait();
    return WIFSIGNALED(status) && WTERMSIG(status) == signal;
}
