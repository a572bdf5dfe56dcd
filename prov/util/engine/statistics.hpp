// What an engine counts. Nothing is counted on the path of a small message that finds its receive.
#pragma once

#include "src/snapshot/records.hpp"

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

namespace weft {

using snapshot::Retry;

struct Statistics {
    void count(Retry reason) noexcept { ++retries[static_cast<size_t>(reason)]; }
    // At info level.
    void log(const fi_provider* provider) const noexcept;

    uint64_t channels_opened = 0;
    uint64_t channels_lost = 0;
    uint64_t queued_requests = 0;
    uint64_t rendezvous_sends = 0;
    uint64_t credit_stalls = 0;
    uint64_t unexpected_messages = 0;
    struct {
        uint64_t bytes_to_host = 0;
        uint64_t bytes_from_host = 0;
        uint64_t bytes_by_ipc = 0;
    } gpu;
    std::array<uint64_t, snapshot::retry_names.size()> retries{};
    // Without what the open channels have carried.
    snapshot::TrafficByRoute routes{};
};

} // namespace weft
