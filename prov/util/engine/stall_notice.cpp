#include "prov/util/engine/stall_notice.hpp"

#include "src/log.hpp"
#include "src/rank.hpp"
#include "src/settings.hpp"
#include "src/snapshot/explain.hpp"

#include <unistd.h>

namespace weft {
namespace {

// Ages are rounded, so the start of one wait differs by this much between snapshots.
constexpr milliseconds rounding(3);
constexpr size_t max_sentences = 3;

} // namespace

StallNotice::StallNotice() noexcept : patience_(settings::stall_notice_ms.get()) {}

void StallNotice::check(const fi_provider* provider, const snapshot::Endpoint& endpoint, Time now) {
    if (patience_ == milliseconds(0))
        return;
    deadline_ = Time::max();
    const Time told_before = told_until_;
    const auto is_news = [&](const snapshot::Entry& entry) {
        return snapshot::is_awaited(entry) && now - milliseconds(entry.age_ms) > told_before + rounding;
    };
    for (const snapshot::Entry& entry : endpoint.entries) {
        const Time since = now - milliseconds(entry.age_ms);
        if (is_news(entry) && now - since >= patience_)
            told_until_ = std::max(told_until_, since);
        else if (is_news(entry))
            deadline_ = std::min(deadline_, since + patience_ + rounding);
    }
    if (told_until_ == told_before)
        return;

    std::vector<snapshot::Process> processes(1, {.pid = getpid(), .rank = launcher_rank()});
    auto& entries = processes[0].endpoints.emplace_back(snapshot::Observed{endpoint}).entries;
    std::erase_if(entries, [&](const snapshot::Entry& entry) { return entry.is_wait() && !is_news(entry); });
    const std::vector<std::string> sentences = snapshot::explain(processes, static_cast<uint64_t>(patience_.count()));
    for (size_t index = 0; index != std::min(sentences.size(), max_sentences); ++index)
        notice(provider, FI_LOG_EP_DATA, "%s", sentences[index].c_str());
}

} // namespace weft
