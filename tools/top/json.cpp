#include "tools/top/json.hpp"

#include "src/snapshot/fields.hpp"
#include "src/snapshot/words.hpp"
#include "tools/common/json.hpp"

#include <arpa/inet.h>
#include <charconv>
#include <fstream>
#include <iostream>

namespace weft::tools::top {
namespace {

using namespace snapshot;

// Raised only when a member changes its meaning or goes.
constexpr int format_version = 1;

constexpr std::array<std::pair<const char*, double Rates::*>, 4> rate_fields{{
    {"sent_operations", &Rates::sent_operations},
    {"sent_bytes", &Rates::sent_bytes},
    {"received_messages", &Rates::received_messages},
    {"received_bytes", &Rates::received_bytes},
}};

template <class Record, size_t Size>
void put_fields(Json& json, const Record& record, const std::array<Field<Record>, Size>& fields) {
    for (const Field<Record>& field : fields)
        json[field.name] = record.*field.member;
}

template <class Enum, size_t Size>
const char* name_of(Enum value, const std::array<const char*, Size>& names) {
    return names.at(static_cast<size_t>(value));
}

Json to_json(const Traffic& traffic) {
    Json json;
    put_fields(json, traffic, traffic_fields);
    return json;
}

Json to_json(const Rates& rates) {
    Json json;
    for (const auto& [name, member] : rate_fields)
        json[name] = rates.*member;
    return json;
}

Json to_json(const Entry& entry, const Observed& endpoint) {
    const bool wild = entry.peer == Entry::any_peer;
    return {{"kind", name_of(entry.kind, Entry::kind_names)},
            {"operation", name_of(entry.operation, Entry::operation_names)},
            {"tag", format_hex(entry.tag)},
            {"mask", format_hex(entry.mask)},
            {"peer", wild ? Json() : Json(entry.peer)},
            {"peer_name", wild ? Json() : Json(endpoint.peers[entry.peer].name.view())},
            {"size", entry.size},
            {"count", entry.count},
            {"age_ms", endpoint.age_of(entry)}};
}

Json to_json(const Peer& peer, const Process* process, const Rates& rates) {
    Json json{{"name", peer.name.view()},
              {"id", format_hex(peer.id)},
              {"fi_addr", peer.address == UINT64_MAX ? Json() : Json(peer.address)},
              {"host", process ? Json(process->host) : Json()},
              {"pid", process ? Json(process->pid) : Json()},
              {"rank", process && process->rank >= 0 ? Json(process->rank) : Json()},
              {"state", name_of(peer.state, Peer::state_names)},
              {"route", name_of(peer.route, route_names)},
              {"rails", Json::array()},
              {"totals", to_json(peer.traffic)},
              {"rates", to_json(rates)},
              {"needs_credit", peer.needs_credit != 0},
              {"silent_ms", peer.silent_ms}};
    put_fields(json, peer, peer_fields);
    return json;
}

Json to_json(const Observed& endpoint, const Process& process, const Directory& directory) {
    const Summary& summary = endpoint.summary;
    Json json{{"id", format_hex(summary.id)},      {"provider", summary.provider.view()}, {"name", summary.name.view()},
              {"has_polled", endpoint.has_polled}, {"last_poll_ms", endpoint.idle_ms},    {"asleep", endpoint.asleep},
              {"snapshot_age_ms", endpoint.age_ms}};
    put_fields(json, summary.counters, counter_fields);
    for (size_t reason = 0; reason != retry_names.size(); ++reason)
        json["eagain"][retry_names[reason]] = summary.retries[reason];
    json["totals"] = to_json(summary.traffic());
    json["rates"] = to_json(endpoint.rates);
    for (size_t route = 1; route != route_names.size(); ++route)
        json["routes"][route_names[route]] = to_json(summary.routes[route]);

    Json peers = Json::array();
    for (size_t index = 0; index != endpoint.peers.size(); ++index)
        peers.push_back(to_json(endpoint.peers[index], directory.find(process, endpoint.peers[index]).process,
                                endpoint.rates_of(index)));
    for (const Rail& rail : endpoint.rails)
        peers[rail.peer]["rails"].push_back({{"interface", rail.interface.view()},
                                             {"local", format_address(rail.local)},
                                             {"remote", format_address(rail.remote)},
                                             {"failed", rail.failed != 0}});
    json["peers"] = std::move(peers);
    for (const char* list : {"posted", "unexpected", "waiting"})
        json[list] = Json::array();
    for (const Entry& entry : endpoint.entries)
        json[entry.is_posted() ? "posted"
             : entry.is_wait() ? "waiting"
                               : "unexpected"]
            .push_back(to_json(entry, endpoint));
    return json;
}

[[noreturn]] void reject(const char* member, const char* expected) {
    throw std::runtime_error('"' + std::string(member) + "\" must be " + expected);
}

const Json& member_of(const Json& json, const char* member) {
    if (!json.contains(member))
        reject(member, "present");
    return json[member];
}

uint64_t number_at(const Json& json, const char* member, uint64_t most = UINT64_MAX) {
    const Json& value = member_of(json, member);
    if (!value.is_number_unsigned() || value.get<uint64_t>() > most)
        reject(member, "a whole number within its range");
    return value;
}

uint64_t number_or(const Json& json, const char* member, uint64_t if_null, uint64_t most = UINT64_MAX) {
    return member_of(json, member).is_null() ? if_null : number_at(json, member, most);
}

std::string text_at(const Json& json, const char* member) {
    if (!member_of(json, member).is_string())
        reject(member, "a string");
    return json[member];
}

bool flag_at(const Json& json, const char* member) {
    if (!member_of(json, member).is_boolean())
        reject(member, "true or false");
    return json[member];
}

const Json& list_at(const Json& json, const char* member) {
    if (!member_of(json, member).is_array())
        reject(member, "a list");
    return json[member];
}

uint64_t hex_at(const Json& json, const char* member) {
    const std::string text = text_at(json, member);
    const char* end = text.data() + text.size();
    uint64_t value = 0;
    if (!text.starts_with("0x") || std::from_chars(text.data() + 2, end, value, 16).ptr != end)
        reject(member, "a hexadecimal number");
    return value;
}

template <class Enum, size_t Size>
Enum enum_at(const Json& json, const char* member, const std::array<const char*, Size>& names) {
    const auto named = std::ranges::find(names, text_at(json, member));
    if (named == names.end())
        reject(member, "one of the words in fi_top(1)");
    return static_cast<Enum>(named - names.begin());
}

Rail::Address address_at(const Json& json, const char* member) {
    const std::string text = text_at(json, member);
    Rail::Address address{};
    if (inet_pton(AF_INET6, (text.find(':') == text.npos ? "::ffff:" + text : text).c_str(), address.data()) != 1)
        reject(member, "an IP address");
    return address;
}

template <class Record, size_t Size>
void get_fields(const Json& json, Record& record, const std::array<Field<Record>, Size>& fields) {
    for (const Field<Record>& field : fields)
        record.*field.member = number_at(json, field.name);
}

Rates rates_from(const Json& json) {
    Rates rates;
    for (const auto& [name, member] : rate_fields) {
        if (const Json& rate = member_of(json, name); !rate.is_number() || rate < 0)
            reject(name, "a rate");
        rates.*member = json[name];
    }
    return rates;
}

void add_peer(Observed& endpoint, const Json& json) {
    Peer peer{.id = hex_at(json, "id"),
              .address = number_or(json, "fi_addr", UINT64_MAX),
              .silent_ms = static_cast<uint32_t>(number_at(json, "silent_ms", UINT32_MAX)),
              .route = enum_at<Route>(json, "route", route_names),
              .state = enum_at<Peer::State>(json, "state", Peer::state_names),
              .needs_credit = flag_at(json, "needs_credit")};
    peer.name.assign(text_at(json, "name"));
    get_fields(member_of(json, "totals"), peer.traffic, traffic_fields);
    get_fields(json, peer, peer_fields);
    for (const Json& rail : list_at(json, "rails")) {
        endpoint.rails.push_back({.local = address_at(rail, "local"),
                                  .remote = address_at(rail, "remote"),
                                  .peer = static_cast<uint32_t>(endpoint.peers.size()),
                                  .failed = flag_at(rail, "failed")});
        endpoint.rails.back().interface.assign(text_at(rail, "interface"));
    }
    endpoint.peers.push_back(peer);
    endpoint.peer_rates.push_back(rates_from(member_of(json, "rates")));
}

Entry entry_from(const Json& json, uint64_t snapshot_age_ms) {
    const uint64_t age = std::max(number_at(json, "age_ms"), snapshot_age_ms) - snapshot_age_ms;
    return {.tag = hex_at(json, "tag"),
            .mask = hex_at(json, "mask"),
            .size = number_at(json, "size"),
            .count = static_cast<uint32_t>(number_at(json, "count", UINT32_MAX)),
            .age_ms = static_cast<uint32_t>(std::min<uint64_t>(age, UINT32_MAX)),
            .peer = static_cast<uint32_t>(number_or(json, "peer", Entry::any_peer, UINT32_MAX)),
            .kind = enum_at<Entry::Kind>(json, "kind", Entry::kind_names),
            .operation = enum_at<Entry::Operation>(json, "operation", Entry::operation_names)};
}

Observed endpoint_from(const Json& json) {
    Observed endpoint;
    Summary& summary = endpoint.summary;
    summary.id = hex_at(json, "id");
    summary.provider.assign(text_at(json, "provider"));
    summary.name.assign(text_at(json, "name"));
    endpoint.has_polled = flag_at(json, "has_polled");
    endpoint.idle_ms = number_at(json, "last_poll_ms");
    endpoint.asleep = flag_at(json, "asleep");
    endpoint.age_ms = number_at(json, "snapshot_age_ms");
    endpoint.rates = rates_from(member_of(json, "rates"));
    get_fields(json, summary.counters, counter_fields);
    for (size_t reason = 0; reason != retry_names.size(); ++reason)
        summary.retries[reason] = number_at(member_of(json, "eagain"), retry_names[reason]);
    for (size_t route = 1; route != route_names.size(); ++route)
        get_fields(member_of(member_of(json, "routes"), route_names[route]), summary.routes[route], traffic_fields);
    for (const Json& peer : list_at(json, "peers"))
        add_peer(endpoint, peer);
    for (const char* list : {"posted", "unexpected", "waiting"})
        for (const Json& entry : list_at(json, list))
            endpoint.entries.push_back(entry_from(entry, endpoint.age_ms));
    if (!endpoint.valid())
        reject("peer", "an index into \"peers\"");
    return endpoint;
}

void add_processes(std::vector<Process>& processes, std::istream& input) {
    do {
        Json document;
        input >> document;
        if (number_at(document, "version") != format_version)
            reject("version", "1");
        for (const Json& json : list_at(document, "processes")) {
            Process& process = processes.emplace_back();
            process.host = text_at(json, "host");
            process.pid = static_cast<int64_t>(number_at(json, "pid", INT64_MAX));
            process.rank = static_cast<int64_t>(number_or(json, "rank", UINT64_MAX, INT64_MAX));
            process.command = text_at(json, "command");
            process.stopped = flag_at(json, "stopped");
            for (const Json& endpoint : list_at(json, "endpoints"))
                process.endpoints.push_back(endpoint_from(endpoint));
        }
    } while (!(input >> std::ws).eof());
}

} // namespace

void print_as_json(std::span<const Process> processes, const std::vector<std::string>& why) {
    const Directory directory(processes);
    Json list = Json::array();
    for (const Process& process : processes) {
        Json endpoints = Json::array();
        for (const Observed& endpoint : process.endpoints)
            endpoints.push_back(to_json(endpoint, process, directory));
        list.push_back({{"host", process.host},
                        {"pid", process.pid},
                        {"rank", process.rank < 0 ? Json() : Json(process.rank)},
                        {"command", process.command},
                        {"stopped", process.stopped},
                        {"endpoints", std::move(endpoints)}});
    }
    print_json({{"version", format_version}, {"processes", std::move(list)}, {"why", why}});
}

std::vector<Process> load_json(const std::string& path) {
    std::ifstream file;
    if (path != "-" && (file.open(path), !file))
        throw std::system_error(errno, std::generic_category(), "can't read " + path);
    std::vector<Process> processes;
    try {
        add_processes(processes, path == "-" ? std::cin : file);
    } catch (const std::exception& error) {
        throw std::runtime_error(path + " is not the output of fi_top --json: " + error.what());
    }
    return processes;
}

} // namespace weft::tools::top
