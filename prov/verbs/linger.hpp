// What is in a send queue is lost with its queue pair. So the streams of a closed endpoint go on in a thread until
// their peers' devices have everything, and the exit handler waits for those and for open endpoints.
#pragma once

#include <memory>

namespace weft::verbs {

class StreamSet;

// No stream of the set may have a link.
void linger(std::unique_ptr<StreamSet> streams) noexcept;
// At exit or unloading: waits for FI_PEER_TIMEOUT_MS at most.
void finish_sends() noexcept;

} // namespace weft::verbs
