// Local peers map each other's device memory: what that copies and opens, and when it lets go.
#include "fabtests/faults/device.hpp"

namespace weft::suite {
namespace {

// The library's copies in both ranks, since the counts were reset.
struct Copies {
    static stand_in_copies total(stand_in_direction direction) {
        const stand_in_copies mine = DRIVER(stand_in_copied)(direction, the_library);
        return {sum_over_ranks(mine.count), sum_over_ranks(mine.bytes)};
    }

    stand_in_copies direct = total(STAND_IN_DTOD);
    stand_in_copies to_host = total(STAND_IN_DTOH);
    stand_in_copies from_host = total(STAND_IN_HTOD);
};

Copies copies_of_send(const Node& n, Span memory) {
    DRIVER(stand_in_reset_counts)();
    transfer(n, Operation::send, memory, 1);
    return {};
}

void check_staged(const Node& n, Allocator allocator) {
    const Allocation memory(allocator, large_size);
    const Copies copies = copies_of_send(n, memory);
    CHECK_EQ(copies.direct.count, 0);
    CHECK_EQ(copies.to_host.bytes, large_size);
    CHECK_EQ(copies.from_host.bytes, large_size);
}

void check_opens(Allocator allocator, const char* call) {
    require_shared_memory();
    // A mapping that lies idle for longer than this may be closed, which a stalled host can bring about.
    constexpr double least_idle_seconds = 0.5;
    const DeviceNode n;
    n.round_trip();
    const Allocation first(allocator, 4 * mib), second(allocator, 4 * mib);
    const double start = now();
    // Each part reaches into both halves.
    for (size_t round = 0; round < 6; ++round)
        for (const Allocation* memory : {&first, &second})
            transfer(n, Operation::send, memory->part(mib + 500 * kib + round * 1000, mib), round);
    const uint64_t opens = sum_over_ranks(library_calls(call)), allocations = first.pieces + second.pieces;
    note("%zu opens of %zu allocations", static_cast<size_t>(opens), static_cast<size_t>(allocations));
    CHECK(opens >= allocations);
    CHECK(opens <= allocations * (1 + static_cast<uint64_t>((now() - start) / least_idle_seconds)));
}

} // namespace

CASE(device_local_message_takes_one_copy, .types = rdm) {
    require_shared_memory();
    const DeviceNode n;
    n.round_trip();
    for (const Allocator allocator : {Allocator::classic, Allocator::vmm, Allocator::vmm_pieces}) {
        const Allocation memory(allocator, large_size);
        const Copies copies = copies_of_send(n, memory);
        note("allocator %d", static_cast<int>(allocator));
        CHECK_EQ(copies.to_host.count + copies.from_host.count, 0);
        CHECK_EQ(copies.direct.bytes, large_size);
        CHECK_EQ(copies.direct.count, memory.pieces);
    }
}

// Between local peers, the sender says why, and only once.
CASE(device_pool_memory_is_staged, .types = rdm) {
    const DeviceNode n;
    check_staged(n, Allocator::pool);
    const std::string log = log_so_far();
    CHECK_EQ(contains(log, "from a pool"), initiator() && (job().provider == "shm" || job().provider == "auto"));
    check_staged(n, Allocator::pool);
    CHECK(log_so_far() == log);
}

CASE(device_memory_is_staged_without_p2p, .types = rdm) {
    const auto disable = [](Node& node) {
        const int mode = FI_HMEM_P2P_DISABLED;
        OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode));
    };
    check_staged(DeviceNode({.caps = device_caps, .prepare = disable}), Allocator::classic);
}

CASE(device_classic_allocation_is_opened_once, .types = rdm) {
    check_opens(Allocator::classic, "cuIpcOpenMemHandle_v2");
}

CASE(device_virtual_allocation_is_opened_once, .types = rdm) {
    check_opens(Allocator::vmm, "cuMemImportFromShareableHandle");
}

CASE(device_each_allocation_of_a_range_is_opened_once, .types = rdm) {
    check_opens(Allocator::vmm_pieces, "cuMemImportFromShareableHandle");
}

CASE(device_reused_address_is_not_stale, .types = rdm) {
    const DeviceNode n;
    uint64_t seed = 0, reuses = 0;
    const uint8_t* last = nullptr;
    for (const Allocator allocator : {Allocator::classic, Allocator::vmm, Allocator::vmm_pieces}) {
        for (const Operation operation :
             {Operation::send, Operation::send, Operation::read, Operation::read, Operation::write, Operation::write}) {
            const Allocation memory(allocator, large_size);
            reuses += std::exchange(last, memory.data) == memory.data;
            transfer(n, operation, memory, ++seed);
        }
    }
    if (sum_over_ranks(reuses) == 0)
        skip("the driver reused no address");
}

CASE(device_freed_memory_is_let_go, .types = rdm) {
    require_shared_memory();
    const DeviceNode n;
    n.round_trip();
    const uint64_t before = DRIVER(stand_in_bytes_charged)(0);
    for (const Allocator allocator : {Allocator::classic, Allocator::vmm_pieces}) {
        const Allocation memory(allocator, large_size);
        transfer(n, Operation::send, memory, 1);
    }
    CHECK(sum_over_ranks(library_calls("cuIpcOpenMemHandle_v2")) > 0);
    UNTIL(DRIVER(stand_in_bytes_charged)(0) == before && DRIVER(stand_in_held)().imported_mappings == 0);
}

CASE(device_dead_peers_memory_is_let_go, .types = rdm) {
    require_shared_memory();
    const DeviceNode n;
    const Allocation memory(Allocator::classic, large_size);
    transfer(n, Operation::send, memory, 1);
    CHECK(sum_over_ranks(library_calls("cuIpcOpenMemHandle_v2")) > 0);
    if (initiator())
        die();
    UNTIL(DRIVER(stand_in_held)().imported_mappings == 0);
}

} // namespace weft::suite
