// Single values as text.
#pragma once

#include "src/tostr/names.hpp"
#include "src/tostr/writer.hpp"

namespace weft::tostr {

// "FI_MSG, FI_RMA". Bits without a name are left out.
void write_flags(Writer& out, uint64_t flags, Names names) noexcept;

// A protocol's name, or "provider-specific (0x80570002)" for one of Weft's.
void write_protocol(Writer& out, uint32_t number) noexcept;

// A URL for the IP formats, the text itself for FI_ADDR_STR, and hexadecimal bytes for the rest.
void write_address(Writer& out, uint32_t format, const void* address, size_t size) noexcept;

} // namespace weft::tostr
