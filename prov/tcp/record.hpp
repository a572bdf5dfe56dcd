// The records of the byte stream. A link is one ordered stream each way, whose bytes have 64-bit positions that outlast
// its connections. Rail 0, the lead, carries every record. Further rails carry only the payloads of bulk records.
#pragma once

#include "prov/util/engine/record.hpp"

namespace weft::tcp {

using wire::Record;

namespace record {

constexpr Record::Type private_type(uint8_t number) noexcept {
    return static_cast<Record::Type>(static_cast<uint8_t>(Record::Type::first_private) + number);
}

// The value is the low half of the position up to which the sender has read.
inline constexpr Record::Type receipt = private_type(0);
// The value is the rail that carries the payload of the next bulk record.
inline constexpr Record::Type stripe = private_type(1);
// A dialler's first record. The address at which it listens follows.
inline constexpr Record::Type origin = private_type(2);
// The addresses at which the sender takes further rails follow.
inline constexpr Record::Type addresses = private_type(3);
// A connection that starts with this belongs to a link that exists: see join.hpp.
inline constexpr Record::Type join = private_type(4);
// So many bytes follow that mean nothing.
inline constexpr Record::Type padding = private_type(5);

} // namespace record

// Copying a payload of this size costs less than the system call that merging saves.
inline constexpr size_t inline_limit = 16 << 10;
inline constexpr size_t max_frame = inline_limit + 256;
// The sender may keep a bulk payload of this size by reference. Unless it is a reply, its receipt must then precede
// anything that the receiver's engine says about it.
inline constexpr size_t smallest_borrowed = 32 << 10;
// The receipt leaves at once if it covers this much. For less, a system call at each end costs more than a copy.
inline constexpr size_t prompt_receipt_size = 512 << 10;
// The same where the receiver awaits a receipt too. Each end might otherwise hold back the data that would carry the
// other's.
inline constexpr size_t mutual_receipt_size = 96 << 10;
inline constexpr size_t max_rails = 8;

static_assert(max_frame >= wire::max_frame);

} // namespace weft::tcp
