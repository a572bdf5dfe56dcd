// What a provider offers, and how that is narrowed to a program's hints.
#pragma once

#include "src/extensions.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <rdma/fabric.h>
#include <string>

namespace weft {

// One type of endpoint at its best. Sizes are the most that a hint may ask for, caps and op_flags are all that work,
// and the mode bits, also those of mr_mode, are required. Names, keys and the threading, progress and AV models are
// left unset: every model is offered.
struct Offer {
    uint64_t mode;
    fi_tx_attr tx;
    fi_rx_attr rx;
    // tx_ctx_cnt and rx_ctx_cnt are limited by the domain's attributes.
    fi_ep_attr ep;
    fi_domain_attr domain;
    // Reported for tx.size and rx.size when the hints have none.
    size_t default_queue_size;
    // Capabilities that an entry has only if the hints ask for them.
    uint64_t on_request_caps;
    // Bits of mr_mode that aren't required, but that an entry keeps if the hints offer them.
    int preferred_mr_mode;
    // Whether a device can carry out RMA. An entry says so by FI_MR_ALLOCATED, if the hints allow what that takes.
    bool device_rma;
    // Reported in place of ep.protocol if the hints demand one of them.
    std::array<uint32_t, 3> protocol_aliases;

    uint64_t caps() const noexcept { return tx.caps | rx.caps | domain.caps; }
};

// The engine's FI_EP_RDM and FI_EP_MSG endpoints, with FI_LOCAL_COMM and FI_REMOTE_COMM.
Offer rdm_offer(uint32_t protocol);
Offer msg_offer(uint32_t protocol);
// What every DatagramEndpoint has.
Offer datagram_offer(uint32_t protocol, size_t payload);

// A program's hints, with every missing structure read as zeros. No hints at all accept every mode.
class Hints {
public:
    Hints(uint32_t version, const fi_info* hints) noexcept;

    const uint32_t version;
    const fi_info& info;
    const fi_tx_attr& tx;
    const fi_rx_attr& rx;
    const fi_ep_attr& ep;
    const fi_domain_attr& domain;
    const fi_fabric_attr& fabric;

    // From all four places.
    uint64_t caps() const noexcept { return info.caps | tx.caps | rx.caps | domain.caps; }
};

// The first requirement that the offer fails, such as "lacks FI_HMEM". Empty if there is none.
std::string first_mismatch(const Offer& offer, const Hints& hints);

// Sets the attributes of a zeroed entry from an offer that has no mismatch. Throws std::bad_alloc.
void fill_attributes(const Offer& offer, const Hints& hints, fi_info& entry);

// fi_tostr's text for a value or a set of flags.
std::string name_of(const void* value, fi_type type);

} // namespace weft
