// The parts of tcp's rails that need no network: the join handshake, the pairing of addresses, and the scheduler.
#include "prov/tcp/join.hpp"
#include "prov/tcp/path.hpp"
#include "prov/tcp/rail_scheduler.hpp"

#include <criterion/criterion.h>

using namespace weft;
using namespace weft::tcp;

TestSuite(rails, .timeout = 60);

namespace {

using Kind = Join::Kind;

constexpr JoinKey dialler_key{{1, 2, 3}, 7, true};
constexpr JoinKey acceptor_key{{1, 2, 3}, 7, false};

struct Connection {
    Connection() {
        std::array<int, 2> sockets{};
        cr_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets.data()) == 0);
        dialler.emplace(Fd(sockets[0], "make a socket"));
        acceptor.emplace(Fd(sockets[1], "make a socket"));
    }

    // Returns the request.
    Join::Note challenge() {
        dialler->send(Kind::request, dialler_key);
        const Join::Note request = *acceptor->receive();
        cr_assert(acceptor->authentic(acceptor_key));
        acceptor->send(Kind::challenge, acceptor_key);
        cr_assert(dialler->receive() && dialler->authentic(dialler_key));
        return request;
    }

    bool accepts(const Join::Note& note) {
        cr_assert(send(dialler->socket().get(), &note, sizeof note, 0) == sizeof note);
        return acceptor->receive() && acceptor->authentic(acceptor_key);
    }

    std::optional<Join> dialler;
    std::optional<Join> acceptor;
};

SockAddr address(const char* text) {
    return SockAddr::from_numeric(text).value();
}

// Each path as "interface>destination".
std::string paths(std::initializer_list<const char*> ours, std::initializer_list<const char*> theirs) {
    std::vector<Interface> interfaces;
    for (const char* text : ours)
        interfaces.push_back({"eth" + std::to_string(interfaces.size()), address(text), 24, Reach::routable, true});
    std::vector<SockAddr> addresses;
    for (const char* text : theirs)
        addresses.push_back(address(text));
    std::string result;
    for (const Path& path : pair_addresses({interfaces[0].address, addresses[0]}, interfaces, interfaces, addresses))
        result += std::string(path.device.data()) + ">" + path.destination.host_str() + " ";
    return result;
}

// Rails that deliver so many bytes in each millisecond. Returns the milliseconds until a transfer has all arrived.
size_t time_transfer(RailScheduler& scheduler, const std::vector<size_t>& rates, size_t total, Time& now,
                     std::vector<SocketStatistics>& statistics) {
    std::vector<size_t> queued(rates.size());
    size_t elapsed = 0;
    for (size_t left = total; left != 0 || std::ranges::max(queued) != 0; ++elapsed, now += milliseconds(1)) {
        if (left != 0 && scheduler.wants_measurements(now))
            for (size_t rail = 0; rail != rates.size(); ++rail)
                scheduler.measure(rail, statistics[rail], queued[rail]);
        while (const auto chunk = left != 0 ? scheduler.choose(queued, left, total, now) : std::nullopt) {
            queued[chunk->rail] += chunk->size;
            left -= chunk->size;
        }
        for (size_t rail = 0; rail != rates.size(); ++rail) {
            const size_t delivered = std::min(queued[rail], rates[rail]);
            queued[rail] -= delivered;
            statistics[rail].bytes_acknowledged += delivered;
            statistics[rail].sending += std::chrono::microseconds(1000 * delivered / rates[rail]);
        }
    }
    return elapsed;
}

} // namespace

Test(rails, a_proof_holds_for_one_connection_only) {
    Connection first;
    const Join::Note request = first.challenge();
    first.dialler->send(Kind::proof, dialler_key, {.received = 5});
    const Join::Note proof = *first.acceptor->receive();
    cr_assert(first.acceptor->authentic(acceptor_key) && proof.terms.received == 5);
    cr_assert(first.dialler->epoch() == first.acceptor->epoch());

    Join::Note altered = proof;
    altered.terms.received = 4;
    cr_assert(!first.accepts(altered));

    Connection replayed;
    cr_assert(replayed.accepts(request));
    replayed.acceptor->send(Kind::challenge, acceptor_key);
    cr_assert(!replayed.accepts(proof));
}

Test(rails, another_secret_and_a_reflection_prove_nothing) {
    for (const JoinKey& key : {JoinKey{{1, 2, 4}, 7, true}, acceptor_key}) {
        Connection connection;
        connection.dialler->send(Kind::request, key);
        cr_assert(connection.acceptor->receive() && !connection.acceptor->authentic(acceptor_key));
    }
}

Test(rails, addresses_are_paired_within_subnets_first) {
    cr_assert(paths({"10.0.0.1", "10.1.0.1", "10.2.0.1"}, {"10.0.0.2", "10.2.0.2", "10.1.0.2"}) ==
              "eth1>10.1.0.2 eth2>10.2.0.2 ");
    cr_assert(paths({"10.0.0.1", "10.1.0.1"}, {"10.0.0.2", "10.9.0.2"}) == "eth1>10.9.0.2 ");
    cr_assert(paths({"10.0.0.1", "10.0.0.11"}, {"10.0.0.2", "10.0.0.12"}) ==
              "eth1>10.0.0.12 eth0>10.0.0.12 eth1>10.0.0.2 ");
}

Test(rails, shared_and_local_addresses_are_never_dialled) {
    cr_assert(paths({"10.0.0.1", "172.17.0.1"}, {"10.0.0.2", "172.17.0.1"}).empty());
    cr_assert(paths({"10.0.0.1", "10.1.0.1"}, {"10.0.0.2", "127.0.0.1", "0.0.0.0", "224.0.0.1", "::1"}).empty());
}

// Retention keeps the queues of fast rails far shorter than a chunk would take at the rate assumed for a new one.
Test(rails, a_fast_rail_is_found_beside_a_measured_one) {
    constexpr size_t rate = 3000000, total = 8 << 20, transfers = 100;
    RailScheduler scheduler;
    Time now = Time() + std::chrono::hours(1);
    std::vector<SocketStatistics> statistics(2);
    for (size_t i = 0; i != transfers; ++i)
        time_transfer(scheduler, {rate}, total, now, statistics);
    for (size_t i = 0; i != transfers; ++i)
        time_transfer(scheduler, {rate, rate}, total, now, statistics);
    cr_assert(statistics[1].bytes_acknowledged > transfers * total * 2 / 5);
}

Test(rails, the_split_follows_the_rates_when_they_change) {
    constexpr size_t total = 128 << 20;
    RailScheduler scheduler;
    Time now = Time() + std::chrono::hours(1);
    std::vector<SocketStatistics> statistics(3);
    for (const std::vector<size_t>& rates : std::initializer_list<std::vector<size_t>>{
             {100000, 100000, 100000}, {100000, 31000, 1000}, {100000, 31000, 1000}, {31000, 100000, 100000}}) {
        time_transfer(scheduler, rates, 4 * total, now, statistics);
        const size_t ideal = total / (rates[0] + rates[1] + rates[2]);
        const size_t taken = time_transfer(scheduler, rates, total, now, statistics);
        cr_assert(taken < ideal + ideal / 20, "%zu ms, where %zu are ideal", taken, ideal);
    }
}
