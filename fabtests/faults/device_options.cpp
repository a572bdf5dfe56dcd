// When FI_HMEM is offered, what it costs host memory, and its options and forms of registration.
#include "fabtests/faults/device.hpp"
#include "tools/common/gpu.hpp"

#include <atomic>

#include <sys/mman.h>

namespace weft::suite {
namespace {

Info entry_with_modes(uint64_t caps, int modes) {
    const Info hints = hints_for({.caps = caps});
    hints->caps = caps;
    hints->domain_attr->mr_mode = modes;
    return query(hints);
}

void allow_mr_hmem(fi_info& hints) {
    hints.domain_attr->mr_mode |= FI_MR_HMEM;
}

template <typename T>
int set_option(const Node& n, int option, T value) {
    return fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// Rank 0 writes to rank 1's region and reads it back, and then sends from its own with the descriptor.
void check_region(const Node& n, Span memory, fid_mr* mr) {
    memory.desc = fi_mr_desc(mr);
    memory.blank();
    const bool by_address = n.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    const Remote remote = share(Remote{by_address ? reinterpret_cast<uint64_t>(memory.data) : 0, fi_mr_key(mr)}, 1);
    if (initiator())
        n.write_and_read_back(memory, remote, 1);
    meet();
    memory.verify(1);
    Op op;
    if (initiator())
        memory.fill(2);
    initiator() ? n.send(&op, memory) : n.recv(&op, memory);
    success(&op);
    memory.verify(2);
    meet();
}

// The program's own copies. They can't carry a context.
struct Overrides {
    static ssize_t copy(bool to_device, uint8_t* host, size_t size, fi_hmem_iface iface, uint64_t device,
                        const iovec* iov, size_t count, uint64_t offset) {
        CHECK(iface == FI_HMEM_CUDA && device == 0);
        if (refuse)
            return -FI_EIO;
        size_t done = 0;
        for (size_t i = 0; i < count && done < size; ++i) {
            const size_t skipped = std::min<size_t>(offset, iov[i].iov_len);
            const size_t length = std::min(iov[i].iov_len - skipped, size - done);
            uint8_t* there = static_cast<uint8_t*>(iov[i].iov_base) + skipped;
            to_device ? gpu().copy(there, host + done, length) : gpu().copy(host + done, there, length);
            offset -= skipped;
            done += length;
        }
        (to_device ? bytes_in : bytes_out) += done;
        return static_cast<ssize_t>(done);
    }

    static void install(const Node& n) {
        static fi_hmem_override_ops ops{sizeof ops,
                                        [](void* to, size_t size, fi_hmem_iface iface, uint64_t device,
                                           const iovec* iov, size_t count, uint64_t offset) {
                                            return copy(false, static_cast<uint8_t*>(to), size, iface, device, iov,
                                                        count, offset);
                                        },
                                        [](fi_hmem_iface iface, uint64_t device, const iovec* iov, size_t count,
                                           uint64_t offset, const void* from, size_t size) {
                                            return copy(true, static_cast<uint8_t*>(const_cast<void*>(from)), size,
                                                        iface, device, iov, count, offset);
                                        }};
        OK(fi_set_ops(&n.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &ops, nullptr));
    }

    static inline std::atomic<size_t> bytes_in = 0, bytes_out = 0;
    static inline std::atomic<bool> refuse = false;
};

} // namespace

CASE(device_offered_only_when_asked, .ranks = 1) {
    allow_devices();
    const int modes = usual_mr_modes | FI_MR_HMEM;
    for (const uint64_t caps : {uint64_t{0}, uint64_t{FI_MSG}}) {
        const Info plain = entry_with_modes(caps, modes);
        CHECK(plain && !(plain->caps & FI_HMEM) && !(plain->domain_attr->mr_mode & FI_MR_HMEM));
    }
    const Info described = entry_with_modes(device_caps, modes), bare = entry_with_modes(device_caps, usual_mr_modes);
    CHECK(described && (described->caps & described->tx_attr->caps & described->rx_attr->caps & FI_HMEM));
    CHECK(described->domain_attr->mr_mode & FI_MR_HMEM);
    CHECK(bare && (bare->caps & FI_HMEM) && !(bare->domain_attr->mr_mode & FI_MR_HMEM));
    CHECK_EQ(described->tx_attr->inject_size, advertised()->tx_attr->inject_size);
}

CASE(device_driver_is_not_loaded_unless_asked, .types = rdm) {
    set_variable("FI_HMEM", "cuda");
    if (job().hmem)
        skip("--memory asks for FI_HMEM in every case");
    exercise(Node({.caps = FI_MSG | FI_RMA}));
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));

    // Nor is it called where the program has loaded it.
    gpu();
    exercise(Node({.caps = FI_MSG | FI_RMA}));
    CHECK_EQ(library_calls(), 0);
}

CASE(device_host_traffic_makes_no_driver_call) {
    DeviceNode n({.caps = device_caps, .hints = [](fi_info& hints) { allow_mr_hmem(hints); }});
    n.memory = Memory::host;
    const Window window(n, large_size);
    const Buffer local(n, large_size), operands(n, 16, 1);
    const Region region(n, local, local_access);
    const uint64_t before = library_calls();
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        n.round_trip(size);
        for (void* desc : {static_cast<void*>(nullptr), fi_mr_desc(region.mr)})
            n.write_and_read_back({local.data, size, desc}, window.peer, size);
    }
    Op op;
    POST(n.try_atomic(&op, {.operand = operands, .result = operands.after(8)}, window.peer));
    success(&op);
    POST(fi_inject(n.ep, operands.data, 8, n.peer));
    n.recv_pattern(8, 1);
    meet();
    CHECK_EQ(library_calls(), before);
}

// Transfers need CUDA calls and pass through host memory, so neither can be ruled out.
CASE(device_endpoint_options, .types = rdm, .ranks = 1) {
    const DeviceNode n({.caps = device_caps, .stage = Stage::bound});
    RETURNS(set_option(n, FI_OPT_CUDA_API_PERMITTED, false), -FI_EOPNOTSUPP);
    OK(set_option(n, FI_OPT_CUDA_API_PERMITTED, true));
    RETURNS(set_option(n, FI_OPT_CUDA_API_PERMITTED, uint64_t{1}), -FI_EINVAL);

    const auto p2p_mode = [&] {
        int mode = -1;
        size_t size = sizeof mode;
        OK(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &size));
        return mode;
    };
    CHECK_EQ(p2p_mode(), FI_HMEM_P2P_ENABLED);
    for (const int mode : {FI_HMEM_P2P_PREFERRED, FI_HMEM_P2P_DISABLED, FI_HMEM_P2P_ENABLED}) {
        OK(set_option(n, FI_OPT_FI_HMEM_P2P, mode));
        CHECK_EQ(p2p_mode(), mode);
    }
    RETURNS(set_option(n, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);
    RETURNS(set_option(n, FI_OPT_FI_HMEM_P2P, 77), -FI_EINVAL);
    CHECK_EQ(p2p_mode(), FI_HMEM_P2P_ENABLED);
}

// MPICH's build for HIP does so.
CASE(device_memory_registered_as_the_hosts, .types = rdm) {
    const DeviceNode n;
    const Allocation memory(Allocator::classic, large_size);
    Fid<fid_mr> mr;
    OK(fi_mr_reg(n.domain, memory.data, memory.size, local_access | remote_access, 0, 1, 0, mr.out(), nullptr));
    check_region(n, memory, mr);
}

CASE(device_registration_flags, .types = rdm) {
    const DeviceNode n;
    for (const auto& [allocator, flag] :
         {std::pair{Allocator::classic, FI_HMEM_DEVICE_ONLY}, std::pair{Allocator::pinned, FI_HMEM_HOST_ALLOC}}) {
        const Allocation memory(allocator, large_size);
        const iovec whole{memory.data, memory.size};
        fi_mr_attr attr = gpu().region(whole, local_access | remote_access, 1);
        Fid<fid_mr> mr, other;
        OK(fi_mr_regattr(n.domain, &attr, flag, mr.out()));
        check_region(n, memory, mr);
        attr.iface = FI_HMEM_ROCR;
        attr.requested_key = 2;
        RETURNS(fi_mr_regattr(n.domain, &attr, 0, other.out()), -FI_ENOSYS);
    }
}

// Only the base address leads to the memory, so any descriptor will do.
CASE(device_dmabuf_needs_its_address, .types = rdm) {
    const DeviceNode n;
    constexpr size_t offset = 4096;
    const Allocation memory(Allocator::classic, offset + large_size);
    const Buffer host(n, memory.size, Memory::host);
    const Descriptor file(memfd_create("dmabuf", MFD_CLOEXEC));
    fi_mr_dmabuf dmabuf{file, offset, large_size, nullptr};
    fi_mr_attr attr = gpu().region({}, local_access | remote_access, 1);
    attr.dmabuf = &dmabuf;
    Fid<fid_mr> mr;
    for (uint8_t* unknown : {static_cast<uint8_t*>(nullptr), host.data}) {
        dmabuf.base_addr = unknown;
        CHECK(fi_mr_regattr(n.domain, &attr, FI_MR_DMABUF, mr.out()) < 0);
    }
    dmabuf.base_addr = memory.data;
    OK(fi_mr_regattr(n.domain, &attr, FI_MR_DMABUF, mr.out()));
    memory.blank();
    check_region(n, memory.after(offset), mr);
    memory.first(offset).verify_blank();
}

CASE(device_copies_go_through_the_overrides, .types = rdm) {
    const DeviceNode n({.caps = device_caps, .prepare = [](Node& node) { Overrides::install(node); }});
    const Allocation memory(Allocator::classic, large_size);
    transfer(n, Operation::send, memory, 1);
    CHECK_EQ(Overrides::bytes_out, initiator() ? large_size : 0);
    CHECK_EQ(Overrides::bytes_in, initiator() ? 0 : large_size);
    transfer_all(n, memory);
    for (const auto direction : {STAND_IN_HTOD, STAND_IN_DTOH, STAND_IN_DTOD})
        CHECK_EQ(DRIVER(stand_in_copied)(direction, the_library).count, 0);
}

CASE(device_override_that_fails_fails_the_receive, .types = rdm) {
    const DeviceNode n({.caps = device_caps, .prepare = [](Node& node) { Overrides::install(node); }});
    const Allocation memory(Allocator::classic, 100);
    Overrides::refuse = !initiator();
    Transfer one(n, Operation::send, memory, 1);
    one.start();
    initiator() ? outcome(&one.op) : failure(&one.op);
}

} // namespace weft::suite
