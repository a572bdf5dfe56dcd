#include "prov/util/api/av.hpp"

#include "prov/util/api/av_set.hpp"
#include "src/log.hpp"

#include <charconv>
#include <climits>

namespace weft {
namespace {

constexpr fi_ops_av av_ops{
    .size = sizeof(fi_ops_av),
    .insert = Method<&Av::insert>::call,
    .insertsvc = Method<&Av::insert_service>::call,
    .insertsym = Method<&Av::insert_symmetric>::call,
    .remove = Method<&Av::remove>::call,
    .lookup = Method<&Av::look_up>::call,
    .straddr = [](fid_av* av, const void* address, char* buffer,
                  size_t* size) noexcept { return object_of<Av>(av).print(address, buffer, size); },
    .av_set = open_av_set,
    .insert_auth_key = unsupported,
    .lookup_auth_key = unsupported,
    .set_user_id = Method<&Av::set_user_id>::call,
};

// "host09" and 1 give "host10".
std::string add_to_suffix(const std::string& text, size_t steps) {
    if (steps == 0)
        return text;
    const size_t start = text.find_last_not_of("0123456789") + 1;
    uint64_t number = 0;
    require(std::from_chars(text.data() + start, text.data() + text.size(), number).ec == std::errc(), FI_EINVAL,
            "a range of nodes or services must start at one that ends in a number");
    const std::string digits = std::to_string(number + steps);
    const size_t width = text.size() - start;
    return text.substr(0, start) + std::string(width - std::min(width, digits.size()), '0') + digits;
}

std::string nth_node(const std::string& first, size_t steps) {
    std::optional<SockAddr> numeric = SockAddr::from_numeric(first);
    if (!numeric)
        return add_to_suffix(first, steps);
    const std::span<const uint8_t> host = numeric->host();
    for (size_t i = host.size(); i-- != 0; steps >>= CHAR_BIT) {
        steps += host[i];
        const_cast<uint8_t&>(host[i]) = static_cast<uint8_t>(steps);
    }
    return numeric->host_str();
}

} // namespace

Av::Av(Domain& domain, fi_av_attr& attr, void* context)
    : fid_av{make_fid<Av>(FI_CLASS_AV, context), abi_table(av_ops)}, InDomain(domain),
      ids_set_apart_((attr.flags & FI_AV_USER_ID) != 0), context_bits_(static_cast<unsigned>(attr.rx_ctx_bits)),
      table_(domain.addressing().max_size(), ids_set_apart_) {
    require(!attr.name, FI_ENOSYS, "named address vectors are not supported");
    require((attr.flags & FI_EVENT) == 0, FI_ENOSYS, "address vectors are synchronous");
    require((attr.flags & ~(FI_SYMMETRIC | FI_AV_USER_ID)) == 0, FI_EBADFLAGS, "unknown flags for an address vector");
    require(attr.type == FI_AV_UNSPEC || attr.type == FI_AV_MAP || attr.type == FI_AV_TABLE, FI_EINVAL,
            "unknown address vector type");
    require(context_bits_ <= 32, FI_EINVAL, "rx_ctx_bits must be from 0 to 32");
    if (attr.type == FI_AV_UNSPEC)
        attr.type = domain.av_type() == FI_AV_MAP ? FI_AV_MAP : FI_AV_TABLE;
}

int Av::insert_each(size_t count, fi_addr_t* results, uint64_t flags, void* context,
                    const std::function<Name()>& next) {
    // A peer behind a firewall needs nothing special, because replies use the link that it has made.
    constexpr uint64_t known = FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | FI_FIREWALL_ADDR;
    require((flags & ~known) == 0, FI_EBADFLAGS, "unknown flags for an insert");
    const bool with_ids = (flags & FI_AV_USER_ID) != 0;
    require(!with_ids || (results && !ids_set_apart_), FI_EINVAL, "this insert can't take user ids");
    int* errors =
        (flags & FI_SYNC_ERR) != 0 ? &required(static_cast<int*>(context), "FI_SYNC_ERR needs an array") : nullptr;
    require(count <= INT_MAX, FI_EINVAL, "too many addresses for one call");
    int inserted = 0;
    int error = 0;
    for (size_t i = 0; i < count; ++i) {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        // After a failed allocation the place in the input is lost.
        if (error != FI_ENOMEM) {
            error = -guarded(provider(), subsys, [&] {
                const Name name = next();
                require(!name.empty(), FI_EINVAL, "an address is malformed, too long or unknown");
                require(domain().addressing().is_destination(name), FI_EADDRNOTAVAIL, "an address names no endpoint");
                address = table_.insert(name, with_ids ? std::optional(results[i]) : std::nullopt);
                ++inserted;
                return 0;
            });
        }
        if (results)
            results[i] = address;
        if (errors)
            errors[i] = error;
    }
    return inserted == 0 && error == FI_ENOMEM ? -FI_ENOMEM : inserted;
}

int Av::insert(const void* addresses, size_t count, fi_addr_t* results, uint64_t flags, void* context) {
    require(addresses || count == 0, FI_EINVAL, "no addresses to insert");
    const auto* at = static_cast<const char*>(addresses);
    return insert_each(count, results, flags, context, [&] {
        Addressing::Parsed parsed = domain().addressing().parse(at, PTRDIFF_MAX);
        at += parsed.stride;
        return std::move(parsed.name);
    });
}

int Av::insert_service(const char* node, const char* service, fi_addr_t* result, uint64_t flags, void* context) {
    require(node || service, FI_EINVAL, "no node or service to insert");
    return insert_each(1, result, flags, context, [&] { return domain().addressing().resolve(node, service); });
}

int Av::insert_symmetric(const char* node, size_t nodes, const char* service, size_t services, fi_addr_t* results,
                         uint64_t flags, void* context) {
    require(node && service, FI_EINVAL, "no node or service to insert");
    size_t count = 0;
    require(!__builtin_mul_overflow(nodes, services, &count), FI_EINVAL, "too many addresses for one call");
    // A range that can't be formed is refused before anything is inserted.
    nth_node(node, nodes > 1 ? 1 : 0);
    add_to_suffix(service, services > 1 ? 1 : 0);
    size_t done = 0;
    return insert_each(count, results, flags, context, [&] {
        const size_t i = done++;
        return domain().addressing().resolve(nth_node(node, i / services).c_str(),
                                             add_to_suffix(service, i % services).c_str());
    });
}

int Av::remove(fi_addr_t* addresses, size_t count, uint64_t flags) {
    require(addresses || count == 0, FI_EINVAL, "no addresses to remove");
    require(flags == 0, FI_EBADFLAGS, "fi_av_remove takes no flags");
    bool all_known = true;
    for (const fi_addr_t address : std::span(addresses, count))
        all_known &= table_.remove(without_context(address));
    domain().progress_set().wake_sources();
    require(all_known, FI_EINVAL, "an address to remove is not in the address vector");
    return 0;
}

int Av::look_up(fi_addr_t address, void* buffer, size_t* size) {
    const Name name = table_.name_of(without_context(address));
    require(!name.empty(), FI_EINVAL, "the address is not in the address vector");
    copy_result(name, buffer, size);
    return 0;
}

int Av::set_user_id(fi_addr_t address, fi_addr_t user_id, uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_av_set_user_id takes no flags");
    require(table_.set_user_id(without_context(address), user_id), FI_EINVAL,
            "the address is not in the address vector");
    return 0;
}

const char* Av::print(const void* address, char* buffer, size_t* size) noexcept {
    const int result = guarded(provider(), subsys, [&] {
        require(address && size, FI_EINVAL, "no address to print");
        const Name name = domain().addressing().parse(address, PTRDIFF_MAX).name;
        require(!name.empty(), FI_EINVAL, "the address to print is malformed");
        const std::string text = domain().addressing().print(name);
        std::snprintf(buffer, buffer ? *size : 0, "%s", text.c_str());
        *size = text.size() + 1;
        return 0;
    });
    return result == 0 ? buffer : nullptr;
}

} // namespace weft
