// One visit of the library to this process: loaded, used by two endpoints, closed and unloaded.
#pragma once

#include <rdma/fabric.h>

namespace weft::guest {

struct Plan {
    const char* library;
    const char* provider;
    fi_ep_type type;
    fi_progress progress = FI_PROGRESS_MANUAL;
    bool misuse = false;         // also makes one call that must be refused
    void (*loaded)() = nullptr;  // runs after dlopen
    void (*in_use)() = nullptr;  // runs after the traffic, with everything open
    void (*stalled)() = nullptr; // runs again and again during a long wait
};

// The step that stopped the visit, if one did.
struct Ending {
    const char* step = nullptr;
    long error = 0;
};

// Makes no allocation of its own but the hints. What no failure excuses, such as wrong data or a hang, ends the
// process.
Ending visit(const Plan& plan);

[[noreturn, gnu::format(printf, 1, 2)]] void broken(const char* format, ...);

} // namespace weft::guest
