// Copies and fills, and the rules for when their calls return.
//
//   From, to                 With a stream           Without
//   pageable, device         source has been read    source has been read, after earlier work
//   pinned, device           at once                 ended
//   device, pageable         ended                   ended
//   device, pinned           at once                 ended
//   device, device; a fill   at once                 at once
//   host, host               ended                   ended
//
// With SYNC_MEMOPS on either side or on the context, a call without a stream always waits for the end.
#include "driver.hpp"

#include <cstring>

using namespace stand_in;

namespace {

enum class Expect { any, host, device };

struct Side {
    std::vector<Span> spans;
    bool on_device = false, pageable = false, sync_memops = false;
};

CUdeviceptr address_of(const void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

Span span_of(const Allocation& allocation, CUdeviceptr address, size_t size) {
    std::byte* data = allocation.storage ? allocation.storage->bytes.data() + (address - allocation.base)
                                         : reinterpret_cast<std::byte*>(address);
    return {address, data, std::min<size_t>(size, allocation.end() - address), allocation.storage};
}

// Only VMM mappings may be crossed, and only with access to each.
Side resolve(Memory& memory, CUdeviceptr address, size_t size, Expect expect, int device, CUmemAccess_flags access) {
    const Allocation* allocation = memory.find(address);
    if (!allocation) {
        require(address && expect != Expect::device && !memory.space.contains(address));
        return {.spans = {{address, reinterpret_cast<std::byte*>(address), size}}, .pageable = true};
    }
    require(expect != Expect::host || !memory.space.contains(address));
    Side side{.on_device = !allocation->on_host(), .sync_memops = allocation->sync_memops};
    for (;;) {
        if (allocation->kind == Kind::vmm)
            require(((allocation->access[device] | allocation->access[allocation->device]) & access) == access);
        side.spans.push_back(span_of(*allocation, address, size));
        address += side.spans.back().size;
        if ((size -= side.spans.back().size) == 0)
            return side;
        require(allocation->kind == Kind::vmm);
        allocation = memory.find(address);
        require(allocation && allocation->kind == Kind::vmm);
    }
}

void stage(Span& span) {
    std::shared_ptr<std::byte[]> staged(new std::byte[span.size]);
    std::memcpy(staged.get(), span.data, span.size);
    span = {address_of(staged.get()), staged.get(), span.size, staged};
}

bool always_waits(const Stream& stream, const Side& side) {
    return side.sync_memops || stream.context->flags & CU_CTX_SYNC_MEMOPS;
}

void copy(Call& call, CUdeviceptr to_address, Expect to_expected, CUdeviceptr from_address, Expect from_expected,
          size_t size, std::optional<CUstream> handle = {}) {
    Scheduler& scheduler = call.driver.scheduler;
    auto stream = call.driver.stream(handle.value_or(nullptr));
    if (size == 0)
        return;
    int device = stream->context->device;
    Side to = resolve(call.memory(), to_address, size, to_expected, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    Side from = resolve(call.memory(), from_address, size, from_expected, device, CU_MEM_ACCESS_FLAGS_PROT_READ);
    stand_in_direction direction = from.on_device ? (to.on_device ? STAND_IN_DTOD : STAND_IN_DTOH)
                                                  : (to.on_device ? STAND_IN_HTOD : STAND_IN_HTOH);

    bool waits = direction == STAND_IN_HTOH || to.pageable;
    if (!handle)
        waits |= (direction != STAND_IN_DTOD && !from.pageable) || always_waits(*stream, to) || from.sync_memops;
    if (from.pageable && !waits) {
        if (!handle)
            scheduler.wait(scheduler.record(stream), call.lock);
        stage(from.spans.front());
    }
    Mark end = scheduler.enqueue(stream, {.to = std::move(to.spans), .from = std::move(from.spans)});
    ++call.caller.copies[direction].count;
    call.caller.copies[direction].bytes += size;
    if (waits)
        scheduler.wait(end, call.lock);
}

void fill(Call& call, CUdeviceptr address, unsigned char value, size_t size, std::optional<CUstream> handle = {}) {
    auto stream = call.driver.stream(handle.value_or(nullptr));
    if (size == 0)
        return;
    Side to = resolve(call.memory(), address, size, Expect::device, stream->context->device,
                      CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    bool waits = !handle && (!to.on_device || always_waits(*stream, to));
    Mark end = call.driver.scheduler.enqueue(stream, {.to = std::move(to.spans), .fill = value});
    if (waits)
        call.driver.scheduler.wait(end, call.lock);
}

} // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return enter(Needs::context, [&](Call& call) { copy(call, to, Expect::any, from, Expect::any, size); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
    return enter(Needs::context,
                 [&](Call& call) { copy(call, to, Expect::device, address_of(from), Expect::host, size); });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
    return enter(Needs::context,
                 [&](Call& call) { copy(call, address_of(to), Expect::host, from, Expect::device, size); });
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return enter(Needs::context, [&](Call& call) { copy(call, to, Expect::device, from, Expect::device, size); });
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t size) {
    return enter(Needs::context, [&](Call& call) { fill(call, to, value, size); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return enter(Needs::context, [&](Call& call) { copy(call, to, Expect::any, from, Expect::any, size, stream); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
    return enter(Needs::context,
                 [&](Call& call) { copy(call, to, Expect::device, address_of(from), Expect::host, size, stream); });
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
    return enter(Needs::context,
                 [&](Call& call) { copy(call, address_of(to), Expect::host, from, Expect::device, size, stream); });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return enter(Needs::context,
                 [&](Call& call) { copy(call, to, Expect::device, from, Expect::device, size, stream); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    return enter(Needs::context, [&](Call& call) { fill(call, to, value, size, stream); });
}
