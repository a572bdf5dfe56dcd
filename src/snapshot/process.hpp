// Snapshots as a reader has found them, and which endpoint of which process each peer is.
#pragma once

#include "src/snapshot/records.hpp"

#include <map>
#include <span>
#include <string>

namespace weft::snapshot {

// Bytes and operations per second.
struct Rates {
    double sent_operations = 0;
    double sent_bytes = 0;
    double received_messages = 0;
    double received_bytes = 0;
};

// Whether the program is likely to be waiting for it. Several untagged receives from any peer are a pool of buffers.
inline bool is_awaited(const Entry& entry) noexcept {
    constexpr uint32_t smallest_pool = 4;
    return entry.is_wait() && (entry.peer != Entry::any_peer || entry.operation != Entry::Operation::message ||
                               entry.count < smallest_pool);
}

struct Observed : Endpoint {
    // How long before the reading the snapshot was taken.
    uint64_t age_ms = 0;
    // Since the last poll, or since the endpoint was enabled.
    uint64_t idle_ms = 0;
    bool has_polled = true;
    // It is blocked in a wait, or is watched through its descriptors. Either way a message wakes it.
    bool asleep = false;
    Rates rates{};
    // One for each peer, or none.
    std::vector<Rates> peer_rates{};

    uint64_t age_of(const Entry& entry) const noexcept { return entry.age_ms + age_ms; }
    Rates rates_of(size_t peer) const noexcept { return peer < peer_rates.size() ? peer_rates[peer] : Rates(); }
};

struct Process {
    std::string host{};
    int64_t pid = 0;
    // Negative if there is none.
    int64_t rank = -1;
    std::string command{};
    // By a signal or a debugger.
    bool stopped = false;
    std::vector<Observed> endpoints{};

    bool is_asleep() const noexcept { return !stopped && std::ranges::any_of(endpoints, &Observed::asleep); }
    // Since any endpoint was polled.
    uint64_t idle_ms() const noexcept;
};

// The processes must outlive it, and stay as they are.
class Directory {
public:
    // Null members mean a peer that is in none of the processes.
    struct Place {
        const Process* process = nullptr;
        const Observed* endpoint = nullptr;
    };

    explicit Directory(std::span<const Process> processes);

    Place find(const Process& from, const Peer& peer) const;
    // Whether it has a rank that no other has.
    bool goes_by_rank(const Process& process) const;
    // "rank 3", or "process 1234", with as much more as it takes to tell it from the others.
    std::string name_of(const Process& process) const;
    std::string name_of(const Process& from, const Peer& peer) const;
    // "ranks 2 and 3"
    std::string names_of(std::span<const Process* const> processes) const;
    // "7 ranks"
    static std::string count_of(std::span<const Process* const> processes);

private:
    std::map<uint64_t, Place> by_id_;
    std::multimap<std::string_view, Place> by_name_;
    std::map<int64_t, size_t> rank_counts_;
    bool several_hosts_ = false;
};

} // namespace weft::snapshot
