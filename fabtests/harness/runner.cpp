#include "fabtests/harness/runner.hpp"

#include "fabtests/harness/system.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <memory>
#include <stdexcept>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace weft::suite {
namespace {

// Ranks notice the time limit themselves and say where they were waiting. One that is stuck in a call cannot.
constexpr double time_limit_grace = 2;
// After one rank's failure, the others get this long to add theirs.
constexpr double failure_grace = 0.1;

int must(int result, const std::string& what) {
    if (result < 0)
        throw std::runtime_error(what + ": " + std::strerror(errno));
    return result;
}

// Accepted sockets inherit TCP_NODELAY from the listener.
Descriptor open_stream(const std::string& address, bool listening) {
    const size_t colon = address.rfind(':');
    if (colon == std::string::npos || colon == 0 || colon + 1 == address.size())
        throw std::runtime_error("'" + address + "' is not HOST:PORT");
    std::string host = address.substr(0, colon);
    if (host.front() == '[' && host.back() == ']')
        host = host.substr(1, host.size() - 2);
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(host.c_str(), &address[colon + 1], &hints, &found))
        throw std::runtime_error(address + ": " + gai_strerror(error));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

    Descriptor stream(must(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
    const int on = 1;
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (listening) {
        setsockopt(stream, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        must(bind(stream, found->ai_addr, found->ai_addrlen), "cannot bind to " + address);
        must(listen(stream, SOMAXCONN), "cannot listen on " + address);
    } else {
        must(connect(stream, found->ai_addr, found->ai_addrlen), "cannot connect to " + address);
    }
    return stream;
}

// A rank leads a process group, so that whatever it forks can be killed with it.
pid_t fork_rank(int socket, int output, const Job& job) {
    std::fflush(nullptr);
    const pid_t pid = must(fork(), "fork");
    if (pid != 0) {
        setpgid(pid, pid);
        return pid;
    }
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, socket - 1, 0);
    close_range(socket + 1, ~0U, 0);
    run_rank(socket, job);
}

struct Rank {
    Descriptor socket;
    Descriptor output;
    pid_t pid = 0; // 0 on the other host
    bool mortal = false;
    std::optional<Frame> verdict;
    std::optional<std::string> gathered;
};

class Run {
public:
    explicit Run(const Job& job) : ranks_(job.ranks), deadline_(now() + job.seconds + time_limit_grace) {}
    Run(const Run&) = delete;
    ~Run() {
        for (Rank& rank : ranks_)
            reap(rank);
    }

    void start(const Job& job, const std::string& server) {
        Rank& rank = ranks_[job.rank];
        if (job.two_hosts && job.rank % 2 == 1) {
            rank.socket = open_stream(server, false);
            send_message(rank.socket, Frame::job, encode(job));
            return;
        }
        int pair[2];
        must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), "socketpair");
        rank.socket = Descriptor(pair[0]);
        const Descriptor theirs(pair[1]);
        rank.output = Descriptor(must(memfd_create("output", MFD_CLOEXEC), "memfd_create"));
        rank.pid = fork_rank(theirs, rank.output, job);
    }

    Result finish() {
        while (now() < deadline_ && listen())
            answer_gather();
        const bool late = result_.verdict == Frame::passed;
        for (Rank& rank : ranks_) {
            if (late && rank.socket >= 0)
                record(rank, Frame::failed, "did not end within the time limit");
            reap(rank);
            if (rank.output >= 0)
                result_.output += read_file(text("/proc/self/fd/%d", static_cast<int>(rank.output)));
        }
        return result_;
    }

private:
    // False once every rank has ended.
    bool listen() {
        std::vector<pollfd> entries;
        for (const Rank& rank : ranks_)
            entries.push_back({rank.socket, POLLIN, 0});
        if (std::none_of(entries.begin(), entries.end(), [](const pollfd& entry) { return entry.fd >= 0; }))
            return false;
        poll(entries.data(), entries.size(), 50);
        for (size_t index = 0; index < entries.size(); ++index)
            if (entries[index].revents)
                hear(ranks_[index]);
        return true;
    }

    void hear(Rank& rank) {
        const std::optional<Message> message = receive_message(rank.socket);
        if (!message) {
            ended(rank);
        } else if (message->frame == Frame::gather) {
            rank.gathered = message->bytes;
        } else if (message->frame == Frame::mortal) {
            rank.mortal = true;
        } else {
            rank.verdict = std::min(message->frame, Frame::failed);
            record(rank, *rank.verdict, message->bytes);
        }
    }

    // The rank stays a zombie until the case is over, which keeps its process group's number from being reused.
    void ended(Rank& rank) {
        rank.socket = {};
        siginfo_t end{};
        if (rank.pid)
            waitid(P_PID, rank.pid, &end, WEXITED | WNOWAIT);
        const bool signalled = end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED;
        if (rank.verdict > Frame::passed || (rank.mortal && signalled && end.si_status == SIGKILL))
            return;
        if (signalled)
            record(rank, Frame::failed, text("killed by signal %d (%s)", end.si_status, strsignal(end.si_status)));
        else if (end.si_status != 0)
            record(rank, Frame::failed, text("exited with status %d", end.si_status));
        else if (!rank.verdict && !rank.mortal)
            record(rank, Frame::failed, "ended in the middle of the case");
    }

    void answer_gather() {
        if (result_.verdict != Frame::passed)
            return;
        std::vector<std::string> parts;
        for (const Rank& rank : ranks_) {
            if (rank.socket >= 0 && !rank.gathered)
                return;
            parts.push_back(rank.gathered.value_or(""));
        }
        for (Rank& rank : ranks_) {
            if (rank.socket >= 0)
                send_message(rank.socket, Frame::gather, pack(parts));
            rank.gathered.reset();
        }
    }

    void record(const Rank& rank, Frame verdict, const std::string& message) {
        if (verdict == Frame::passed)
            return;
        deadline_ = std::min(deadline_, now() + (verdict == Frame::failed ? failure_grace : 0));
        if (verdict > result_.verdict)
            result_ = {.verdict = verdict, .message = verdict == Frame::failed ? "" : message};
        if (verdict == Frame::failed)
            result_.message +=
                text("%srank %td: ", result_.message.empty() ? "" : "\n", &rank - ranks_.data()) + message;
    }

    static void reap(Rank& rank) {
        if (!rank.pid)
            return;
        kill(-rank.pid, SIGKILL);
        while (waitpid(-rank.pid, nullptr, 0) > 0) {
        }
        rank.pid = 0;
    }

    std::vector<Rank> ranks_;
    double deadline_;
    Result result_;
};

// The promises change namespaces, limits and users, so no other host may ask for one.
void serve_rank(int socket, const std::string& domain) {
    const timeval patience{.tv_sec = 10};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const std::optional<Message> request = receive_message(socket);
    std::optional<Job> job = request && request->frame == Frame::job ? decode(request->bytes) : std::nullopt;
    if (!job || find_case(job->name)->group() != "api") {
        send_message(socket, Frame::failed, "the server does not run this case");
        return;
    }
    job->domain = domain;
    const pid_t pid = fork_rank(socket, STDERR_FILENO, *job);
    pollfd hangup{socket, POLLRDHUP, 0};
    siginfo_t end{};
    while (waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && !end.si_pid && poll(&hangup, 1, 2) <= 0) {
    }
    if (end.si_pid && end.si_code != CLD_EXITED)
        send_message(socket, Frame::failed, text("killed by signal %d (%s)", end.si_status, strsignal(end.si_status)));
    kill(-pid, SIGKILL);
    waitpid(pid, nullptr, 0);
}

} // namespace

Result run_case(Job job, const std::string& server) {
    const double start = now();
    job.two_hosts = !server.empty();
    prctl(PR_SET_CHILD_SUBREAPER, 1); // a killed rank leaves its children to us
    Run run(job);
    for (job.rank = 0; job.rank < job.ranks; ++job.rank)
        run.start(job, server);
    Result result = run.finish();
    result.name = job.name;
    result.seconds = now() - start;
    return result;
}

void serve(const std::string& address, const std::string& domain) {
    const Descriptor listener = open_stream(address, true);
    std::printf("Serving on %s\n", address.c_str());
    std::fflush(stdout);
    for (;;) {
        const Descriptor stream(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
        while (waitpid(-1, nullptr, WNOHANG) > 0) {
        }
        if (stream < 0 && errno == ECONNABORTED)
            continue;
        must(stream, "accept");
        if (must(fork(), "fork") == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            serve_rank(stream, domain);
            _exit(0);
        }
    }
}

} // namespace weft::suite
