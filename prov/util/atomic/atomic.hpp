#pragma once

#include <cstddef>
#include <cstdint>

#include <rdma/fi_domain.h>

// The arithmetic of fi_atomic(3). No pointer need be aligned, and integers wrap.
namespace weft::atomic {

// The three families of calls: fi_atomic, fi_fetch_atomic and fi_compare_atomic.
enum class Kind : uint8_t { write, fetch, compare };

// Bytes in one element, or 0 if the type is unsupported. Takes any value, so it can check one from the wire.
size_t datatype_size(fi_datatype datatype) noexcept;

// Whether the family supports the pair. Takes any values.
bool valid(Kind kind, fi_datatype datatype, fi_op op) noexcept;

// What the target's region must allow.
constexpr uint64_t access_needed(Kind kind, fi_op op) noexcept {
    return (kind != Kind::write ? FI_REMOTE_READ : 0) | (op != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
}

// The bytes of operands and compare values for `size` bytes of the target.
constexpr size_t operands_size(Kind kind, fi_op op, size_t size) noexcept {
    return (op != FI_ATOMIC_READ ? size : 0) + (kind == Kind::compare ? size : 0);
}

// Updates `count` elements of `target`, and leaves their old values in `result` unless that is null. The pair must be
// valid. Only the compare family reads `compare`; FI_ATOMIC_READ reads no `operand` and never writes to `target`.
//
// Each element is atomic against every other call in this process. A naturally aligned one of up to 8 bytes is also
// atomic against the CPU's own atomic instructions, in any process.
void apply(fi_datatype datatype, fi_op op, void* target, const void* operand, const void* compare, void* result,
           size_t count) noexcept;

// inout[i] = inout[i] op in[i], not atomically. The pair must be valid for Kind::write.
void reduce(fi_datatype datatype, fi_op op, void* inout, const void* in, size_t count) noexcept;

} // namespace weft::atomic
