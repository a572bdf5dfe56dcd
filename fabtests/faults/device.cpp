#include "fabtests/faults/device.hpp"

#include "tools/common/gpu.hpp"

namespace weft::suite {
namespace {

constexpr uint64_t addend = 1000;

const Setup& once_allowed(const Setup& setup) {
    allow_devices();
    return setup;
}

} // namespace

void* driver_symbol(const char* name) {
    try {
        if (void* symbol = dlsym(tools::cuda::library(), name))
            return symbol;
    } catch (const std::runtime_error& error) {
        skip(error.what());
    }
    skip(std::strncmp(name, "stand_in", 8) == 0 ? "it needs the stand-in driver" : text("the driver lacks %s", name));
}

uint64_t library_calls(const char* name) {
    return DRIVER(stand_in_calls)(name, the_library);
}

uint64_t queued_copies() {
    return DRIVER(stand_in_held)().queued_copies;
}

uint64_t sum_over_ranks(uint64_t mine) {
    uint64_t sum = 0;
    for (const std::string& each : gather(std::to_string(mine)))
        sum += std::stoull(each);
    return sum;
}

void allow_devices() {
    set_variable("FI_HMEM", "cuda");
    if (const CUresult status = DRIVER(cuInit)(0))
        skip(text("no CUDA device: cuInit gave %d", status));
}

DeviceNode::DeviceNode(const Setup& setup, Where where) : Node(once_allowed(setup), where) {
    check(info->caps & FI_HMEM, "the entry has FI_HMEM", where);
    memory = Memory::device;
}

HeldCopies::HeldCopies(bool held) : held_(held) {
    if (held)
        DRIVER(stand_in_set_delay)(STAND_IN_NEVER, STAND_IN_NEVER);
}

void HeldCopies::release() {
    if (std::exchange(held_, false))
        DRIVER(stand_in_set_delay)(3, 200);
}

Allocation::Allocation(Allocator allocator, size_t bytes)
    : Span{nullptr, bytes, nullptr, Memory::device}, allocator_(allocator) {
    const tools::Gpu::Current current(gpu());
    CUdeviceptr address = 0;
    if (allocator == Allocator::classic) {
        OK(DRIVER(cuMemAlloc_v2)(&address, size));
    } else if (allocator == Allocator::managed) {
        OK(DRIVER(cuMemAllocManaged)(&address, size, CU_MEM_ATTACH_GLOBAL));
    } else if (allocator == Allocator::pinned) {
        void* host = nullptr;
        OK(DRIVER(cuMemHostAlloc)(&host, size, 0));
        address = reinterpret_cast<CUdeviceptr>(host);
    } else if (allocator == Allocator::pool) {
        OK(DRIVER(cuMemAllocAsync)(&address, size, nullptr));
        OK(DRIVER(cuStreamSynchronize)(nullptr));
    } else {
        map_pieces(address);
    }
    data = reinterpret_cast<uint8_t*>(address);
}

void Allocation::map_pieces(CUdeviceptr& address) {
    const CUmemAllocationProp properties{
        CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    size_t granule = 0;
    OK(DRIVER(cuMemGetAllocationGranularity)(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    const size_t granules = (size + granule - 1) / granule;
    pieces = allocator_ == Allocator::vmm ? 1 : granules;
    piece_size_ = granules / pieces * granule;
    OK(DRIVER(cuMemAddressReserve)(&address, pieces * piece_size_, 0, 0, 0));
    for (size_t i = 0; i < pieces; ++i) {
        CUmemGenericAllocationHandle handle = 0;
        OK(DRIVER(cuMemCreate)(&handle, piece_size_, &properties, 0));
        OK(DRIVER(cuMemMap)(address + i * piece_size_, piece_size_, 0, handle, 0));
        OK(DRIVER(cuMemRelease)(handle));
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(DRIVER(cuMemSetAccess)(address, pieces * piece_size_, &access, 1));
}

Allocation::~Allocation() {
    const tools::Gpu::Current current(gpu());
    const auto address = reinterpret_cast<CUdeviceptr>(data);
    if (allocator_ == Allocator::pinned) {
        OK(DRIVER(cuMemFreeHost)(data));
    } else if (allocator_ == Allocator::pool) {
        OK(DRIVER(cuMemFreeAsync)(address, nullptr));
        OK(DRIVER(cuStreamSynchronize)(nullptr));
    } else if (piece_size_ > 0) {
        for (size_t i = 0; i < pieces; ++i)
            OK(DRIVER(cuMemUnmap)(address + i * piece_size_, piece_size_));
        OK(DRIVER(cuMemAddressFree)(address, pieces * piece_size_));
    } else {
        OK(DRIVER(cuMemFree_v2)(address));
    }
}

const char* name_of(Operation operation) {
    constexpr const char* names[] = {"send", "unexpected send", "write", "read", "fetch-and-add"};
    return names[static_cast<size_t>(operation)];
}

Transfer::Transfer(const Node& n, Operation operation, Span memory, uint64_t seed)
    : node_(n), operation_(operation), memory_(memory), seed_(seed) {
    note("%s of %zu bytes, seed %zu", name_of(operation), memory.size, static_cast<size_t>(seed));
    if (operation == Operation::fetch_add) {
        memory.word(0) = initiator() ? addend : seed;
        memory.part(8, 8).blank();
    } else {
        rank() == destination() ? memory.blank() : memory.fill(seed);
    }
}

int Transfer::register_memory() {
    static uint64_t next_key = 50000;
    const bool described = memory_.memory == Memory::device && (node_.info->domain_attr->mr_mode & FI_MR_HMEM);
    if (!described && (initiator() || is_message()))
        return 0;
    const iovec whole{memory_.data, memory_.size};
    fi_mr_attr attr = gpu().region(whole, local_access | remote_access, next_key++);
    if (memory_.memory == Memory::host)
        attr.iface = FI_HMEM_SYSTEM;
    const int result = fi_mr_regattr(node_.domain, &attr, 0, mr.out());
    if (result == 0)
        memory_.desc = fi_mr_desc(mr);
    return result;
}

int Transfer::post(Remote remote, uint64_t flags) {
    const Node& n = node_;
    ssize_t result = 0;
    if (is_message())
        result = TRY(initiator() ? n.try_send(&op, memory_, {.flags = flags}) : n.try_recv(&op, memory_));
    else if (!initiator())
        return 0;
    else if (operation_ == Operation::write)
        result = TRY(n.try_rma(FI_WRITE, &op, memory_, remote, {.flags = FI_DELIVERY_COMPLETE}));
    else if (operation_ == Operation::read)
        result = TRY(n.try_rma(FI_READ, &op, memory_, remote));
    else
        result = TRY(n.try_atomic(&op, {.operand = memory_, .result = memory_.after(8)}, remote));
    posted = result == 0;
    return static_cast<int>(result);
}

int Transfer::try_start(uint64_t flags) {
    int error = register_memory();
    const bool by_address = node_.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    const Remote remote =
        share(Remote{by_address ? reinterpret_cast<uint64_t>(memory_.data) : 0, mr ? fi_mr_key(mr) : 0}, 1);
    const bool unexpected = operation_ == Operation::unexpected_send;
    for (const int turn : {unexpected ? 0 : 1, unexpected ? 1 : 0}) {
        if (sum_over_ranks(error != 0) > 0)
            break;
        if (rank() == turn)
            error = post(remote, flags);
        if (unexpected && turn == 0)
            settle();
    }
    return error;
}

void Transfer::verify(Where where) const {
    if (operation_ != Operation::fetch_add)
        return memory_.verify(seed_, 0, where);
    const uint64_t word = memory_.word(initiator() ? 1 : 0);
    check(word == (initiator() ? seed_ : seed_ + addend), "the atomic gives the right value", where);
}

void Transfer::finish(Where where) {
    if (std::exchange(posted, false))
        success(&op, where);
    // The target of a one-sided operation learns of its end from the initiator.
    if (!is_message())
        meet(where);
    verify(where);
    meet(where);
}

void transfer(const Node& n, Operation operation, Span memory, uint64_t seed, Where where) {
    Transfer one(n, operation, memory, seed);
    one.start(0, where);
    one.finish(where);
}

void transfer_all(const Node& n, Span memory, Where where) {
    uint64_t seed = 0;
    for (const Operation operation : all_operations) {
        transfer(n, operation, memory.part(8, 40), ++seed, where);
        if (operation != Operation::fetch_add)
            transfer(n, operation, memory, ++seed, where);
    }
}

} // namespace weft::suite
