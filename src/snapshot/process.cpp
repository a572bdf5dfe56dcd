#include "src/snapshot/process.hpp"

#include "src/snapshot/words.hpp"

namespace weft::snapshot {

uint64_t Process::idle_ms() const noexcept {
    return endpoints.empty() ? 0 : std::ranges::min_element(endpoints, {}, &Observed::idle_ms)->idle_ms;
}

Directory::Directory(std::span<const Process> processes) {
    for (const Process& process : processes) {
        ++rank_counts_[process.rank];
        several_hosts_ |= process.host != processes.front().host;
        for (const Observed& endpoint : process.endpoints) {
            by_id_[endpoint.summary.id] = {&process, &endpoint};
            by_name_.emplace(endpoint.summary.name.view(), Place{&process, &endpoint});
        }
    }
}

Directory::Place Directory::find(const Process& from, const Peer& peer) const {
    if (peer.id != 0) {
        const auto found = by_id_.find(peer.id);
        return found == by_id_.end() ? Place() : found->second;
    }
    const std::string_view name = peer.name.view();
    if (name.empty())
        return {};
    // Names on loopback and shm's names recur on other hosts.
    const auto [first, last] = by_name_.equal_range(name);
    for (auto named = first; named != last; ++named)
        if (named->second.process->host == from.host)
            return named->second;
    return first != last && std::next(first) == last ? first->second : Place();
}

bool Directory::goes_by_rank(const Process& process) const {
    return process.rank >= 0 && rank_counts_.at(process.rank) == 1;
}

std::string Directory::name_of(const Process& process) const {
    std::string rank = "rank " + std::to_string(process.rank);
    if (goes_by_rank(process))
        return rank;
    const std::string name = "process " + std::to_string(process.pid) + (several_hosts_ ? " on " + process.host : "");
    return process.rank < 0 ? name : rank + " (" + name + ')';
}

std::string Directory::name_of(const Process& from, const Peer& peer) const {
    if (const Place place = find(from, peer); place.process)
        return name_of(*place.process);
    if (!peer.name.view().empty())
        return "peer " + std::string(peer.name.view());
    return "its peer";
}

std::string Directory::names_of(std::span<const Process* const> processes) const {
    constexpr size_t most = 16;
    if (processes.size() == 1)
        return name_of(*processes.front());
    const bool ranks = std::ranges::all_of(processes, [&](const Process* process) { return goes_by_rank(*process); });
    std::string text = ranks ? "ranks " : "";
    for (size_t index = 0; index != processes.size(); ++index) {
        if (index == most)
            return text + " and " + format_count(processes.size() - most) + " more";
        text += index == 0 ? "" : index + 1 == processes.size() ? " and " : ", ";
        text += ranks ? std::to_string(processes[index]->rank) : name_of(*processes[index]);
    }
    return text;
}

std::string Directory::count_of(std::span<const Process* const> processes) {
    const bool ranks = std::ranges::all_of(processes, [](const Process* process) { return process->rank >= 0; });
    return format_count(processes.size()) + (ranks ? " ranks" : " processes");
}

} // namespace weft::snapshot
