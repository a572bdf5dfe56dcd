// Turns a peer's queued requests, and the rendezvous that have had their CTS, into frames and bulk data.
#pragma once

#include "prov/util/engine/direct_initiator.hpp"
#include "prov/util/engine/ipc_copier.hpp"

namespace weft {

class RequestWriter {
public:
    struct Parts {
        Scheduler& scheduler;
        Stager& stager;
        IpcCopier& ipc;
        Transmitter& transmitter;
        DirectInitiator& direct;
    };

    explicit RequestWriter(const Parts& parts) noexcept
        : scheduler_(parts.scheduler), stager_(parts.stager), ipc_(parts.ipc), transmitter_(parts.transmitter),
          direct_(parts.direct) {}

    // Each writes one frame or piece of bulk data, if it can, and adds its size to `written`.
    WriteStep write_request(Channel& channel, size_t& written) noexcept;
    WriteStep write_rendezvous(Channel& channel, size_t& written) noexcept;
    // Returns whether the first request was an access that could be carried out without its target.
    bool bypass_full_link(Channel& channel) noexcept;

    // Why the request at the head of the queue has not started.
    static Retry obstacle(const Channel& channel, const Operation& operation) noexcept;

private:
    WriteStep start(Channel& channel, Operation& operation);
    WriteStep wait_for_credit(Channel& channel) noexcept;
    // Nothing if the operation is not for the device.
    static std::optional<WriteStep> start_on_device(Channel& channel, Operation& operation) noexcept;
    WriteStep start_message(Channel& channel, Operation& operation);
    WriteStep start_rendezvous(Channel& channel, Operation& operation, uint8_t flags);
    WriteStep start_write(Channel& channel, Operation& operation) noexcept;
    WriteStep start_read(Channel& channel, Operation& operation) noexcept;
    // A request's frame has been committed. Its payload follows as bulk data, unless the frame had it `whole`.
    WriteStep after_frame(Channel& channel, Operation& operation, bool whole) noexcept;
    WriteStep send_payload(Channel& channel, Operation& operation, wire::Stream stream, size_t& written) noexcept;
    void finish_request(Channel& channel, Operation& operation) noexcept;

    Scheduler& scheduler_;
    Stager& stager_;
    IpcCopier& ipc_;
    Transmitter& transmitter_;
    DirectInitiator& direct_;
};

} // namespace weft
