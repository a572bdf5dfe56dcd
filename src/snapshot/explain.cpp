#include "src/snapshot/explain.hpp"

#include "src/snapshot/words.hpp"

#include <set>

namespace weft::snapshot {
namespace {

using Kind = Entry::Kind;
using Processes = std::vector<const Process*>;

constexpr size_t waits_per_process = 4;

struct Wait {
    const Process* process;
    const Observed* endpoint;
    const Entry* entry;

    const Peer* peer() const noexcept {
        return entry->peer == Entry::any_peer ? nullptr : &endpoint->peers[entry->peer];
    }
    bool receives() const noexcept { return entry->kind == Kind::receive || entry->kind == Kind::probe; }
};

// For each process, others.
using Graph = std::map<const Process*, std::set<const Process*>>;

// All that can be reached in one step or more.
std::set<const Process*> reach(const Graph& graph, const Process* start) {
    std::set<const Process*> reached;
    for (Processes open{start}; !open.empty();) {
        const auto edges = graph.find(open.back());
        open.pop_back();
        if (edges != graph.end())
            for (const Process* next : edges->second)
                if (reached.insert(next).second)
                    open.push_back(next);
    }
    return reached;
}

std::string subject_of(const Entry& entry) {
    if (entry.operation == Entry::Operation::rma)
        return "an RMA operation";
    if (entry.operation == Entry::Operation::message)
        return "a message";
    return entry.mask == UINT64_MAX ? "any tag" : "tag " + format_hex(entry.tag & ~entry.mask);
}

std::string reason_of(const Entry& entry, const std::string& peer) {
    const std::string subject = subject_of(entry);
    switch (entry.kind) {
    case Kind::payload:
        return "for the payload of " + subject + " (" + format_bytes(entry.size) + ") from " + peer;
    case Kind::link:
        return "for a link to " + peer + ", to send " + subject;
    case Kind::credit:
        return "for credit to send " + subject + " to " + peer;
    case Kind::room:
        return "for room on its link to send " + subject + " to " + peer;
    case Kind::match:
        return "for " + peer + " to receive " + subject + " (" + format_bytes(entry.size) + ')';
    case Kind::answer:
        return "for " + peer + " to acknowledge " + subject;
    default:
        return "for " + subject + " from " + peer;
    }
}

// What the endpoint holds that the receive would take if its tag were another. Empty if there is nothing.
std::string near_misses(const Wait& wait) {
    const Entry& receive = *wait.entry;
    const Entry* oldest = nullptr;
    uint64_t alike = 0;
    uint64_t all = 0;
    for (const Entry& held : wait.endpoint->entries) {
        if (held.kind != Kind::unexpected || (wait.peer() && held.peer != receive.peer))
            continue;
        oldest = oldest ? oldest : &held;
        all += held.count;
        if (held.operation == oldest->operation && ((held.tag ^ oldest->tag) & ~receive.mask) == 0)
            alike += held.count;
    }
    if (!oldest)
        return {};
    all = std::max(all, wait.peer() ? wait.peer()->unexpected_messages
                                    : wait.endpoint->summary.counters.unexpected_messages);
    const std::string tag =
        oldest->operation == Entry::Operation::tagged
            ? "tag " + format_hex(oldest->tag & (receive.mask == UINT64_MAX ? receive.mask : ~receive.mask))
            : "no tag";
    return ", and holds " + format_count(all, "unmatched message") + (wait.peer() ? " from it" : "") +
           (alike == all ? " with " : ", the oldest with ") + tag;
}

class Explainer {
public:
    Explainer(std::span<const Process> processes, uint64_t patience_ms)
        : processes_(processes), directory_(processes), patience_ms_(patience_ms) {
        for (const Process& process : processes)
            for (const Observed& endpoint : process.endpoints)
                for (const Entry& entry : endpoint.entries)
                    if (is_awaited(entry) && endpoint.age_of(entry) >= patience_ms)
                        add_wait({&process, &endpoint, &entry});
    }

    std::vector<std::string> explain() && {
        for (const Process& process : processes_)
            explain_idleness(process);
        for (const Process& process : processes_) {
            for (const Observed& endpoint : process.endpoints) {
                explain_budget(process, endpoint);
                explain_network(process, endpoint);
            }
        }
        explain_waits(true);
        explain_cycles();
        explain_waits(false);
        explain_routes();
        return std::move(sentences_);
    }

private:
    bool is_idle(const Process& process) const noexcept {
        return process.stopped || (!process.is_asleep() && process.idle_ms() >= std::max<uint64_t>(patience_ms_, 100));
    }

    void add_wait(const Wait& wait) {
        // Only a program that polls is still probing.
        if (wait.entry->kind == Kind::probe && !wait.process->stopped &&
            (wait.endpoint->asleep || is_idle(*wait.process)))
            return;
        waits_.push_back(wait);
        const Peer* peer = wait.peer();
        if (!peer)
            wildcard_waiters_.insert(wait.process);
        const Process* other = peer ? directory_.find(*wait.process, *peer).process : nullptr;
        // A receive may be posted long before it is needed, while other messages flow.
        if (!other || other == wait.process ||
            (wait.receives() && peer->silent_ms + wait.endpoint->age_ms < patience_ms_))
            return;
        waits_for_[wait.process].insert(other);
        awaited_by_[other].insert(wait.process);
    }

    std::string they_wait(const Processes& waiters) const {
        return waiters.size() == 1 ? directory_.names_of(waiters) + " waits" : Directory::count_of(waiters) + " wait";
    }

    // The ranks that would take a message from any peer, as the root of a barrier may, and those that wait for them.
    std::set<const Process*> possible_waiters(const Process& idle) const {
        std::set<const Process*> waiters;
        for (const Process* process : wildcard_waiters_)
            if (directory_.goes_by_rank(idle) && directory_.goes_by_rank(*process) && !is_idle(*process) &&
                waiters.insert(process).second)
                waiters.merge(reach(awaited_by_, process));
        waiters.erase(&idle);
        return waiters;
    }

    void explain_idleness(const Process& process) {
        if (!is_idle(process))
            return;
        std::string text = directory_.name_of(process) + " has not polled for " + format_duration(process.idle_ms());
        std::set<const Process*> waiters = reach(awaited_by_, &process);
        waiters.erase(&process);
        const bool by_wildcard = waiters.empty();
        if (by_wildcard)
            waiters = possible_waiters(process);
        if (!waiters.empty())
            text += ", and " + they_wait({waiters.begin(), waiters.end()}) + " for it";
        if (!waiters.empty() && by_wildcard)
            text += " or for any peer";
        else if (!waiters.empty() && waiters.size() != awaited_by_.at(&process).size())
            text += ", " + format_count(waiters.size() - awaited_by_.at(&process).size()) + " of them through others";
        sentences_.push_back(text + (process.stopped ? "; it is stopped" : ""));
    }

    void explain_budget(const Process& process, const Observed& endpoint) {
        const Counters& counters = endpoint.summary.counters;
        std::vector<const Peer*> stalled;
        for (const Peer& peer : endpoint.peers)
            if (peer.needs_credit != 0)
                stalled.push_back(&peer);
        const bool old = std::ranges::any_of(endpoint.entries, [&](const Entry& entry) {
            return entry.kind == Kind::unexpected && endpoint.age_of(entry) >= patience_ms_;
        });
        if (!old || (stalled.empty() && counters.rendezvous_bytes_waiting == 0))
            return;
        std::string text = directory_.name_of(process) + " has a full budget for unexpected messages: it holds ";
        if (counters.budget_messages_used >= counters.budget_messages)
            text += format_count(counters.budget_messages_used) + ", and FI_UNEXPECTED_MESSAGES allows " +
                    format_count(counters.budget_messages);
        else
            text += format_bytes(counters.budget_bytes_used) + ", and FI_UNEXPECTED_BYTES allows " +
                    format_bytes(counters.budget_bytes);
        if (stalled.empty())
            text += "; " + format_bytes(counters.rendezvous_bytes_waiting) + " more must stay with the senders";
        else if (stalled.size() == 1)
            text += "; " + directory_.name_of(process, *stalled.front()) + " waits for credit";
        else
            text += "; " + format_count(stalled.size()) + " senders wait for credit";
        sentences_.push_back(text);
    }

    void explain_network(const Process& process, const Observed& endpoint) {
        for (const Peer& peer : endpoint.peers)
            if (peer.state == Peer::State::unreachable)
                sentences_.push_back(directory_.name_of(process) + " can't reach " + directory_.name_of(process, peer) +
                                     " by " + route_names[static_cast<size_t>(peer.route)]);
        for (const Rail& rail : endpoint.rails) {
            if (rail.failed == 0)
                continue;
            const auto working = static_cast<size_t>(std::ranges::count_if(
                endpoint.rails, [&](const Rail& other) { return other.peer == rail.peer && other.failed == 0; }));
            const std::string interface(rail.interface.view());
            sentences_.push_back(directory_.name_of(process) + " has a failed rail to " +
                                 directory_.name_of(process, endpoint.peers[rail.peer]) + ": " +
                                 (interface.empty() ? format_address(rail.local) : interface) + " no longer reaches " +
                                 format_address(rail.remote) + ", and " +
                                 (working == 0 ? "no rail" : format_count(working, "rail")) +
                                 (working > 1 ? " still work" : " still works"));
        }
    }

    // Those with unmatched messages that may have been meant for them, or all others.
    void explain_waits(bool mismatched) {
        std::map<const Process*, size_t> counts;
        for (const Wait& wait : waits_) {
            const std::string misses = wait.receives() ? near_misses(wait) : "";
            if (misses.empty() == mismatched || ++counts[wait.process] > waits_per_process)
                continue;
            const Peer* peer = wait.peer();
            std::string text = directory_.name_of(*wait.process) +
                               (wait.entry->kind == Kind::probe ? " has probed " : " has waited ") +
                               format_duration(wait.endpoint->age_of(*wait.entry)) + ' ' +
                               reason_of(*wait.entry, peer ? directory_.name_of(*wait.process, *peer) : "any peer") +
                               misses;
            if (is_idle(*wait.process))
                text += " (stale: it last polled " + format_duration(wait.process->idle_ms()) + " ago)";
            sentences_.push_back(text);
        }
        for (const auto& [process, count] : counts)
            if (count > waits_per_process)
                sentences_.push_back(directory_.name_of(*process) + " has " +
                                     format_count(count - waits_per_process, "more such wait"));
    }

    void explain_cycles() {
        // A program that computes is not blocked by what it has posted.
        Graph forward = waits_for_;
        std::erase_if(forward, [&](const auto& edges) { return is_idle(*edges.first) && !edges.first->stopped; });
        std::set<const Process*> explained;
        for (const auto& [process, others] : forward) {
            if (explained.contains(process))
                continue;
            const std::set<const Process*> ahead = reach(forward, process);
            if (!ahead.contains(process))
                continue;
            Processes cycle;
            for (const Process* other : reach(awaited_by_, process))
                if (ahead.contains(other) && forward.contains(other))
                    cycle.push_back(other);
            explained.insert(cycle.begin(), cycle.end());
            sentences_.push_back(directory_.names_of(cycle) +
                                 (cycle.size() == 2 ? " each wait for the other" : " wait for each other in a cycle"));
        }
    }

    // The route that the two could have had, or none.
    static Route better_route(const Directory::Place& from, const Directory::Place& to, Route route) noexcept {
        const auto has_verbs = [](const Observed& endpoint) {
            return std::ranges::count(endpoint.peers, Route::verbs, &Peer::route) != 0;
        };
        if (from.process->host == to.process->host)
            return route == Route::tcp || route == Route::verbs ? Route::shm : Route::none;
        return route == Route::tcp && has_verbs(*from.endpoint) && has_verbs(*to.endpoint) ? Route::verbs : Route::none;
    }

    void explain_routes() {
        // One sentence serves the links of a host that are alike.
        std::map<std::tuple<std::string, Route, Route>, std::pair<std::string, std::set<std::set<const Process*>>>>
            found;
        for (const Process& process : processes_) {
            for (const Observed& endpoint : process.endpoints) {
                for (const Peer& peer : endpoint.peers) {
                    const Directory::Place to = directory_.find(process, peer);
                    const Route better = to.process && to.process != &process && peer.state == Peer::State::connected
                                             ? better_route({&process, &endpoint}, to, peer.route)
                                             : Route::none;
                    if (better == Route::none)
                        continue;
                    auto& [text, pairs] = found[{process.host, peer.route, better}];
                    if (pairs.empty())
                        text = describe_detour({&process, &endpoint}, *to.process, peer.route, better);
                    pairs.insert({&process, to.process});
                }
            }
        }
        for (const auto& [key, detour] : found) {
            const size_t others = detour.second.size() - 1;
            sentences_.push_back(detour.first +
                                 (others == 0 ? "" : "; the same holds for " + format_count(others, "other pair")));
        }
    }

    std::string describe_detour(const Directory::Place& from, const Process& to, Route route, Route better) const {
        const std::string provider(from.endpoint->summary.provider.view());
        return directory_.name_of(*from.process) + " reaches " + directory_.name_of(to) + " by " +
               route_names[static_cast<size_t>(route)] + ", a worse route than " +
               route_names[static_cast<size_t>(better)] + ", although " +
               (better == Route::shm ? "both are on " + to.host : "both have it") +
               (provider == "auto" ? "" : ": its provider is " + provider + ", not auto");
    }

    std::span<const Process> processes_;
    Directory directory_;
    uint64_t patience_ms_;
    std::vector<Wait> waits_;
    Graph waits_for_;
    Graph awaited_by_;
    std::set<const Process*> wildcard_waiters_;
    std::vector<std::string> sentences_;
};

} // namespace

std::vector<std::string> explain(std::span<const Process> processes, uint64_t patience_ms) {
    return Explainer(processes, patience_ms).explain();
}

} // namespace weft::snapshot
