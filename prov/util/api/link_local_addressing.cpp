#include "prov/util/api/link_local_addressing.hpp"

#include <cstring>

namespace weft {

Addressing::Parsed LinkLocalAddressing::parse(const void* address, size_t available) const {
    Parsed parsed = inner_.parse(address, available);
    return {with_own_scope(std::move(parsed.name)), parsed.stride};
}

Name LinkLocalAddressing::resolve(const char* node, const char* service) const {
    return with_own_scope(inner_.resolve(node, service));
}

Name LinkLocalAddressing::with_own_scope(Name name) const noexcept {
    const uint32_t scope = local_.scope();
    if (to_sockaddr(name).needs_scope())
        std::memcpy(&name[offsetof(sockaddr_in6, sin6_scope_id)], &scope, sizeof scope);
    return name;
}

} // namespace weft
