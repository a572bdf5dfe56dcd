#pragma once

namespace weft {

// The rank that a job's launcher has given this process, or -1.
int launcher_rank() noexcept;

} // namespace weft
