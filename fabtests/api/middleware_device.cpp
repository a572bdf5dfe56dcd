// Clients with GPU buffers: Open MPI, MPICH, NVSHMEM, LCI and aws-ofi-nccl.
#include "fabtests/api/middleware.hpp"
#include "fabtests/faults/device.hpp"
#include "tools/common/gpu.hpp"

namespace weft::suite {

// It registers a device buffer for the time of one message, always under key 0, and injects only host memory.
CASE(device_client_open_mpi, .types = rdm) {
    const auto hints = [](fi_info& each) { start_hints(each, FI_CONTEXT | FI_CONTEXT2, FI_MR_HMEM | FI_MR_ALLOCATED); };
    const DeviceNode n({.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_HMEM,
                        .order = FI_ORDER_SAS,
                        .version = FI_VERSION(1, 9),
                        .hints = hints});
    CHECK(n.info->domain_attr->mr_mode & FI_MR_HMEM);
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        Allocation out(Allocator::classic, size), in(Allocator::classic, size);
        out.fill(rank());
        Fid<fid_mr> regions[2];
        for (Fid<fid_mr>* mr = regions; Allocation * buffer : {&out, &in}) {
            const iovec whole{buffer->data, size};
            const fi_mr_attr attr = gpu().region(whole, FI_SEND | FI_RECV, 0);
            OK(fi_mr_regattr(n.domain, &attr, 0, mr->out()));
            buffer->desc = fi_mr_desc(*mr++);
        }
        Op send, receive;
        POST(fi_trecv(n.ep, in.data, size, in.desc, n.peer, 7, 0, &receive));
        POST(fi_tsenddata(n.ep, out.data, size, out.desc, rank(), n.peer, 7, &send));
        CHECK_EQ(received(&receive, in, 1 - rank()).data, 1 - rank());
        success(&send);
    }
}

// It wants the provider's keys and a NIC, offers no FI_MR_HMEM, and drops FI_HMEM before it opens its endpoints.
CASE(device_client_nvshmem, .types = rdm) {
    const auto hints = [](fi_info& each) {
        start_hints(each, 0, basic_mr_modes);
        each.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    };
    DeviceNode n({.caps = FI_RMA | FI_ATOMIC | FI_HMEM,
                  .stage = Stage::domain,
                  .selective = true,
                  .threading = FI_THREAD_SAFE,
                  .version = FI_VERSION(1, 5),
                  .hints = hints});
    n.info->caps &= ~FI_HMEM;
    n.info->tx_attr->caps &= ~FI_HMEM;
    n.info->rx_attr->caps &= ~FI_HMEM;
    n.open_endpoint(n.ep);
    fid_cntr* ends = n.counter(FI_READ | FI_WRITE, {.wait_obj = FI_WAIT_UNSPEC});
    OK(fi_enable(n.ep));
    n.join();

    const Window heap(n, mib);
    const Buffer local(n, mib - 16, rank());
    heap.word() = 5;
    meet();
    const uint64_t one = 1, nine = 9;
    uint64_t flushed = 0;
    const uint64_t address = heap.peer.addr, key = heap.peer.key;
    POST(fi_write(n.ep, local.data, local.size, nullptr, n.peer, address + 16, key, nullptr));
    POST(fi_inject_write(n.ep, &nine, 8, n.peer, address + 8, key));
    POST(fi_inject_atomic(n.ep, &one, 1, n.peer, address, key, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(ends, 3, -1));
    POST(fi_read(n.ep, &flushed, 8, nullptr, n.peer, address, key, nullptr));
    OK(fi_cntr_wait(ends, 4, -1));
    meet();
    CHECK(flushed == 6 && heap.word(0) == 6 && heap.word(1) == 9);
    heap.after(16).verify(1 - rank());
}

// Without FI_MR_HMEM, both pass bare pointers, to injects too. LCI writes with CQ data.
CASE(device_client_mpich_and_lci, .types = rdm) {
    const DeviceNode n({.caps = FI_MSG | FI_RMA | FI_HMEM, .version = FI_VERSION(1, 6), .hints = [](fi_info& each) {
                            start_hints(each, 0, basic_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT);
                        }});
    const Window target(n, mib);
    const Buffer out(n, mib, rank());
    Op op;
    POST(fi_writedata(n.ep, out.data, out.size, nullptr, 3, n.peer, target.peer.addr, target.peer.key, &op));
    success(&op);
    CHECK_EQ(success(nullptr).data, 3);
    target.verify(1 - rank());
    POST(fi_injectdata(n.ep, out.data, 64, 1, n.peer));
    out.blank();
    CHECK_EQ(n.recv_pattern(64, 1 - rank()).data, 1);
}

// It takes success in forbidding CUDA calls as proof of GPUDirect, and when refused goes on with host buffers.
CASE(device_client_aws_ofi_nccl, .types = rdm) {
    const auto hints = [](fi_info& each) {
        start_hints(each, FI_CONTEXT | FI_CONTEXT2, basic_mr_modes | FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM);
    };
    const auto forbid = [](Node& node) {
        const bool no = false;
        RETURNS(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &no, sizeof no), -FI_EOPNOTSUPP);
    };
    DeviceNode n({.caps = FI_MSG | FI_TAGGED | FI_HMEM,
                  .order = FI_ORDER_SAS,
                  .threading = FI_THREAD_SAFE,
                  .version = FI_VERSION(1, 20),
                  .hints = hints,
                  .prepare = forbid});
    n.memory = Memory::host;
    n.round_trip(512 * kib);
}

} // namespace weft::suite
