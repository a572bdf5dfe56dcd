// What the engine offers and enforces. fi_getinfo advertises these very constants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rdma/fabric.h>

namespace weft::limits {

inline constexpr uint64_t tx_caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_SEND | FI_READ |
                                    FI_WRITE | FI_FENCE | FI_TRIGGER | FI_NAMED_RX_CTX | FI_HMEM;
inline constexpr uint64_t rx_caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_RECV | FI_REMOTE_READ |
                                    FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV | FI_MULTI_RECV |
                                    FI_TAGGED_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER |
                                    FI_HMEM;
inline constexpr uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;
inline constexpr uint64_t domain_caps = FI_AV_USER_ID;
// These change what plain calls do, so an entry has them only when the hints ask.
inline constexpr uint64_t on_request_caps = FI_SOURCE_ERR | FI_AV_USER_ID | FI_HMEM;

// A target runs one peer's operations in the order in which they were posted.
inline constexpr uint64_t msg_order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW |
                                      FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR |
                                      FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
                                      FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
// RMA that a device carries out can overtake a message which the target's engine has yet to look at.
inline constexpr uint64_t order_lost_on_device = FI_ORDER_RAS | FI_ORDER_WAS;

inline constexpr size_t max_msg_size = size_t{1} << 47;
// A larger read is streamed from live memory, so it may see a later write, or what the target does on a later message.
inline constexpr size_t max_order_war_size = 4096;
inline constexpr size_t inject_size = 4096;
inline constexpr size_t atomic_size = 4096;
// Up to this size a payload is copied through the transport's own memory, so its descriptor is not looked up.
inline constexpr size_t always_copied_size = 8192;
inline constexpr size_t iov_limit = 4;
inline constexpr size_t rma_iov_limit = 4;
inline constexpr size_t mr_iov_limit = 4;
inline constexpr size_t mr_key_size = 8;
inline constexpr size_t cq_data_size = 8;
inline constexpr size_t max_err_data = 256;
inline constexpr size_t name_size = FI_NAME_MAX;
inline constexpr size_t auth_key_size = 256;
inline constexpr size_t cm_data_size = 256;
inline constexpr size_t max_ep_contexts = 16;

// Queues grow on demand: these are the size reported by default, and the most that a hint may ask for.
inline constexpr size_t default_queue_size = 65536;
inline constexpr size_t max_queue_size = size_t{1} << 22;

} // namespace weft::limits
