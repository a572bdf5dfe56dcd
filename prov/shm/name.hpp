// shm's addresses: FI_ADDR_STR strings. A program may spell a name in many ways. The form that an endpoint has is
// "fi_ns://" and padded text, of one length, because clients exchange and insert names as packed arrays.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft::shm {

// With the NUL.
inline constexpr size_t name_size = 48;
// The longest spelling, which is libfabric's limit.
inline constexpr size_t max_spelling = 255;

// The address that two programs agree on from a node and a service, either of which may be null:
// "fi_ns://node:service", without the node if that is this host. With no service, or service 0, it is the stem
// "fi_shm://node", or for this host the placeholder. A node that contains "://" is an address already, and is returned
// as it is.
std::string make_name(const char* node, const char* service);

// The endpoint's form of any spelling. What comes before "://" doesn't count, and long text ends in its hash.
std::string canonical_name(std::string_view spelling);
// The shortest spelling of a canonical name.
std::string_view without_padding(std::string_view name) noexcept;

// A name that no other endpoint has had.
std::string unique_name();

// Whether a name means "choose one for me", as port 0 does.
bool is_placeholder(std::string_view name) noexcept;

// Whether a source address is only the start of a name, which any number of endpoints may share.
bool is_stem(std::string_view source) noexcept;
// "stem:uid:index", with the next index of this process.
std::string name_from_stem(std::string_view stem);

} // namespace weft::shm
