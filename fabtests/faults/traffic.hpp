// Traffic between ranks 0 and 1 that shows any loss, repeat or reordering, and the means of disturbing it.
#pragma once

#include "fabtests/faults/support.hpp"

namespace weft::suite {

class Traffic {
public:
    static Setup setup() { return {.caps = FI_TAGGED | FI_RMA | FI_ATOMIC, .order = FI_ORDER_SAS}; }

    explicit Traffic(const Node& n) : node_(n), window_(n, region_size) {
        window_.word() = 0;
        meet();
    }

    // Both ranks send messages of all protocols, write, read and add. `disturb` runs while those are under way.
    // Returns the seconds that it took from there on.
    double round(Callback<> disturb = {});

private:
    static constexpr size_t region_size = 3 * mib;

    const Node& node_;
    Window window_;
    Random random_;
    uint64_t rounds_ = 0;
};

// Resets this host's connections at both ends. Returns whether there were any.
bool reset_connections();
// The same, or else it skips the case.
void must_reset_connections();
// The bytes that an interface of this host has sent.
size_t bytes_sent_by(const std::string& interface);

} // namespace weft::suite
