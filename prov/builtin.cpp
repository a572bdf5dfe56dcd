// The one list of built-in providers.
#include "src/builtin.hpp"

#include "config.h"
#include "prov/auto/provider.hpp"
#include "prov/hook/hook.hpp"
#include "prov/shm/provider.hpp"
#include "prov/tcp/provider.hpp"
#include "prov/udp/provider.hpp"
#include "prov/verbs/provider.hpp"

// In order of preference: auto, verbs, tcp, shm, udp. Hooks follow.
fi_provider* const weft::builtin_providers[] = {
#if WEFT_WITH_AUTO
    &automatic::provider,
#endif
#if WEFT_WITH_VERBS
    &verbs::provider,
#endif
#if WEFT_WITH_TCP
    &tcp::provider,
#endif
#if WEFT_WITH_SHM
    &shm::provider,
#endif
#if WEFT_WITH_UDP
    &udp::provider,
#endif
    &hook::trace_provider, &hook::perf_provider, nullptr,
};
