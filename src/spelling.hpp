#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft {

// "no provider tpc; did you mean tcp?", or with all the valid names if none is close.
std::string describe_unknown(std::string_view what, std::string_view name, std::span<const std::string_view> valid);

// Complains of values that can't be used, of lines in libfabric.conf that can't be read, and of unknown variables whose
// names are close to one of ours. Other unknown ones may be meant for a plugin or for another libfabric.
void check_variables() noexcept;

} // namespace weft
