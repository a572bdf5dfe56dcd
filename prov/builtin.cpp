// The one list of built-in providers.
#include "src/builtin.hpp"

#include "prov/hook/hook.hpp"

// In order of preference: auto, verbs, tcp, shm, udp. Hooks follow.
fi_provider* const weft::builtin_providers[] = {
    &hook::trace_provider,
    &hook::perf_provider,
    nullptr,
};
