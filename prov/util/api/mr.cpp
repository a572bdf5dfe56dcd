#include "prov/util/api/mr.hpp"

#include "prov/util/api/cntr.hpp"
#include "prov/util/api/eq.hpp"
#include "prov/util/os/random.hpp"

namespace weft {
namespace {

int register_attributes(fid* domain, const fi_mr_attr* attr, uint64_t flags, fid_mr** region) noexcept {
    return call_on(object_of<Domain>(domain), [&](Domain& owner) {
        return open_object<Mr>(region, owner, required(attr, "no attributes"), flags);
    });
}

int register_vector(fid* domain, const iovec* pieces, size_t count, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** region, void* context) noexcept {
    fi_mr_attr attr{};
    attr.mr_iov = pieces;
    attr.iov_count = count;
    attr.access = access;
    attr.offset = offset;
    attr.requested_key = key;
    attr.context = context;
    return register_attributes(domain, &attr, flags, region);
}

int register_buffer(fid* domain, const void* buffer, size_t size, uint64_t access, uint64_t offset, uint64_t key,
                    uint64_t flags, fid_mr** region, void* context) noexcept {
    const iovec piece{const_cast<void*>(buffer), size};
    return register_vector(domain, &piece, 1, access, offset, key, flags, region, context);
}

// Weft reaches a dmabuf through its mapping, and never through its descriptor.
iovec mapped_range(const fi_mr_dmabuf& dmabuf) {
    require(dmabuf.base_addr, FI_EOPNOTSUPP, "a dmabuf needs a base_addr");
    return {std::bit_cast<void*>(reinterpret_cast<uintptr_t>(dmabuf.base_addr) + dmabuf.offset), dmabuf.len};
}

} // namespace

constexpr fi_ops_mr registration_ops{
    .size = sizeof(fi_ops_mr),
    .reg = register_buffer,
    .regv = register_vector,
    .regattr = register_attributes,
};

Mr::Mr(Domain& domain, const fi_mr_attr& attr, uint64_t flags)
    : fid_mr{make_fid<Mr>(FI_CLASS_MR, attr.context), &region_, attr.requested_key}, InDomain(domain) {
    // Older programs pass shorter attributes.
    const uint32_t version = domain.fabric().api_version;
    const uint64_t gpu_flags = domain.gpu() ? FI_HMEM_DEVICE_ONLY | FI_MR_DMABUF : 0;
    require((flags & ~(FI_RMA_EVENT | FI_HMEM_HOST_ALLOC | gpu_flags)) == 0, FI_EBADFLAGS,
            "unsupported flags for a region");
    if (domain.gpu())
        require(attr.iface == FI_HMEM_SYSTEM || attr.iface == FI_HMEM_CUDA, FI_ENOSYS,
                "CUDA's is the only GPU memory that is supported");
    else
        require(version < FI_VERSION(1, 10) || attr.iface == FI_HMEM_SYSTEM, FI_ENOSYS,
                "GPU memory needs a domain with FI_HMEM");
    require(attr.mr_iov || attr.iov_count == 0, FI_EINVAL, "no memory to register");
    const bool dmabuf = (flags & FI_MR_DMABUF) != 0;
    for (size_t i = 0; i != attr.iov_count; ++i) {
        const iovec piece = dmabuf ? mapped_range(attr.dmabuf[i]) : attr.mr_iov[i];
        require(piece.iov_len <= UINTPTR_MAX - reinterpret_cast<uintptr_t>(piece.iov_base) &&
                    region_.memory.append(piece.iov_base, piece.iov_len),
                FI_EINVAL, "a region has more pieces than mr_iov_limit, or runs past the end of memory");
    }
    if (domain.gpu())
        locate_pieces();
    require(!dmabuf || region_.memory.all_on_gpu(), FI_EOPNOTSUPP, "a dmabuf's base_addr must be a CUDA address");
    region_.base = domain.virtual_addresses() ? reinterpret_cast<uintptr_t>(region_.memory.start()) : 0;
    region_.access = attr.access;
    if (version >= FI_VERSION(1, 5) && attr.auth_key_size != 0 && attr.auth_key) {
        require(attr.auth_key_size <= limits::auth_key_size, FI_EINVAL, "the authorization key is too long");
        region_.auth_key.assign(reinterpret_cast<const char*>(attr.auth_key), attr.auth_key_size);
    }

    if (MrBackend* mr_backend = domain.mr_backend();
        mr_backend && remote() && attr.iov_count == 1 && region_.memory.size() != 0 && !region_.memory.on_gpu())
        region_.device_mr = mr_backend->register_memory(region_.memory.at(0), attr.access);

    if (region_.device_mr)
        domain.regions().add_descriptor(region_);
    else if (domain.gpu() && !region_.memory.on_gpu())
        mem_desc = std::bit_cast<void*>(Domain::host_descriptor);
    try {
        if (remote())
            add_key();
    } catch (...) {
        remove_descriptor();
        throw;
    }
    if (Eq* queue = domain.registration_queue())
        queue->push(FI_MR_COMPLETE, {&this->fid, attr.context, 0});
}

// Only the driver is believed: some programs register GPU memory as FI_HMEM_SYSTEM.
void Mr::locate_pieces() {
    GpuMemory& gpu = *domain().gpu();
    for (size_t i = 0; i != region_.memory.pieces().size(); ++i) {
        const iovec& piece = region_.memory.pieces()[i];
        if (piece.iov_len == 0 || (!piece.iov_base && !domain().takes_bare_pointers()))
            continue;
        const Location location = piece.iov_base ? gpu.locate(piece.iov_base) : Location::unknown;
        region_.memory.set_location(i, location);
        if (location != Location::host && location != Location::unknown)
            gpu.driver().on_registered(location, piece.iov_base);
    }
}

void Mr::add_key() {
    if (domain().chooses_keys()) {
        do
            key = random_value<uint64_t>();
        while (key == FI_KEY_NOTAVAIL || !domain().regions().insert(key, region_));
    } else {
        require(key != FI_KEY_NOTAVAIL, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is not a key");
        require(domain().regions().insert(key, region_), FI_ENOKEY, "another region has the requested key");
    }
}

// Deregistering would fail the device's transfer, and its queue pair with it. Putting that off would leave peers
// their access after the call had returned.
void Mr::remove_descriptor() {
    require(!region_.device_mr || domain().regions().try_remove_descriptor(region_), FI_EBUSY,
            "the device is moving the data of an operation that was given this region's descriptor");
}

Mr::~Mr() {
    if (remote())
        domain().regions().remove(key);
    if (Eq* queue = domain().registration_queue())
        queue->forget(this->fid);
}

int Mr::bind(::fid& other, uint64_t flags) {
    // Every endpoint of the domain serves every region.
    if (other.fclass == FI_CLASS_EP || other.fclass == FI_CLASS_SEP || other.fclass == FI_CLASS_RX_CTX ||
        other.fclass == FI_CLASS_TX_CTX)
        return 0;
    Cntr& counter = required(sibling<Cntr>(&other), "only a counter or an endpoint can be bound to a region");
    require(flags != 0 && (flags & ~(FI_REMOTE_WRITE | FI_REMOTE_READ)) == 0, FI_EBADFLAGS,
            "a region's counter counts FI_REMOTE_WRITE or FI_REMOTE_READ");
    remove_descriptor();
    domain().progress_set().add_counter(counter);
    domain().regions().stop_mirroring(flags);
    const std::scoped_lock lock(domain().regions().mutex());
    // The device can't count accesses, so from now on the engine serves them.
    region_.device_mr.reset();
    if ((flags & FI_REMOTE_WRITE) != 0)
        region_.write_counter = Use<Counter>(&counter);
    if ((flags & FI_REMOTE_READ) != 0)
        region_.read_counter = Use<Counter>(&counter);
    return 0;
}

int Mr::control(int command, void* argument) {
    // Memory is reached through its virtual addresses, so there is nothing to refresh.
    if (command == FI_ENABLE || command == FI_REFRESH)
        return 0;
    if (command != FI_GET_RAW_MR)
        return -FI_ENOSYS;
    const struct fi_mr_raw_attr& raw =
        required(static_cast<struct fi_mr_raw_attr*>(argument), "no place for the raw key");
    require(raw.flags == 0, FI_EBADFLAGS, "fi_mr_raw_attr takes no flags");
    if (raw.base_addr)
        *raw.base_addr = region_.base;
    return copy_result({reinterpret_cast<const char*>(&key), sizeof key}, raw.raw_key, raw.key_size);
}

int map_raw_key(const struct fi_mr_map_raw& raw) {
    require(raw.raw_key && raw.key && raw.key_size == sizeof *raw.key, FI_EINVAL, "the raw key is not eight bytes");
    std::memcpy(raw.key, raw.raw_key, sizeof *raw.key);
    return 0;
}

} // namespace weft
