#include "tools/top/views.hpp"

#include "src/snapshot/words.hpp"

#include <numeric>

namespace weft::tools::top {
namespace {

using namespace snapshot;

// An endpoint that has not been polled for so long is shown as stale.
constexpr uint64_t stale_ms = 1000;

uint64_t rounded(double rate) {
    return static_cast<uint64_t>(std::min(rate + 0.5, 1e18));
}

Cell words(std::string_view text) {
    return {text.empty() ? "-" : printable(text)};
}

Cell count(uint64_t value) {
    return {format_count(value), static_cast<double>(value)};
}

Cell bytes(uint64_t value) {
    return {format_bytes(value), static_cast<double>(value)};
}

Cell duration(uint64_t milliseconds) {
    return {format_duration(milliseconds), static_cast<double>(milliseconds)};
}

template <class Enum, size_t Size>
std::string name_of(Enum value, const std::array<const char*, Size>& names) {
    return names[static_cast<size_t>(value)];
}

const char* state_of(const Process& process) {
    return process.stopped                ? "stopped"
           : process.is_asleep()          ? "asleep"
           : process.idle_ms() < stale_ms ? "polling"
                                          : "not polling";
}

std::string describe_polling(const Process& process, const Observed& endpoint) {
    const std::string ago = format_duration(endpoint.idle_ms) + " ago";
    const std::string polled = endpoint.has_polled ? "last polled " + ago : "never polled since it was enabled " + ago;
    if (endpoint.asleep && !process.stopped)
        return polled + ", and asleep since";
    return endpoint.idle_ms < stale_ms && !process.stopped
               ? polled
               : polled + "; stale: the figures are " + format_duration(endpoint.age_ms) + " old";
}

std::string describe_rail(const Rail& rail) {
    const std::string_view interface = rail.interface.view();
    return (interface.empty() ? "" : printable(interface) + ' ') + format_address(rail.local) + " to " +
           format_address(rail.remote) + (rail.failed != 0 ? ": failed" : "");
}

Lines describe_traffic(const Traffic& traffic, const Rates& rates) {
    const auto rate = [](double operations, double size) {
        return "; now " + format_count(rounded(operations)) + "/s, " + format_bytes(rounded(size)) + "/s";
    };
    const std::string rma =
        traffic.rma_operations == 0 ? "" : " and " + format_count(traffic.rma_operations, "RMA operation");
    return {"sent " + format_count(traffic.sent_messages, "message") + rma + ", " +
                format_bytes(traffic.started_bytes()) + rate(rates.sent_operations, rates.sent_bytes),
            "received " + format_count(traffic.received_messages, "message") + ", " +
                format_bytes(traffic.received_bytes) + rate(rates.received_messages, rates.received_bytes)};
}

void append(Lines& lines, const Lines& more, size_t indent = 0) {
    for (const std::string& line : more)
        lines.push_back(std::string(indent, ' ') + line);
}

// What a process's endpoints add up to.
struct Sum {
    explicit Sum(const Process& process) {
        for (const Observed& endpoint : process.endpoints) {
            const Counters& counters = endpoint.summary.counters;
            traffic += endpoint.summary.traffic();
            rates.sent_operations += endpoint.rates.sent_operations;
            rates.sent_bytes += endpoint.rates.sent_bytes;
            rates.received_messages += endpoint.rates.received_messages;
            rates.received_bytes += endpoint.rates.received_bytes;
            peers += endpoint.peers.size();
            posted += counters.posted_receives;
            unexpected += counters.unexpected_messages;
            queued += counters.queued_operations;
            retries += std::reduce(endpoint.summary.retries.begin(), endpoint.summary.retries.end());
            budget = std::max({budget, percent(counters.budget_bytes_used, counters.budget_bytes),
                               percent(counters.budget_messages_used, counters.budget_messages)});
            for (const Peer& peer : endpoint.peers)
                routes[static_cast<size_t>(peer.route)] = true;
            for (const Entry& entry : endpoint.entries)
                longest_wait = std::max(longest_wait, is_awaited(entry) ? endpoint.age_of(entry) : 0);
        }
    }

    static uint64_t percent(uint64_t used, uint64_t limit) {
        return rounded(100 * static_cast<double>(used) / static_cast<double>(std::max<uint64_t>(limit, 1)));
    }

    std::string route_list() const {
        std::string text;
        for (const Route route : {Route::shm, Route::verbs, Route::tcp})
            if (routes[static_cast<size_t>(route)])
                text += (text.empty() ? "" : ",") + name_of(route, route_names);
        return text;
    }

    Traffic traffic;
    Rates rates;
    uint64_t peers = 0, posted = 0, unexpected = 0, queued = 0, retries = 0, budget = 0, longest_wait = 0;
    std::array<bool, route_names.size()> routes{};
};

} // namespace

RowKey Views::key_of(const Process& process) {
    return std::to_string(process.pid) + ' ' + process.host;
}

RowKey Views::key_of(const Observed& endpoint, const Peer& peer) {
    return format_hex(endpoint.summary.id) + ' ' + std::string(peer.name.view());
}

std::string Views::short_name(const Process& process, const Peer& peer) const {
    const Process* other = directory_.find(process, peer).process;
    return other ? directory_.name_of(*other) : std::string(peer.name.view());
}

Table Views::process_table() const {
    Table table{{{"RANK", false},     {"HOST", false, 5},     {"PID", false},        {"COMMAND", false, 9},
                 {"STATE", false},    {"POLLED", true, 6},    {"ROUTES", false, 3},  {"PEERS", true, 8},
                 {"TX/s", true, 2},   {"RX/s", true, 4},      {"TX-OPS/s", true, 7}, {"RX-OPS/s", true, 12},
                 {"SENT", true, 13},  {"RECEIVED", true, 14}, {"POSTED", true, 1},   {"UNEXP", true},
                 {"QUEUED", true, 5}, {"BUDGET", true, 10},   {"EAGAIN", true, 11},  {"WAITED", true}}};
    for (const Process& process : processes_) {
        const Sum sum(process);
        table.rows.push_back({key_of(process),
                              {words(process.rank < 0 ? "" : std::to_string(process.rank)),
                               words(process.host),
                               words(std::to_string(process.pid)),
                               words(process.command),
                               words(state_of(process)),
                               duration(process.idle_ms()),
                               words(sum.route_list()),
                               count(sum.peers),
                               bytes(rounded(sum.rates.sent_bytes)),
                               bytes(rounded(sum.rates.received_bytes)),
                               count(rounded(sum.rates.sent_operations)),
                               count(rounded(sum.rates.received_messages)),
                               bytes(sum.traffic.started_bytes()),
                               bytes(sum.traffic.received_bytes),
                               count(sum.posted),
                               count(sum.unexpected),
                               count(sum.queued),
                               {std::to_string(sum.budget) + '%', static_cast<double>(sum.budget)},
                               count(sum.retries),
                               sum.longest_wait == 0 ? words("") : duration(sum.longest_wait)}});
    }
    return table;
}

Table Views::peer_table(const Process& process, std::span<const Observed> endpoints) const {
    Table table{{{"PEER", false},
                 {"ROUTE", false},
                 {"RAILS", true, 3},
                 {"STATE", false, 6},
                 {"TX/s", true, 1},
                 {"RX/s", true, 2},
                 {"TX-OPS", true, 8},
                 {"SENT", true, 4},
                 {"RX-OPS", true, 9},
                 {"RECEIVED", true, 5},
                 {"CREDIT", true, 3},
                 {"CREDIT-BYTES", true, 10},
                 {"QUEUED", true},
                 {"IN-FLIGHT", true, 7},
                 {"UNEXP", true}}};
    for (const Observed& endpoint : endpoints) {
        std::vector<std::array<uint64_t, 2>> rails(endpoint.peers.size());
        for (const Rail& rail : endpoint.rails)
            ++rails[rail.peer][rail.failed != 0];
        for (size_t index = 0; index != endpoint.peers.size(); ++index) {
            const Peer& peer = endpoint.peers[index];
            const Rates rates = endpoint.rates_of(index);
            const auto [working, failed] = rails[index];
            Cell rail_count = working + failed == 0 ? words("") : count(working);
            rail_count.text += failed == 0 ? "" : " of " + format_count(working + failed);
            table.rows.push_back(
                {key_of(endpoint, peer),
                 {words(short_name(process, peer)), words(name_of(peer.route, route_names)), rail_count,
                  words(name_of(peer.state, Peer::state_names)), bytes(rounded(rates.sent_bytes)),
                  bytes(rounded(rates.received_bytes)), count(peer.traffic.started()),
                  bytes(peer.traffic.started_bytes()), count(peer.traffic.received_messages),
                  bytes(peer.traffic.received_bytes), count(peer.credit_messages), bytes(peer.credit_bytes),
                  count(peer.queued_operations), count(peer.operations_in_flight), count(peer.unexpected_messages)}});
        }
    }
    table.sort(0, false);
    return table;
}

Table Views::entry_table(const Process& process, std::span<const Observed> endpoints,
                         std::optional<size_t> peer) const {
    constexpr std::array<const char*, Entry::kind_names.size()> kinds{
        "unexpected", "posted (multi)", "posted",     "probe",       "needs payload",
        "needs link", "needs credit",   "needs room", "needs match", "needs answer"};
    Table table{{{"WAITING", false},
                 {"COUNT", true},
                 {"TAG", false},
                 {"MASK", false, 1},
                 {"PEER", false},
                 {"SIZE", true, 2},
                 {"AGE", true}}};
    for (const Observed& endpoint : endpoints) {
        for (const Entry& entry : endpoint.entries) {
            const bool wild = entry.peer == Entry::any_peer;
            const bool tagged = entry.operation == Entry::Operation::tagged;
            if (peer && !wild && entry.peer != *peer)
                continue;
            table.rows.push_back(
                {{},
                 {words(name_of(entry.kind, kinds)), count(entry.count),
                  words(tagged                                     ? format_hex(entry.tag)
                        : entry.operation == Entry::Operation::rma ? "RMA"
                                                                   : ""),
                  words(tagged && (entry.is_posted() || entry.kind == Entry::Kind::probe) ? format_hex(entry.mask)
                                                                                          : ""),
                  words(wild ? "any" : short_name(process, endpoint.peers[entry.peer])), bytes(entry.size),
                  duration(endpoint.age_of(entry))}});
        }
    }
    table.sort(table.columns.size() - 1, false);
    return table;
}

std::string Views::describe(const Process& process) {
    return printable((process.rank < 0 ? "" : "rank " + std::to_string(process.rank) + ", ") + "pid " +
                     std::to_string(process.pid) + " on " + process.host + " (" + process.command +
                     "): " + state_of(process));
}

Lines Views::describe(const Process& process, const Observed& endpoint) {
    const Summary& summary = endpoint.summary;
    const Counters& counters = summary.counters;
    std::string retries;
    for (size_t reason = 0; reason != retry_names.size(); ++reason)
        if (summary.retries[reason] != 0)
            retries +=
                (retries.empty() ? "" : ", ") + (retry_names[reason] + (' ' + format_count(summary.retries[reason])));
    Lines lines{printable(summary.provider.view()) + " endpoint " + printable(summary.name.view())};
    append(lines, {describe_polling(process, endpoint)}, 2);
    append(lines, describe_traffic(summary.traffic(), endpoint.rates), 2);
    append(lines,
           {format_count(counters.posted_receives) + " posted, " + format_count(counters.unexpected_messages) +
                " unexpected, " + format_count(counters.queued_operations) + " queued, " +
                format_count(counters.operations_in_flight) + " in flight",
            "budget in use: " + format_bytes(counters.budget_bytes_used) + " of " +
                format_bytes(counters.budget_bytes) + ", " + format_count(counters.budget_messages_used) + " of " +
                format_count(counters.budget_messages, "message"),
            "-FI_EAGAIN: " + (retries.empty() ? "none" : retries)},
           2);
    if ((counters.gpu_to_host_bytes | counters.host_to_gpu_bytes | counters.gpu_ipc_bytes) != 0)
        append(lines,
               {"GPU memory: " + format_bytes(counters.gpu_to_host_bytes) + " staged out, " +
                format_bytes(counters.host_to_gpu_bytes) + " staged in, " + format_bytes(counters.gpu_ipc_bytes) +
                " in by IPC"},
               2);
    return lines;
}

Lines Views::describe(const Process& process, const Observed& endpoint, size_t index) const {
    const Peer& peer = endpoint.peers[index];
    Lines lines{printable(directory_.name_of(process, peer) + ", as a peer of " + directory_.name_of(process)),
                "  name " + words(peer.name.view()).text +
                    (peer.address == UINT64_MAX ? "" : ", fi_addr " + std::to_string(peer.address)),
                "  " + name_of(peer.state, Peer::state_names) +
                    (peer.route == Route::none ? "" : ", by " + name_of(peer.route, route_names))};
    for (const Rail& rail : endpoint.rails)
        if (rail.peer == index)
            lines.push_back("  rail " + describe_rail(rail));
    append(lines, describe_traffic(peer.traffic, endpoint.rates_of(index)), 2);
    append(lines,
           {"credit for " + format_count(peer.credit_messages, "message") + " and " + format_bytes(peer.credit_bytes) +
                (peer.needs_credit != 0 ? "; the peer has none, and waits" : ""),
            format_count(peer.queued_operations) + " queued, " + format_count(peer.operations_in_flight) +
                " in flight, " + format_count(peer.unexpected_messages) + " unexpected",
            describe_polling(process, endpoint)},
           2);
    return lines;
}

Lines Views::report() const {
    Lines lines;
    for (const Process& process : processes_) {
        if (!lines.empty())
            lines.emplace_back();
        lines.push_back(describe(process));
        for (const Observed& endpoint : process.endpoints) {
            append(lines, describe(process, endpoint), 2);
            for (const Table& table : {peer_table(process, {&endpoint, 1}), entry_table(process, {&endpoint, 1})})
                if (!table.rows.empty())
                    append(lines, table.lines(), 4);
            for (const Rail& rail : endpoint.rails)
                lines.push_back("    rail to " + words(short_name(process, endpoint.peers[rail.peer])).text + ": " +
                                describe_rail(rail));
        }
    }
    return lines;
}

} // namespace weft::tools::top
