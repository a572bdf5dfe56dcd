#pragma once

namespace weft {

// Complains of values that can't be used, of lines in libfabric.conf that can't be read, and of unknown variables whose
// names are close to one of ours. Other unknown ones may be meant for a plugin or for another libfabric.
void check_variables() noexcept;

} // namespace weft
