// The API's structures as YAML: a title, and under it one line for each member.
#pragma once

#include "src/tostr/writer.hpp"

#include <rdma/fi_domain.h>

namespace weft::tostr {

// Returns false if `type` is not that of a structure.
bool write_structure(Writer& out, const void* data, unsigned type) noexcept;

} // namespace weft::tostr
