// How a link that carries plain bytes delimits frames and bulk data. tcp, verbs and the link to oneself all use it.
#pragma once

#include "prov/util/engine/wire.hpp"

namespace weft::wire {

struct Record {
    enum class Type : uint8_t {
        frame = 1,
        // Bulk data, one for each Stream.
        request,
        rendezvous,
        reply,
        acknowledgement,
        goodbye,
        // A transport may define its own from here on.
        first_private = 16,
    };

    // "Wf" and the version of this framing. A stranger fails at its first bytes.
    static constexpr std::array<uint8_t, 3> expected_magic{'W', 'f', 2};

    static constexpr Type type_of(Stream stream) noexcept {
        return static_cast<Type>(static_cast<uint8_t>(Type::request) + static_cast<uint8_t>(stream));
    }

    bool is_bulk() const noexcept { return type >= Type::request && type <= Type::reply; }
    Stream stream() const noexcept {
        return static_cast<Stream>(static_cast<uint8_t>(type) - static_cast<uint8_t>(Type::request));
    }

    std::array<uint8_t, 3> magic = expected_magic;
    Type type{};
    // The size of what follows, or an acknowledgement's count.
    uint32_t value = 0;
};

static_assert(sizeof(Record) == 8 && Record::type_of(Stream::reply) == Record::Type::reply);

} // namespace weft::wire
