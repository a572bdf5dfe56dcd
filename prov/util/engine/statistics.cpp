#include "prov/util/engine/statistics.hpp"

#include "src/log.hpp"

#include <cinttypes>

namespace weft {

void Statistics::log(const fi_provider* provider) const noexcept {
    WEFT_LOG(provider, FI_LOG_INFO, FI_LOG_EP_DATA,
             "endpoint totals: channels=%" PRIu64 " lost=%" PRIu64 " queued=%" PRIu64 " rendezvous=%" PRIu64
             " credit_stalls=%" PRIu64 " unexpected=%" PRIu64,
             channels_opened, channels_lost, queued_requests, rendezvous_sends, credit_stalls, unexpected_messages);
    const auto of = [&](Retry reason) { return retries[static_cast<size_t>(reason)]; };
    WEFT_LOG(provider, FI_LOG_INFO, FI_LOG_EP_DATA,
             "reasons for -FI_EAGAIN: no_link=%" PRIu64 " queue_full=%" PRIu64 " behind_queue=%" PRIu64
             " no_credit=%" PRIu64 " awaiting_completions=%" PRIu64 " link_full=%" PRIu64,
             of(Retry::no_link), of(Retry::queue_full), of(Retry::behind_queue), of(Retry::no_credit),
             of(Retry::awaiting_completions), of(Retry::link_full));
}

} // namespace weft
