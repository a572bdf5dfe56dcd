// Writes all that a channel has to send. Control frames go first; requests, rendezvous data and replies take turns.
#pragma once

#include "prov/util/engine/request_writer.hpp"
#include "prov/util/engine/target.hpp"

namespace weft {

class ChannelWriter {
public:
    // What a flush left undone.
    enum class Backlog : uint8_t {
        // Nothing, or only what waits for a frame from the peer.
        none,
        // It waits for room on the link, or for bytes to depart.
        blocked,
        // It stopped to let input be read.
        ready,
    };

    ChannelWriter(const RequestWriter::Parts& parts, Target& target) noexcept
        : transmitter_(parts.transmitter), target_(target), requests_(parts) {}

    // `worked` is set if it did anything.
    Backlog flush(Channel& channel, Urgency urgency, bool& worked) noexcept;

private:
    WriteStep write_next(Channel& channel, size_t& written) noexcept;

    Transmitter& transmitter_;
    Target& target_;
    RequestWriter requests_;
};

} // namespace weft
