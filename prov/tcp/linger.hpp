// Keeps the streams of links that have ended until their peers' kernels have all of them. A closed socket answers any
// input with a reset, which drops its output. One thread per process serves them, while there are any.
#pragma once

#include "prov/tcp/closing_stream.hpp"

namespace weft::tcp {

class Linger {
public:
    // Closes the sockets at once if nothing is at risk.
    static void keep(ClosingStream::Remains remains) noexcept;
    // At exit or unloading: waits for the streams, FI_PEER_TIMEOUT_MS at most. Later calls of keep() wait too.
    static void finish() noexcept;
};

} // namespace weft::tcp
