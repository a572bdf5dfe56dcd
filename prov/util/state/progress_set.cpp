#include "prov/util/state/progress_set.hpp"

#include <algorithm>

namespace weft {
namespace {

// Adds `member` and links it to each of `others`, or throws and does nothing.
template <class Member, class Other, class Link, class Unlink>
void add_and_link(std::vector<Member*>& members, Member& member, const std::vector<Other*>& others, Link link,
                  Unlink unlink) {
    members.push_back(&member);
    size_t linked = 0;
    try {
        for (; linked != others.size(); ++linked)
            link(*others[linked]);
    } catch (...) {
        while (linked != 0)
            unlink(*others[--linked]);
        members.pop_back();
        throw;
    }
}

} // namespace

void ProgressSet::add_source(Pollable& source) {
    const std::scoped_lock lock(mutex_);
    add_and_link(
        sources_, source, counters_, [&](Waitable& counter) { counter.link(source); },
        [&](Waitable& counter) { counter.unlink(source); });
}

void ProgressSet::remove_source(Pollable& source) noexcept {
    const std::scoped_lock lock(mutex_);
    sources_.erase(std::ranges::find(sources_, &source));
    for (Waitable* counter : counters_)
        counter->unlink(source);
}

void ProgressSet::wake_sources() noexcept {
    const std::scoped_lock lock(mutex_);
    for (Pollable* source : sources_)
        source->wake_watchers();
}

void ProgressSet::add_counter(Waitable& counter) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::find(counters_, &counter) == counters_.end())
        add_and_link(
            counters_, counter, sources_, [&](Pollable& source) { counter.link(source); },
            [&](Pollable& source) { counter.unlink(source); });
}

void ProgressSet::remove_counter(Waitable& counter) noexcept {
    const std::scoped_lock lock(mutex_);
    if (std::erase(counters_, &counter) != 0)
        for (Pollable* source : sources_)
            counter.unlink(*source);
}

} // namespace weft
