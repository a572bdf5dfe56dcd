// What fi_atomic(3) says each operation does, written for clarity and independently of any provider.
#pragma once

#include "fabtests/harness/node.hpp"

namespace weft::suite::model {

inline constexpr int datatype_count = FI_FLOAT8_E5M2 + 1;
inline constexpr int op_count = FI_DIFF + 1;

size_t size_of(fi_datatype type);
// False where the manual's formula means nothing, such as the minimum of two complex numbers.
bool defined(fi_datatype type, fi_op op);

// Zeros and equal pairs are common. Floating-point values are such that one operation on them is exact.
void randomise(fi_datatype type, Span elements, Random& random);
// `compare` may be empty for an operation that has no use for it.
void apply(fi_datatype type, fi_op op, Span target, Span operand, Span compare = {});
// Compares by value, so padding and the sign of zero do not count.
void verify(fi_datatype type, Span actual, Span expected, Where where = {});

} // namespace weft::suite::model
