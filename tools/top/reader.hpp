// Finds processes' snapshots through /proc. It opens them read-only, maps nothing, and trusts nothing in them.
#pragma once

#include "src/snapshot/process.hpp"

#include <chrono>
#include <optional>
#include <sys/types.h>

namespace weft::tools::top {

using snapshot::Process;

struct Reading {
    // By rank, host and pid.
    std::vector<Process> processes;
    // Why a process that was asked for is missing, or one that was found can't be read.
    std::vector<std::string> problems;
};

void sort_processes(std::vector<Process>& processes);

class Reader {
public:
    // With no pids it reads all of this user's processes, or with `all_users` all that it may.
    Reader(std::vector<pid_t> pids, bool all_users) : pids_(std::move(pids)), all_users_(all_users) {}

    // From the second call on, endpoints have their rates since the call before.
    Reading read();

private:
    using Clock = std::chrono::steady_clock;

    // Nothing if the process has no endpoint.
    std::optional<Process> read(pid_t pid) const;
    std::vector<pid_t> candidates();
    void add_rates(std::vector<Process>& processes, double seconds) const;

    std::vector<pid_t> pids_;
    bool all_users_;
    // Processes that had no endpoint, and when to look again.
    std::map<pid_t, Clock::time_point> passed_over_;
    std::map<uint64_t, snapshot::Observed> previous_;
    Clock::time_point previous_at_;
};

} // namespace weft::tools::top
