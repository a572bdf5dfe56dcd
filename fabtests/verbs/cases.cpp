// What only an RDMA device shows: the registration cache, locked memory, a failing device, and the cost of a message.
#include "fabtests/faults/support.hpp"
#include "fabtests/verbs/tap.hpp"

#include <cstdio>
#include <deque>

#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace weft::suite {
namespace {

constexpr size_t large = 256 * kib;

Span map(size_t size, void* place = nullptr, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1) {
    void* memory = mmap(place, size, PROT_READ | PROT_WRITE, flags | (place ? MAP_FIXED : 0), file, 0);
    CHECK(memory != MAP_FAILED);
    return {static_cast<uint8_t*>(memory), size};
}

// From rank 0 to rank 1, into a receive that is waiting.
void transfer(const Node& n, Span span, uint64_t seed) {
    Op op;
    if (initiator())
        span.fill(seed);
    else
        n.recv(&op, span);
    meet();
    if (initiator())
        n.send(&op, span), success(&op);
    else
        received(&op, span, seed);
}

// Both sides put new pages behind an address that they have used. A stale registration would move the old pages.
void check_renewal(Callback<Span&> make, Callback<Span> renew, bool cached = true) {
    const Node n;
    n.round_trip();
    Span span;
    make(span);
    transfer(n, span, 1);
    const size_t registrations = tap.registrations;
    transfer(n, span, 2);
    CHECK_EQ(tap.registrations, registrations + !cached);
    renew(span);
    transfer(n, span, 3);
    CHECK(tap.registrations > registrations + !cached);
    CHECK(initiator() || tap.rdma_bytes >= 3 * span.size);
}

void check_renewal(Callback<Span> renew) {
    check_renewal([](Span& span) { span = map(large); }, renew);
}

// Root may lock any amount.
void limit_locked_memory(size_t bytes) {
    const rlimit limit{bytes, bytes};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && (getuid() != 0 || setuid(65534) == 0));
}

// In a ping-pong each side sends one message and receives one, which together are the cost of a message.
void count_messages(size_t size, int rounds) {
    const Node n({.caps = FI_TAGGED});
    const Span out = map(size), in = map(size);
    const Region out_region(n, out, local_access), in_region(n, in, local_access);
    Tap before{};
    for (int round = -2; round < rounds; ++round) {
        if (round == 0)
            before = tap;
        Op sent, got;
        n.recv(&got, {in.data, size, fi_mr_desc(in_region.mr)});
        if (!initiator())
            success(&got);
        n.send(&sent, {out.data, size, fi_mr_desc(out_region.mr)});
        success(&sent);
        if (initiator())
            success(&got);
    }
    const auto each = [&](size_t Tap::*count) { return static_cast<double>(tap.*count - before.*count) / rounds; };
    if (initiator())
        std::printf("per message: requests=%.2f posting_calls=%.2f completions=%.2f sent_bytes=%.0f rdma_bytes=%.0f\n",
                    each(&Tap::requests), each(&Tap::posting_calls), each(&Tap::completions), each(&Tap::sent_bytes),
                    each(&Tap::rdma_bytes));
}

} // namespace

CASE(cache_after_munmap, .types = rdm) {
    check_renewal([](Span span) { munmap(span.data, span.size), map(span.size, span.data); });
}

CASE(cache_after_mmap_over_a_part, .types = rdm) {
    check_renewal([](Span span) { map(64 * kib, span.data + 64 * kib); });
}

// Only half of the mapping is registered, and mremap must still take it as one.
CASE(cache_after_mremap, .types = rdm) {
    check_renewal([](Span& span) { span = map(2 * large).first(large); },
                  [](Span span) {
                      void* away = map(2 * large).data;
                      CHECK(mremap(span.data, 2 * large, 2 * large, MREMAP_MAYMOVE | MREMAP_FIXED, away) == away);
                      map(large, span.data);
                  });
}

CASE(cache_after_madvise, .types = rdm) {
    check_renewal([](Span span) { CHECK(madvise(span.data, span.size, MADV_DONTNEED) == 0); });
}

CASE(cache_after_brk, .types = rdm) {
    check_renewal(
        [](Span& span) {
            span = {static_cast<uint8_t*>(sbrk(large)), large};
        },
        [](Span span) {
            CHECK(sbrk(0) == span.data + large);
            CHECK(brk(span.data) == 0 && brk(span.data + large) == 0);
        });
}

CASE(cache_after_fork, .types = rdm) {
    check_renewal([](Span span) {
        const Child child([] { pause(); });
        span.blank();
    });
}

// No event tells of this, so such memory must not be cached.
CASE(cache_after_truncating_a_file, .types = rdm) {
    const int file = memfd_create("buffer", 0);
    CHECK(ftruncate(file, large) == 0);
    check_renewal([&](Span& span) { span = map(large, nullptr, MAP_SHARED, file); },
                  [&](Span) { CHECK(ftruncate(file, 0) == 0 && ftruncate(file, large) == 0); }, false);
}

CASE(memlock_evicts_and_then_copies, .types = rdm) {
    limit_locked_memory(3 * mib);
    const Node n;
    n.round_trip();
    for (uint64_t seed = 0; seed < 12; ++seed)
        transfer(n, map(large), seed);
    const size_t by_rdma = tap.rdma_bytes;
    CHECK(initiator() || by_rdma >= 12 * large);
    transfer(n, map(3 * mib), 20);
    CHECK(tap.rdma_bytes < by_rdma + large);
    CHECK(!initiator() || log_so_far().find("ulimit -l") != std::string::npos);
}

CASE(memlock_evicts_for_a_new_link, .types = rdm) {
    const Node n, other;
    n.round_trip();
    transfer(n, map(16 * large), 1);
    faults.most_registered_for_a_ring = tap.registered_bytes - large;
    other.round_trip();
}

CASE(memlock_too_low_for_an_endpoint, .types = rdm, .ranks = 1) {
    limit_locked_memory(64 * kib);
    const Node n({.stage = Stage::bound});
    RETURNS(fi_enable(n.ep), -FI_ENOMEM);
    CHECK(log_so_far().find("ulimit -l") != std::string::npos);
}

CASE(memlock_refuses_a_region, .types = rdm, .ranks = 1) {
    limit_locked_memory(mib);
    const Node n({.caps = FI_RMA, .stage = Stage::domain});
    if ((n.info->domain_attr->mr_mode & FI_MR_ALLOCATED) == 0)
        not_advertised("FI_MR_ALLOCATED");
    const Span span = map(2 * mib);
    Fid<fid_mr> mr;
    RETURNS(fi_mr_reg(n.domain, span.data, span.size, remote_access, 0, 1, 0, mr.out(), nullptr), -FI_ENOMEM);
    CHECK(log_so_far().find("ulimit -l") != std::string::npos);
    RETURNS(fi_mr_reg(n.domain, span.data, large, remote_access, 0, 1, 0, mr.out(), nullptr), 0);
}

CASE(device_fails_in_use, .types = rdm) {
    Node n({.caps = FI_MSG | FI_DIRECTED_RECV});
    n.round_trip();
    Op op;
    n.recv(&op, {}, {.addr = n.peer});
    meet();
    if (initiator()) {
        faults.events = Faults::Events::device_fatal;
        // A new address is a new GID, and so an event.
        shell("for verb in add delete; do ip address $verb 192.0.2.99/32 dev ${RDMA_NETDEV:?}; done");
    }
    failure(&op, initiator() ? FI_EIO : 0);
    n.close();
}

// The guest's interface swallows all that is sent to another host.
CASE(dial_into_silence_times_out, .types = rdm, .ranks = 1) {
    set_variable("FI_PEER_TIMEOUT_MS", "1000");
    const Node n({.stage = Stage::enabled});
    std::string name = n.name();
    ++name[offsetof(sockaddr_in, sin_addr) + 3];
    Op op;
    n.send(&op, {}, {.addr = n.insert(name)});
    CHECK(contains(failure(&op, FI_ETIMEDOUT).error_text, "FI_PEER_TIMEOUT_MS"));
}

CASE(dial_outlasts_a_busy_program, .types = rdm) {
    set_variable("FI_PEER_TIMEOUT_MS", "1000");
    const Node n;
    meet_idle();
    if (initiator())
        return n.send_pattern(8, 1);
    sleep_for(2);
    n.recv_pattern(8, 1);
}

CASE(count_small_messages, .types = rdm) {
    count_messages(8, 128);
}

CASE(count_large_messages, .types = rdm) {
    count_messages(mib, 16);
}

// Rank 1 plays all the peers.
CASE(count_registered_memory, .types = rdm) {
    const Node n({.stage = Stage::named});
    std::deque<Node> peers;
    for (int count = 1; count <= 16; ++count) {
        if (!initiator())
            peers.emplace_back(Setup{.stage = Stage::enabled});
        const Node& own = initiator() ? n : peers.back();
        const Extra other{.addr = own.insert(gather(own.name())[1 - rank()])};
        for (const int sender : {0, 1})
            rank() == sender ? own.send_pattern(8, 1, other) : void(own.recv_pattern(8, 1));
        if (initiator() && (count == 2 || count == 16))
            std::printf("registered_at_%d=%zu\n", count, tap.registered_bytes);
    }
    meet();
}

} // namespace weft::suite
