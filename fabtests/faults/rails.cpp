// Promise 27: auto uses every network that leads to a peer, and goes on when one fails.
#include "fabtests/faults/traffic.hpp"

#include <array>
#include <sstream>

#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <sys/socket.h>

namespace weft::suite {
namespace {

constexpr double longest_pause = 3;

void plug_in(const std::string& name, const std::string& address) {
    meet();
    shell("ip address add " + address + " dev " + name + " && ip link set " + name + " up");
    meet();
    const std::string is_up = "PATH=$PATH:/usr/sbin:/sbin; ip link show " + name + " | grep -q 'state UP'";
    UNTIL(std::system(is_up.c_str()) == 0);
    meet();
}

// Beside the first cable, with 198.18.SUBNET.0/24 unless the address is given.
void add_cable(const std::string& name, int subnet, const std::string& address = "") {
    const pid_t other = share(getpid(), 1);
    if (initiator())
        shell(text("ip link add %s type veth peer name %s netns %d", name.c_str(), name.c_str(), other));
    plug_in(name, address.empty() ? text("198.18.%d.%d/24", subnet, rank() + 1) : address);
}

// Passes frames between the interfaces tap0 and tap1, each at least `seconds` late.
[[noreturn]] void run_delay_line(double seconds) {
    std::array<pollfd, 2> taps{};
    for (const int side : {0, 1}) {
        taps[side] = {socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0), POLLIN, 0};
        // This header carries a frame's offloads along.
        const int on = 1;
        OK(setsockopt(taps[side].fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof on));
        const sockaddr_ll address{.sll_family = AF_PACKET,
                                  .sll_protocol = htons(ETH_P_ALL),
                                  .sll_ifindex = static_cast<int>(if_nametoindex(text("tap%d", side).c_str()))};
        OK(bind(taps[side].fd, reinterpret_cast<const sockaddr*>(&address), sizeof address));
    }
    for (std::vector<char> frame(128 * kib);;) {
        poll(taps.data(), taps.size(), -1);
        std::vector<std::pair<int, std::string>> held;
        for (const int side : {0, 1})
            for (ssize_t size = 0; (size = recv(taps[side].fd, frame.data(), frame.size(), 0)) > 0;)
                held.emplace_back(taps[1 - side].fd, std::string(frame.data(), size));
        sleep_for(seconds);
        for (const auto& [to, bytes] : held)
            send(to, bytes.data(), bytes.size(), 0);
    }
}

void enter_two_networks() {
    if (job().provider != "auto")
        not_advertised("rails");
    enter_two_hosts();
    add_cable("second", 1);
}

bool on_both(bool mine) {
    const std::vector<std::string> all = gather(mine ? "yes" : "");
    return !all[0].empty() && !all[1].empty();
}

// Runs traffic until bulk data has gone over each of the interfaces, both ways.
void await_use(Traffic& traffic, std::initializer_list<const char*> interfaces) {
    for (const char* interface : interfaces) {
        const size_t before = bytes_sent_by(interface);
        UNTIL(traffic.round(), on_both(bytes_sent_by(interface) - before > mib));
    }
}

void check_unused(Traffic& traffic, const char* interface) {
    for (int round = 0; round != 5; ++round)
        traffic.round();
    CHECK(bytes_sent_by(interface) < 16 * kib);
}

size_t count_in_log(const std::string& words) {
    const std::string log = log_so_far();
    size_t count = 0;
    for (size_t at = log.find(words); at != std::string::npos; at = log.find(words, at + 1))
        ++count;
    return count;
}

// Of this host: ActiveOpens follows four constants.
size_t dials_so_far() {
    const std::string table = read_file("/proc/self/net/snmp");
    std::istringstream counts(table.substr(table.rfind("Tcp:") + 4));
    long count = 0;
    for (int i = 0; i != 5; ++i)
        counts >> count;
    return static_cast<size_t>(count);
}

void silence(const char* interface, bool on) {
    shell(on ? text("nft 'add table inet s; add chain inet s i { type filter hook input priority 0; };"
                    "add chain inet s o { type filter hook output priority 0; };"
                    "add rule inet s i iifname %s drop; add rule inet s o oifname %s drop'",
                    interface, interface)
             : "nft delete table inet s");
}

void take_down(const char* interface, bool on) {
    shell(text("ip link set %s %s", interface, on ? "down" : "up"));
}

void check_failover(void (*cut)(const char* interface, bool on)) {
    enter_two_networks();
    const Node n(Traffic::setup());
    Traffic traffic(n);
    await_use(traffic, {"cable", "second"});
    for (const char* interface : {"cable", "second"}) {
        const double pause = traffic.round([&] {
            if (initiator())
                cut(interface, true);
        });
        // The end that notices says so, once for each change.
        const std::string notice = text("%s no longer reaches", interface);
        double longest = pause;
        UNTIL(longest = std::max(longest, traffic.round()), !on_both(count_in_log(notice) == 0));
        std::printf("cutting %s paused traffic for %.2f s\n", interface, longest);
        CHECK(longest < longest_pause);
        if (initiator())
            cut(interface, false);
        await_use(traffic, {"cable", "second"});
        const size_t lost = count_in_log(notice);
        CHECK(lost <= 1);
        CHECK_EQ(count_in_log(text("%s reaches", interface)), lost);
    }
}

} // namespace

CASE(promise27_each_rail_goes_silent_and_returns, .types = rdm, .time_limits = 3) {
    check_failover(silence);
}

CASE(promise27_each_interface_goes_down_and_returns, .types = rdm, .time_limits = 3) {
    check_failover(take_down);
}

CASE(promise27_small_messages_fail_over_too, .types = rdm) {
    enter_two_networks();
    const Node n({.caps = FI_TAGGED});
    for (int i = 0; i != 100; ++i)
        n.round_trip();
    // With no bulk data, nothing has been dialled.
    CHECK(std::system("PATH=$PATH:/usr/sbin:/sbin; ss -Ht state established | grep -q 198.18.1") != 0);
    meet();
    if (initiator())
        silence("cable", true);
    meet();
    const double start = now();
    n.round_trip();
    CHECK(now() - start < longest_pause);
}

CASE(promise27_an_idle_rail_that_fails_is_noticed, .types = rdm, .time_limits = 2) {
    enter_two_networks();
    const Node n(Traffic::setup());
    Traffic traffic(n);
    await_use(traffic, {"second"});
    sleep_for(0.1); // until the kernel has no acknowledgement left to wait for
    meet();
    if (initiator())
        silence("second", true);
    UNTIL(!on_both(count_in_log("second no longer reaches") == 0));
    CHECK(traffic.round() < longest_pause);
}

CASE(promise27_small_messages_move_to_the_quickest_rail, .types = rdm, .time_limits = 2) {
    set_variable("FI_TCP_IFACE", "slow,cable");
    enter_two_networks();
    const pid_t other = share(getpid(), 1);
    if (initiator())
        shell(text("ip link add tap0 up arp off type veth peer name slow && "
                   "ip link add tap1 up arp off type veth peer name slow netns %d",
                   other));
    plug_in("slow", text("198.18.2.%d/24", rank() + 1));
    const Child delay([] {
        if (initiator())
            run_delay_line(0.003);
    });
    const Node n({.caps = FI_TAGGED});
    const auto small_messages_take = [&](const char* interface) {
        constexpr size_t count = 10, size = 4 * kib;
        const size_t before = bytes_sent_by(interface);
        for (size_t i = 0; i != count; ++i)
            n.round_trip(size);
        return on_both(bytes_sent_by(interface) - before > count * size);
    };
    CHECK(small_messages_take("slow"));
    n.round_trip(300 * kib);
    UNTIL(small_messages_take("cable"));
    CHECK(log_so_far().empty());
}

CASE(promise27_rails_outlive_resets, .types = rdm, .time_limits = 3) {
    enter_two_networks();
    add_cable("third", 2);
    const Node n(Traffic::setup());
    Traffic traffic(n);
    for (int round = 0; round != 10; ++round) {
        await_use(traffic, {"third"});
        traffic.round([&] {
            if (round % 3 != rank())
                round == 0 ? must_reset_connections() : void(reset_connections());
        });
    }
    CHECK(log_so_far().empty());
}

CASE(promise27_a_busy_peer_is_no_failed_rail, .types = rdm, .time_limits = 2) {
    enter_two_networks();
    const Node n(Traffic::setup());
    Traffic traffic(n);
    await_use(traffic, {"cable", "second"});
    const Window window(n, 40 * mib);
    const Buffer buffer(n, window.size, 1);
    const size_t dials = dials_so_far();
    Op op;
    meet_idle();
    if (initiator()) {
        n.write(&op, buffer, window.peer, {.flags = FI_DELIVERY_COMPLETE});
        for (const double end = now() + longest_pause + 1; now() < end; sleep_for(0.002))
            progress();
    }
    meet_idle();
    if (initiator())
        success(&op);
    meet();
    if (!initiator())
        window.verify(1);
    CHECK_EQ(dials_so_far(), dials);
    CHECK(log_so_far().empty());
}

CASE(promise27_addresses_that_lead_elsewhere_cost_nothing, .types = rdm, .time_limits = 2) {
    enter_two_networks();
    add_cable("bridge", 0, "198.18.9.1/24");
    add_cable("filtered", 2);
    add_cable("misrouted", 3);
    // Whoever dials over this one finds a third endpoint, which has never heard of the link.
    const Node other({.stage = Stage::enabled});
    sockaddr_in address{};
    std::memcpy(&address, other.name().data(), sizeof address);
    shell(text("nft 'add table ip d; add chain ip d f { type filter hook input priority 0; };"
               "add rule ip d f iifname filtered drop; add chain ip d n { type nat hook prerouting priority 0; };"
               "add rule ip d n iifname misrouted meta l4proto tcp dnat to 192.0.2.%d:%d'",
               rank() + 1, ntohs(address.sin_port)));
    const Node n(Traffic::setup());
    Traffic traffic(n);
    await_use(traffic, {"cable", "second"});
    for (const char* interface : {"bridge", "filtered", "misrouted"})
        check_unused(traffic, interface);
    CHECK(log_so_far().empty());
}

CASE(promise27_the_number_of_rails_can_be_capped, .types = rdm, .time_limits = 2) {
    if (rank() == 1)
        set_variable("FI_TCP_MAX_RAILS", "2");
    enter_two_networks();
    add_cable("third", 2);
    const Node n(Traffic::setup());
    Traffic traffic(n);
    UNTIL(traffic.round(), on_both(bytes_sent_by("second") + bytes_sent_by("third") > 8 * mib));
    CHECK(std::min(bytes_sent_by("second"), bytes_sent_by("third")) < 16 * kib);
}

CASE(promise27_rails_keep_to_the_named_interfaces, .types = rdm, .time_limits = 2) {
    if (rank() == 1)
        set_variable("FI_TCP_IFACE", "cable,third");
    enter_two_networks();
    add_cable("third", 2);
    const Node n(Traffic::setup());
    Traffic traffic(n);
    await_use(traffic, {"third"});
    check_unused(traffic, "second");
}

// Two interfaces on one subnet are told apart by a rule on the source address.
CASE(promise27_connections_leave_from_the_endpoints_address, .types = rdm) {
    set_variable("FI_TCP_IFACE", "second");
    enter_two_hosts();
    add_cable("second", 0, text("192.0.2.%d/24", rank() + 11));
    require_network();
    shell(text("ip route add 192.0.2.0/24 dev second table 7 && ip rule add from 192.0.2.%d table 7", rank() + 11));
    const Node n({.caps = FI_TAGGED});
    n.round_trip(4 * mib);
    CHECK(bytes_sent_by("second") > 4 * mib);
    CHECK(bytes_sent_by("cable") < 16 * kib);
}

} // namespace weft::suite
