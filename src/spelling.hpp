#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weft {

// "no provider tpc; did you mean tcp?", or with all the valid names if none is close.
std::string describe_unknown(std::string_view what, std::string_view name, std::span<const std::string_view> valid);

} // namespace weft
