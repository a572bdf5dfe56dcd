// fi_mr(3): registration modes, keys and calls.
#include "fabtests/harness/memory.hpp"

#include <algorithm>

namespace weft::suite {
namespace {

constexpr int basic_mode = 1; // FI_MR_BASIC

Node node_with_modes(int modes, uint32_t version = 0) {
    return Node(
        {.caps = FI_RMA, .version = version, .hints = [&](fi_info& info) { info.domain_attr->mr_mode = modes; }});
}

int modes_of(const Node& n) {
    return n.info->domain_attr->mr_mode;
}

// Rank 0 writes a pattern into rank 1's region, and reads it back.
void write_and_read(const Node& n, Remote remote, size_t size, uint64_t seed) {
    remote = share(remote, 1);
    const Buffer buffer(n, size);
    if (initiator())
        n.write_and_read_back(buffer, remote, seed);
    meet();
}

void check_access(const Node& n, Span memory, Remote remote, Where where = {}) {
    memory.blank();
    write_and_read(n, remote.at(8), memory.size - 8, remote.key % 2);
    memory.first(8).verify_blank(where);
    if (!initiator())
        memory.after(8).verify(remote.key % 2, 0, where);
}

uint64_t base_of(const Node& n, const void* memory) {
    return modes_of(n) & FI_MR_VIRT_ADDR ? reinterpret_cast<uint64_t>(memory) : 0;
}

int register_with_key(const Node& n, Span memory, uint64_t key, Fid<fid_mr>& mr) {
    return fi_mr_reg(n.domain, memory.data, memory.size, remote_access, 0, key, 0, mr.out(), nullptr);
}

constexpr int domain_wide_modes = usual_mr_modes & ~FI_MR_ENDPOINT;

} // namespace

CASE(mr_offsets_and_own_keys) {
    const Node n = node_with_modes(FI_MR_LOCAL | FI_MR_ALLOCATED);
    CHECK_EQ(modes_of(n) & ~(FI_MR_LOCAL | FI_MR_ALLOCATED), 0);
    const size_t key_bits = 8 * std::min<size_t>(n.info->domain_attr->mr_key_size, 8);
    const Buffer memory(n, 5000);
    for (const uint64_t key : {uint64_t{0}, uint64_t{77}, (~uint64_t{0} >> (64 - key_bits)) - 1}) {
        Fid<fid_mr> mr, twin;
        OK(register_with_key(n, memory, key, mr));
        CHECK_EQ(fi_mr_key(mr), key);
        RETURNS(register_with_key(n, memory, key, twin), -FI_ENOKEY);
        check_access(n, memory, {0, key});
        mr.close();
        OK(register_with_key(n, memory.after(100), key, twin));
        check_access(n, memory.after(100), {0, key});
    }
}

// The one mode that a provider must keep if it accepts it: virtual addresses, and its own keys.
CASE(mr_basic_mode) {
    const Node n = node_with_modes(basic_mode, FI_VERSION(1, 5));
    CHECK_EQ(modes_of(n), basic_mode);
    const Buffer first(n, 5000), second(n, 5000);
    Fid<fid_mr> mrs[2];
    OK(register_with_key(n, first, 5, mrs[0]));
    OK(register_with_key(n, second, 5, mrs[1]));
    CHECK(fi_mr_key(mrs[0]) != fi_mr_key(mrs[1]));
    check_access(n, second, share(Remote{reinterpret_cast<uint64_t>(second.data), fi_mr_key(mrs[1])}, 1));
    first.verify_blank();
}

CASE(mr_vector) {
    const Node n = node_with_modes(domain_wide_modes);
    const size_t count = std::min<size_t>(n.info->domain_attr->mr_iov_limit, 64);
    for (const size_t size : {size_t{300}, std::min(n.max_size(), 300 * kib)}) {
        const Scatter memory(n, size, count);
        Fid<fid_mr> mr;
        OK(fi_mr_regv(n.domain, memory.iov.data(), count, remote_access, 0, 1, 0, mr.out(), nullptr));
        write_and_read(n, {base_of(n, memory.iov[0].iov_base), fi_mr_key(mr)}, size, size);
        if (!initiator())
            memory.verify(size);
    }
}

CASE(mr_attributes) {
    const Node n = node_with_modes(domain_wide_modes);
    Buffer memory(n, 5000);
    const iovec iov{memory.data, memory.size};
    fi_mr_attr attr{};
    attr.mr_iov = &iov;
    attr.iov_count = 1;
    attr.access = remote_access;
    attr.requested_key = 3;
    attr.context = &memory;
    Fid<fid_mr> mr;
    OK(fi_mr_regattr(n.domain, &attr, 0, mr.out()));
    CHECK(mr->fid.context == &memory);
    check_access(n, memory, share(Remote{base_of(n, memory.data), fi_mr_key(mr)}, 1));
}

CASE(mr_raw_key) {
    const Node n({.caps = FI_RMA});
    const Buffer memory(n, 5000);
    const Region region(n, memory);
    struct {
        uint64_t base;
        uint8_t key[64];
        size_t size;
    } raw{};
    RETURNS(fi_mr_raw_attr(region.mr, &raw.base, raw.key, &raw.size, 0), -FI_ETOOSMALL);
    CHECK(raw.size > 0 && raw.size <= sizeof raw.key);
    OK(fi_mr_raw_attr(region.mr, &raw.base, raw.key, &raw.size, 0));
    raw = share(raw, 1);
    uint64_t key = 0;
    OK(fi_mr_map_raw(n.domain, raw.base, raw.key, raw.size, &key, 0));
    check_access(n, memory, share(Remote{share(region.remote.addr, 1), key}, 0));
    OK(fi_mr_unmap_key(n.domain, key));
}

CASE(mr_many_and_overlapping) {
    const Node n({.caps = FI_RMA});
    const size_t advertised_count = n.info->domain_attr->mr_cnt;
    const size_t count = advertised_count ? std::min<size_t>(advertised_count / 2, 2000) : 2000;
    const Buffer memory(n, count + 64);
    std::vector<Region> regions;
    for (size_t i = 0; i < count; ++i)
        regions.emplace_back(n, memory.part(i, 64));
    for (size_t i = 0; i < count; i += 2)
        regions[i].mr.close();
    for (size_t i = 1; i < count; i += 2 * (1 + count / 20))
        check_access(n, memory.part(i, 64), share(regions[i].remote, 1));
}

// Descriptors are optional without FI_MR_LOCAL, but valid ones must be accepted.
CASE(mr_local_descriptors, .types = any_type) {
    const Node n;
    for (const size_t size : some_sizes(n.max_size(), 1)) {
        const Buffer memory(n, size + 10);
        const Region region(n, memory, FI_SEND | FI_RECV);
        const Span span{memory.data + 10, size, fi_mr_desc(region.mr), memory.memory};
        Op op;
        initiator() ? span.fill(size) : n.recv(&op, span);
        meet();
        if (initiator())
            n.send(&op, span);
        success(&op);
        span.verify(size);
    }
}

CASE(mr_counter) {
    Node n({.caps = FI_RMA | FI_RMA_EVENT});
    fid_cntr* writes = n.counter();
    const Window counted(n, 300 * kib), other(n, 64);
    optional(fi_mr_bind(counted.region.mr, &writes->fid, FI_REMOTE_WRITE), "a counter on a region");
    write_and_read(n, other.region.remote, 64, 1);
    write_and_read(n, counted.region.remote, 8, 1);
    write_and_read(n, counted.region.remote, counted.size, 2);
    UNTIL(initiator() || fi_cntr_read(writes) >= 2);
    settle();
    CHECK_EQ(fi_cntr_read(writes), initiator() ? 0 : 2);
}

} // namespace weft::suite
