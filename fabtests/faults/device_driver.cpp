// How the library lives with the driver: kinds of memory, contexts, the default stream and pinned memory.
#include "fabtests/faults/device.hpp"
#include "tools/common/gpu.hpp"

namespace weft::suite {
namespace {

// Against itself, against classic device memory and against host memory, each way round.
void check_allocator(Allocator allocator) {
    const DeviceNode n;
    const Allocation special(allocator, large_size), classic(Allocator::classic, large_size);
    const Buffer host(n, large_size, Memory::host);
    transfer_all(n, special);
    for (const Span other : {Span(classic), Span(host)})
        for (const int owner : {0, 1})
            transfer(n, Operation::send, rank() == owner ? Span(special) : other, 20 + owner);
}

bool has_context(int device) {
    unsigned flags = 0;
    int active = 0;
    OK(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active));
    return active != 0;
}

CUcontext current_context() {
    CUcontext context = nullptr;
    OK(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

// Each rank has the device of its own number, and must leave the other alone.
void check_two_devices(bool peer_access) {
    DRIVER(stand_in_set_devices)(2, peer_access);
    const DeviceNode n;
    const tools::Gpu mine(rank());
    const tools::Gpu::Allocation memory = mine.allocate(large_size);
    const iovec whole{memory.get(), large_size};
    const fi_mr_attr attr = mine.region(whole, local_access, 1);
    Fid<fid_mr> mr;
    OK(fi_mr_regattr(n.domain, &attr, 0, mr.out()));
    const Buffer host(n, large_size, Memory::host);
    const Span span{static_cast<uint8_t*>(memory.get()), large_size, fi_mr_desc(mr)};
    for (const int sender : {0, 1}) {
        host.fill(2 * sender + (rank() != sender));
        mine.copy(span.data, host.data, large_size);
        Op op;
        rank() == sender ? n.send(&op, span) : n.recv(&op, span);
        success(&op);
        mine.copy(host.data, span.data, large_size);
        host.verify(uint64_t{2} * sender);
    }
    CHECK(!has_context(1 - rank()));
}

class BusyKernel {
public:
    BusyKernel() { DRIVER(stand_in_set_busy)(1); }
    BusyKernel(const BusyKernel&) = delete;
    ~BusyKernel() { DRIVER(stand_in_set_busy)(0); }
};

} // namespace

CASE(device_managed_memory, .types = rdm) {
    check_allocator(Allocator::managed);
}

CASE(device_pinned_host_memory, .types = rdm) {
    check_allocator(Allocator::pinned);
}

CASE(device_pool_memory, .types = rdm) {
    check_allocator(Allocator::pool);
}

CASE(device_virtual_memory_of_several_allocations, .types = rdm) {
    check_allocator(Allocator::vmm_pieces);
}

CASE(device_one_vector_of_both_kinds, .types = rdm) {
    const DeviceNode n;
    for (const size_t size : {size_t{30}, 700 * kib}) {
        const Memory kinds[] = {Memory::host, Memory::device};
        const Buffer head(n, size + rank(), kinds[rank()]), tail(n, size - rank(), kinds[1 - rank()]);
        const iovec iov[] = {{head.data, head.size}, {tail.data, tail.size}};
        void* desc[] = {head.desc, tail.desc};
        if (initiator()) {
            head.fill(size);
            tail.fill(size, head.size);
        }
        Op op;
        POST(initiator() ? fi_sendv(n.ep, iov, desc, 2, n.peer, &op)
                         : fi_recvv(n.ep, iov, desc, 2, FI_ADDR_UNSPEC, &op));
        success(&op);
        head.verify(size);
        tail.verify(size, head.size);
    }
}

// The kernel may be waiting for these very bytes. Closing an idle mapping of the peer's memory waits for it.
CASE(device_busy_kernel_blocks_nothing, .types = rdm) {
    const DeviceNode n;
    const Allocation memory(Allocator::classic, large_size);
    const BusyKernel kernel;
    transfer_all(n, memory);
    UNTIL(DRIVER(stand_in_held)().imported_mappings == 0 || library_calls("cuIpcCloseMemHandle") > 0);
    transfer(n, Operation::send, memory, 1);
}

CASE(device_callers_context_is_left_alone, .types = rdm) {
    allow_devices();
    const Allocation memory(Allocator::classic, large_size);
    CUcontext own = nullptr;
    for (const bool has_own : {false, true}) {
        if (has_own)
            OK(DRIVER(cuCtxCreate_v2)(&own, 0, 0));
        {
            const DeviceNode n;
            transfer_all(n, memory);
            CHECK(current_context() == own);
        }
        CHECK(current_context() == own);
    }
    OK(DRIVER(cuCtxDestroy_v2)(own));
    CHECK(!current_context());
}

CASE(device_host_traffic_makes_no_context, .types = rdm) {
    DeviceNode n;
    n.memory = Memory::host;
    exercise(n);
    for (int device = 0; device < tools::cuda::device_count(); ++device)
        CHECK(!has_context(device));
}

CASE(device_pair_with_peer_access, .types = rdm) {
    check_two_devices(true);
}

CASE(device_pair_without_peer_access, .types = rdm) {
    check_two_devices(false);
}

// Pool memory is staged on every provider. All messages have the same bytes, so they can share one buffer.
CASE(device_staging_memory_is_bounded, .types = rdm) {
    constexpr size_t count = 48, most_pinned = 64 * mib;
    const DeviceNode n;
    Allocation memory(Allocator::pool, large_size);
    const Region region(n, memory, local_access);
    memory.desc = fi_mr_desc(region.mr);
    initiator() ? memory.fill(1) : memory.blank();
    const uint64_t charged = DRIVER(stand_in_bytes_charged)(0);
    std::vector<Op> ops(count);
    for (Op& op : ops)
        initiator() ? n.send(&op, memory) : n.recv(&op, memory);
    for (const Op& op : ops) {
        success(&op);
        CHECK(DRIVER(stand_in_held)().pinned_bytes <= most_pinned);
        CHECK_EQ(DRIVER(stand_in_bytes_charged)(0), charged);
    }
    memory.verify(1);
}

} // namespace weft::suite
