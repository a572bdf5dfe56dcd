// What the cases about GPU memory share: the driver, its kinds of memory, and one transfer of any kind.
#pragma once

#include "fabtests/device/cuda.h"
#include "fabtests/device/stand_in.h"
#include "fabtests/faults/support.hpp"

namespace weft::suite {

// Loads the driver. It skips the case if there is none, or if only the stand-in has the symbol.
void* driver_symbol(const char* name);
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_symbol(#name))

// How the stand-in tells the library's calls from the case's own.
inline constexpr const char* the_library = "libfabric";
uint64_t library_calls(const char* name = nullptr);
uint64_t queued_copies();
uint64_t sum_over_ranks(uint64_t mine);

// Must come before this process first calls the library. It skips the case if there is no device.
void allow_devices();

inline constexpr uint64_t device_caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_HMEM;
// Larger than any eager message or staging chunk.
inline constexpr size_t large_size = 3 * mib + 5;

// A node with FI_HMEM, whose Buffers are on the device.
struct DeviceNode : Node {
    explicit DeviceNode(const Setup& setup = {.caps = device_caps}, Where where = {});
};

// While it exists, a copy of this process ends only if a call waits for it.
class HeldCopies {
public:
    explicit HeldCopies(bool held = true);
    HeldCopies(const HeldCopies&) = delete;
    ~HeldCopies() { release(); }
    void release();

private:
    bool held_;
};

enum class Allocator { classic, managed, pinned, pool, vmm, vmm_pieces };

// Memory from the driver, unregistered and without guards. That of vmm_pieces is one range of several allocations.
class Allocation : public Span {
public:
    Allocation(Allocator allocator, size_t bytes);
    Allocation(const Allocation&) = delete;
    ~Allocation();

    size_t pieces = 1;

private:
    void map_pieces(CUdeviceptr& address);

    Allocator allocator_;
    size_t piece_size_ = 0;
};

// Rank 0 starts each on rank 1.
enum class Operation { send, unexpected_send, write, read, fetch_add };
inline constexpr Operation all_operations[] = {Operation::send, Operation::unexpected_send, Operation::write,
                                               Operation::read, Operation::fetch_add};
const char* name_of(Operation operation);

// One operation between each rank's `memory`, of at least 16 bytes. Both ranks make the same calls.
class Transfer {
public:
    // Fills the source and blanks the destination.
    Transfer(const Node& n, Operation operation, Span memory, uint64_t seed);

    // Registers what needs it, and posts. It gives the error of the first call that is refused in this rank, and posts
    // no more on either rank after one.
    int try_start(uint64_t flags = 0);
    void start(uint64_t flags = 0, Where where = {}) { check_code(try_start(flags), 0, "starting a transfer", where); }
    void verify(Where where = {}) const;
    // Waits for success on both ranks, and verifies.
    void finish(Where where = {});

    [[nodiscard]] int destination() const { return operation_ == Operation::read ? 0 : 1; }
    [[nodiscard]] bool is_message() const { return operation_ <= Operation::unexpected_send; }

    Op op{};
    bool posted = false; // whether this rank has a completion to take
    Fid<fid_mr> mr;

private:
    int register_memory();
    int post(Remote remote, uint64_t flags);

    const Node& node_;
    Operation operation_;
    Span memory_;
    uint64_t seed_;
};

void transfer(const Node& n, Operation operation, Span memory, uint64_t seed, Where where = {});
// Every operation, small and large, on `memory` of large_size bytes.
void transfer_all(const Node& n, Span memory, Where where = {});

} // namespace weft::suite
