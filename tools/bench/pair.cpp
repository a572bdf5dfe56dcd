#include "tools/bench/pair.hpp"

#include "tools/common/descriptor.hpp"
#include "tools/common/fabric.hpp"

#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace weft::bench {

using tools::check_system;

Mapping::Mapping(size_t size, int sharing)
    : data_(static_cast<std::byte*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0))),
      size_(size) {
    check_system(data_ == MAP_FAILED ? -1 : 0, "mmap");
}

Mapping::~Mapping() {
    munmap(data_, size_);
}

// Lives in zeroed pages, of which only those in use become resident.
struct Pair::Shared {
    struct alignas(128) Side {
        std::atomic<unsigned> barriers;
        size_t mail_size;
        std::array<char, 512> error;
        std::array<std::byte, 4 << 20> mail;
    };

    std::array<Side, 2> sides;
    Result result;
    std::atomic<double> batch_seconds;
};

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

int Pair::child_main(const std::function<Result(Pair&)>& body) {
    try {
        // SIGTERM rather than SIGKILL, because some providers have files to remove.
        check_system(prctl(PR_SET_PDEATHSIG, SIGTERM), "prctl");
        alarm(plan_.time_limit);
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(plan_.cpus[rank_], &cpus);
        check_system(sched_setaffinity(0, sizeof cpus, &cpus), "pinning to a CPU");
        if (rank_ == 1 && !plan_.network.empty()) {
            const tools::Descriptor network(open(plan_.network.c_str(), O_RDONLY | O_CLOEXEC),
                                            "opening the network namespace");
            check_system(setns(network.get(), CLONE_NEWNET), "entering the network namespace");
        }
        const Result result = body(*this);
        if (rank_ == 0)
            shared_.result = result;
        return 0;
    } catch (const std::exception& error) {
        auto& text = shared_.sides[rank_].error;
        std::snprintf(text.data(), text.size(), "%s", error.what());
        return 1;
    }
}

Result Pair::run(const Plan& plan, const std::function<Result(Pair&)>& body) {
    const Mapping memory(sizeof(Shared), MAP_SHARED);
    auto& shared = *reinterpret_cast<Shared*>(memory.data());
    std::fflush(nullptr);
    std::array<pid_t, 2> children{};
    for (const int rank : {0, 1}) {
        children[rank] = fork();
        if (children[rank] == 0)
            std::exit(Pair(plan, shared, rank).child_main(body));
        if (children[rank] < 0 && rank == 1)
            kill(children[0], SIGTERM);
        check_system(children[rank], "fork");
    }

    std::string failure;
    for (int running = 2; running > 0;) {
        int status = 0;
        const pid_t ended = check_system(wait(&status), "wait");
        if (ended != children[0] && ended != children[1])
            continue;
        const int rank = ended == children[1];
        --running;
        if (status == 0 || !failure.empty())
            continue;
        if (WIFEXITED(status))
            failure = shared.sides[rank].error[0] ? shared.sides[rank].error.data() : "a process failed";
        else if (WTERMSIG(status) == SIGALRM)
            failure = "no result within " + std::to_string(plan.time_limit) + " s";
        else
            failure = std::string("a process died: ") + strsignal(WTERMSIG(status));
        if (running > 0)
            kill(children[1 - rank], SIGTERM);
    }
    if (!failure.empty())
        throw std::runtime_error(failure);
    return shared.result;
}

void Pair::barrier(const Progress& progress) {
    shared_.sides[rank_].barriers.store(++barriers_, std::memory_order_release);
    while (shared_.sides[1 - rank_].barriers.load(std::memory_order_acquire) < barriers_)
        progress();
}

std::vector<std::byte> Pair::exchange_bytes(std::span<const std::byte> mine) {
    auto& out = shared_.sides[rank_];
    const auto& in = shared_.sides[1 - rank_];
    if (mine.size() > out.mail.size())
        throw std::length_error("too much to exchange");
    std::copy(mine.begin(), mine.end(), out.mail.begin());
    out.mail_size = mine.size();
    barrier();
    std::vector<std::byte> theirs(in.mail.begin(), in.mail.begin() + in.mail_size);
    barrier();
    return theirs;
}

// Both processes get the first one's time, so that they size the next batch alike.
double Pair::time_batch(const std::function<void(size_t)>& batch, size_t iterations, const Progress& progress) {
    barrier(progress);
    const auto start = Clock::now();
    batch(iterations);
    if (rank_ == 0)
        shared_.batch_seconds = seconds_since(start);
    barrier(progress);
    return shared_.batch_seconds / double(iterations);
}

double Pair::time(const std::function<void(size_t)>& batch, const Progress& progress, const Progress& warmed) {
    const double batch_seconds = plan_.seconds / plan_.batches;
    const auto fitting = [&](double each) { return std::max<size_t>(1, size_t(batch_seconds / each)); };

    // The first iteration pays for page faults and says little about the rest.
    double each = time_batch(batch, 1, progress);
    for (size_t iterations = 1; each < batch_seconds * 2; iterations *= 4) {
        each = time_batch(batch, iterations, progress);
        if (iterations * 4 > fitting(each))
            break;
    }
    warmed();

    std::vector<double> times;
    while (times.size() < plan_.batches)
        times.push_back(time_batch(batch, fitting(times.empty() ? each : times.back()), progress));
    return median(times);
}

} // namespace weft::bench
