// shm's addresses: FI_ADDR_STR strings. Those made here have one length, because clients exchange and insert them as
// packed arrays.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::shm {

// With the NUL.
inline constexpr size_t name_size = 48;

// The name that two programs agree on from a node and a service, either of which may be null: "fi_ns://node:service",
// without the node if that is this host. No service, or service 0, gives the placeholder. A node that contains "://"
// is a name already, and is returned as it is.
std::string make_name(const char* node, const char* service);

// "fi_shm://pid:digits", which no other endpoint has had.
std::string unique_name();

// Whether a name means "choose one for me", as port 0 does.
bool is_placeholder(std::string_view name) noexcept;

} // namespace weft::shm
