#include "prov/util/net/private_name.hpp"

#include "src/text.hpp"

#include <cstring>
#include <rdma/fabric.h>
#include <sodium/utils.h>

namespace weft {
namespace {

constexpr std::string_view scheme = "fi_auto://";
constexpr int base64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING;

// It lies in sin_zero or sin6_flowinfo. The top four bits of a true flowinfo are clear.
constexpr std::string_view mark = "\xf7"
                                  "eft";

size_t mark_offset(int family) noexcept {
    return family == AF_INET6 ? offsetof(sockaddr_in6, sin6_flowinfo) : offsetof(sockaddr_in, sin_zero);
}

} // namespace

bool PrivateName::starts_at(const void* bytes, size_t size) noexcept {
    const std::optional<SockAddr> address = SockAddr::from(bytes, size);
    return address &&
           mark == std::string_view(static_cast<const char*>(bytes) + mark_offset(address->family()), mark.size());
}

std::optional<PrivateName> PrivateName::from(const void* bytes, size_t size) noexcept {
    if (!starts_at(bytes, size))
        return {};
    PrivateName name{*SockAddr::from(bytes, size)};
    if (size < name.address.size() + name.secret.size())
        return {};
    std::memcpy(name.secret.data(), static_cast<const char*>(bytes) + name.address.size(), name.secret.size());
    return name;
}

bool PrivateName::is_url(const char* text) noexcept {
    return text && text::same(text::clean(text).substr(0, scheme.size()), scheme);
}

std::optional<PrivateName> PrivateName::from_url(const char* text) {
    if (!is_url(text))
        return {};
    const std::string_view rest = text::clean(text).substr(scheme.size());
    const std::string_view digits = rest.substr(std::min(rest.find('/'), rest.size() - 1) + 1);
    PrivateName name;
    size_t size = 0;
    if (sodium_base642bin(name.secret.data(), name.secret.size(), digits.data(), digits.size(), nullptr, &size, nullptr,
                          base64) != 0 ||
        size != name.secret.size())
        return {};
    std::vector<SockAddr> found;
    const int error = SockAddr::resolve(std::string("fi_sockaddr://").append(rest).c_str(), nullptr, AF_UNSPEC,
                                        FI_NUMERICHOST, found);
    if (error == -FI_ENOMEM)
        throw std::bad_alloc();
    if (error != 0)
        return {};
    name.address = found.front();
    return name;
}

std::string PrivateName::bytes() const {
    std::string bytes(reinterpret_cast<const char*>(address.get()), address.size());
    bytes.replace(mark_offset(address.family()), mark.size(), mark);
    return bytes.append(secret.begin(), secret.end());
}

std::string PrivateName::url() const {
    std::array<char, sodium_base64_ENCODED_LEN(sizeof secret, base64)> digits{};
    sodium_bin2base64(digits.data(), digits.size(), secret.data(), secret.size(), base64);
    return std::string(scheme).append(address.str()).append("/").append(digits.data());
}

} // namespace weft
