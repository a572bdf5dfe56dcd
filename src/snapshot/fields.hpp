// The names of the counters, which are the same in fi_top's JSON, for Prometheus and in fi_profile(3).
#pragma once

#include "src/snapshot/records.hpp"

namespace weft::snapshot {

template <class Record>
struct Field {
    const char* name;
    uint64_t Record::*member;
    // A total only grows. The others are levels.
    bool total;
    const char* help;
};

inline constexpr auto traffic_fields = std::to_array<Field<Traffic>>({
    {"sent_messages", &Traffic::sent_messages, true, "Messages sent"},
    {"sent_bytes", &Traffic::sent_bytes, true, "Bytes of messages sent"},
    {"received_messages", &Traffic::received_messages, true, "Messages that have arrived"},
    {"received_bytes", &Traffic::received_bytes, true, "Bytes of messages that have arrived"},
    {"rma_operations", &Traffic::rma_operations, true, "Reads, writes and atomics started"},
    {"rma_bytes", &Traffic::rma_bytes, true, "Bytes of reads, writes and atomics started"},
});

inline constexpr auto counter_fields = std::to_array<Field<Counters>>({
    {"posted_receives", &Counters::posted_receives, false, "Receives that wait for a message"},
    {"unexpected_messages", &Counters::unexpected_messages, false, "Messages that wait for a receive"},
    {"queued_operations", &Counters::queued_operations, false, "Operations that have yet to start"},
    {"operations_in_flight", &Counters::operations_in_flight, false, "Started operations that wait for their peer"},
    {"links", &Counters::links, false, "Open links"},
    {"budget_bytes_used", &Counters::budget_bytes_used, false, "Bytes charged to FI_UNEXPECTED_BYTES"},
    {"budget_bytes", &Counters::budget_bytes, false, "The present limit of FI_UNEXPECTED_BYTES"},
    {"budget_messages_used", &Counters::budget_messages_used, false, "Messages charged to FI_UNEXPECTED_MESSAGES"},
    {"budget_messages", &Counters::budget_messages, false, "The present limit of FI_UNEXPECTED_MESSAGES"},
    {"rendezvous_bytes_waiting", &Counters::rendezvous_bytes_waiting, false,
     "Bytes of unexpected messages that stay with their senders for want of budget"},
    {"links_opened", &Counters::links_opened, true, "Links made"},
    {"links_lost", &Counters::links_lost, true, "Links that broke"},
    {"requests_queued", &Counters::requests_queued, true, "Operations that could not start at once"},
    {"rendezvous_sends", &Counters::rendezvous_sends, true, "Messages sent by rendezvous"},
    {"credit_stalls", &Counters::credit_stalls, true, "Times that a send ran out of credit"},
    {"unexpected_arrivals", &Counters::unexpected_arrivals, true, "Messages that came before their receive"},
    {"gpu_to_host_bytes", &Counters::gpu_to_host_bytes, true, "Bytes staged from GPU memory to the host"},
    {"host_to_gpu_bytes", &Counters::host_to_gpu_bytes, true, "Bytes staged from the host to GPU memory"},
    {"gpu_ipc_bytes", &Counters::gpu_ipc_bytes, true, "Bytes copied straight from local peers' GPU memory"},
});

inline constexpr auto peer_fields = std::to_array<Field<Peer>>({
    {"credit_messages", &Peer::credit_messages, false, "Messages that the peer has room for"},
    {"credit_bytes", &Peer::credit_bytes, false, "Bytes that the peer has room for"},
    {"queued_operations", &Peer::queued_operations, false, "Operations to the peer that have yet to start"},
    {"operations_in_flight", &Peer::operations_in_flight, false, "Started operations that wait for the peer"},
    {"unexpected_messages", &Peer::unexpected_messages, false, "Messages from the peer that wait for a receive"},
    {"unexpected_bytes", &Peer::unexpected_bytes, false, "Bytes from the peer that are charged to the budget"},
});

} // namespace weft::snapshot
