#include "src/tostr/values.hpp"

#include "src/extensions.hpp"

#include <arpa/inet.h>
#include <climits>
#include <cstring>
#include <netinet/in.h>

namespace weft::tostr {
namespace {

bool write_ip_address(Writer& out, const void* address, size_t size) noexcept {
    union {
        sockaddr_in6 v6;
        sockaddr_in v4;
    } ip{};
    std::memcpy(&ip, address, std::min(size, sizeof ip));
    char host[INET6_ADDRSTRLEN];
    if (ip.v4.sin_family == AF_INET && size >= sizeof ip.v4)
        out.print("fi_sockaddr_in://%s", inet_ntop(AF_INET, &ip.v4.sin_addr, host, sizeof host));
    else if (ip.v6.sin6_family == AF_INET6 && size >= sizeof ip.v6)
        out.print("fi_sockaddr_in6://[%s]", inet_ntop(AF_INET6, &ip.v6.sin6_addr, host, sizeof host));
    else
        return false;
    out.print(":%u", ntohs(ip.v4.sin_port));
    return true;
}

} // namespace

void write_flags(Writer& out, uint64_t flags, Names names) noexcept {
    const char* separator = "";
    for (const Name& name : names)
        if (flags & name.value) {
            out.print("%s%s", separator, name.text);
            separator = ", ";
        }
}

void write_protocol(Writer& out, uint32_t number) noexcept {
    if (protocol::is_ours(number))
        out.print("provider-specific (%#x)", number);
    else
        out.text(name_of(number, protocols));
}

void write_address(Writer& out, uint32_t format, const void* address, size_t size) noexcept {
    if (!address)
        return out.text(nullptr);
    if (format == FI_ADDR_STR)
        return out.print("%.*s", static_cast<int>(std::min<size_t>(size, INT_MAX)), static_cast<const char*>(address));
    // auto's names start with a socket address. What follows is a secret, and this text goes into logs.
    const bool ip = format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ||
                    format == FI_SOCKADDR_IP || format == addr_format_auto;
    if (ip && write_ip_address(out, address, size))
        return;
    out.text("0x");
    for (const uint8_t byte : std::span(static_cast<const uint8_t*>(address), size))
        out.print("%02x", byte);
}

} // namespace weft::tostr
