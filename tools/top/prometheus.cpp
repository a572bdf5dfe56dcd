#include "tools/top/prometheus.hpp"

#include "src/snapshot/fields.hpp"
#include "src/snapshot/words.hpp"
#include "tools/top/table.hpp"

#include <cstdio>

namespace weft::tools::top {
namespace {

using namespace snapshot;

// The value is printable, so it is valid UTF-8 on one line.
std::string label(const char* name, std::string_view value) {
    std::string text = std::string(",") + name + "=\"";
    for (const char c : printable(value))
        text += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    return text + '"';
}

std::string seconds(uint64_t milliseconds) {
    return std::to_string(milliseconds / 1000) + '.' + std::to_string(1000 + milliseconds % 1000).substr(1);
}

// The format wants each metric's samples together.
class Metrics {
public:
    // `labels` start with a comma.
    void add(const std::string& name, bool total, const char* help, const std::string& labels,
             const std::string& value) {
        const std::string full = "weft_" + name + (total ? "_total" : "");
        std::string& text = texts_[full];
        if (text.empty())
            text = "# HELP " + full + ' ' + help + "\n# TYPE " + full + (total ? " counter\n" : " gauge\n");
        text += full + '{' + labels.substr(1) + "} " + value + '\n';
    }

    template <class Record, size_t Size>
    void add(const std::string& prefix, const Record& record, const std::array<Field<Record>, Size>& fields,
             const std::string& labels) {
        for (const Field<Record>& field : fields)
            add(prefix + field.name, field.total, field.help, labels, std::to_string(record.*field.member));
    }

    void print() const {
        for (const auto& [name, text] : texts_)
            std::fputs(text.c_str(), stdout);
    }

private:
    std::map<std::string, std::string> texts_;
};

void add_peers(Metrics& metrics, const Observed& endpoint, const std::string& own_labels) {
    std::vector<std::array<size_t, 2>> rails(endpoint.peers.size());
    for (const Rail& rail : endpoint.rails)
        ++rails[rail.peer][rail.failed != 0];
    for (size_t index = 0; index != endpoint.peers.size(); ++index) {
        const Peer& peer = endpoint.peers[index];
        if (peer.route == Route::none)
            continue;
        const std::string labels =
            own_labels + label("peer", peer.name.view()) + label("route", route_names[static_cast<size_t>(peer.route)]);
        metrics.add("peer_", peer.traffic, traffic_fields, labels);
        metrics.add("peer_", peer, peer_fields, labels);
        metrics.add("peer_rails", false, "Connections that carry a tcp link", labels, std::to_string(rails[index][0]));
        metrics.add("peer_failed_rails", false, "Interfaces that no longer reach the peer", labels,
                    std::to_string(rails[index][1]));
    }
}

void add_endpoint(Metrics& metrics, const Observed& endpoint, const std::string& process_labels) {
    const Summary& summary = endpoint.summary;
    const std::string labels =
        process_labels + label("provider", summary.provider.view()) + label("endpoint", format_hex(summary.id));
    uint64_t longest_wait = 0;
    for (const Entry& entry : endpoint.entries)
        longest_wait = std::max(longest_wait, is_awaited(entry) ? endpoint.age_of(entry) : 0);
    metrics.add("last_poll_age_seconds", false, "Time since the program last polled", labels,
                seconds(endpoint.idle_ms));
    metrics.add("snapshot_age_seconds", false, "Age of the endpoint's other metrics", labels, seconds(endpoint.age_ms));
    metrics.add("longest_wait_seconds", false, "Age of the oldest operation that waits", labels, seconds(longest_wait));
    metrics.add("asleep", false, "1 if a message would wake the endpoint", labels, endpoint.asleep ? "1" : "0");
    metrics.add("", summary.counters, counter_fields, labels);
    for (size_t route = 1; route != route_names.size(); ++route)
        metrics.add("", summary.routes[route], traffic_fields, labels + label("route", route_names[route]));
    for (size_t reason = 0; reason != retry_names.size(); ++reason)
        metrics.add("eagain", true, "Calls that got -FI_EAGAIN", labels + label("reason", retry_names[reason]),
                    std::to_string(summary.retries[reason]));
    add_peers(metrics, endpoint, labels);
}

} // namespace

void print_metrics(std::span<const Process> processes) {
    Metrics metrics;
    for (const Process& process : processes) {
        const std::string labels = label("host", process.host) + label("pid", std::to_string(process.pid)) +
                                   (process.rank < 0 ? "" : label("rank", std::to_string(process.rank)));
        metrics.add("process_stopped", false, "1 if a signal or a debugger has stopped the process",
                    labels + label("command", process.command), process.stopped ? "1" : "0");
        for (const Observed& endpoint : process.endpoints)
            add_endpoint(metrics, endpoint, labels);
    }
    metrics.print();
}

} // namespace weft::tools::top
