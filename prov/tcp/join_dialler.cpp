#include "prov/tcp/join_dialler.hpp"

#include "prov/util/base/error.hpp"
#include "src/log.hpp"

#include <algorithm>
#include <sys/epoll.h>

namespace weft::tcp {
namespace {

using Kind = Join::Kind;
using Purpose = Join::Purpose;

// For a note to reach the peer's kernel.
constexpr milliseconds longest_delivery(2000);
// A busy peer is waited for without limit only if the link needs it.
constexpr milliseconds longest_rail_attempt(10000);
constexpr milliseconds check_period(250);

milliseconds pause_after(unsigned failures, const Path& path, Purpose purpose, int error) noexcept {
    const auto doubling = [&](milliseconds first, milliseconds last) {
        return std::min(first * (1 << std::min(failures, 10U)), last);
    };
    if (purpose == Purpose::resume)
        return doubling(milliseconds(5), milliseconds(path.proven || path.direct ? 500 : 4000));
    const bool may_return = (path.proven || path.direct) && error != FI_EBUSY && error != ECONNREFUSED;
    return doubling(milliseconds(250), milliseconds(may_return ? 1000 : 256000));
}

} // namespace

JoinDialler JoinDialler::for_closing(std::chrono::microseconds round_trip) const {
    JoinDialler copy(key_, nullptr, nullptr);
    for (const PathState& state : paths_)
        copy.add_path(state.path);
    copy.longest_connect_ = milliseconds(60) + 4 * round_trip;
    copy.longest_pause_ = milliseconds(20);
    return copy;
}

void JoinDialler::note_proven(const SockAddr& local, const SockAddr& remote) noexcept {
    for (PathState& state : paths_) {
        if (same_host(state.path.source, local) && same_host(state.path.destination, remote)) {
            state.path.proven = true;
            state.failures = 0;
        }
    }
}

bool JoinDialler::is_dialling(size_t path) const noexcept {
    return std::ranges::find(attempts_, path, &Attempt::path) != attempts_.end();
}

const JoinDialler::Attempt* JoinDialler::find(Stage stage) const noexcept {
    const auto found = std::ranges::find(attempts_, stage, &Attempt::stage);
    return found != attempts_.end() ? &*found : nullptr;
}

void JoinDialler::reset() noexcept {
    attempts_.remove_if([](const Attempt& attempt) {
        return attempt.stage != Stage::committed || attempt.join.purpose() != Purpose::resume;
    });
    refused_ = false;
    pace_ = {};
    for (PathState& state : paths_) {
        state.retry_at = {};
        state.refused = false;
        state.failures = 0;
    }
}

void JoinDialler::dial(size_t path, Purpose purpose, Time now) noexcept {
    if (now < paths_[path].retry_at || is_dialling(path))
        return;
    try {
        const Path& way = paths_[path].path;
        std::list<Attempt> added;
        Attempt& attempt =
            added.emplace_back(Join(dial_from(way.source, way.destination, way.device), purpose), path, now);
        if (reactor_)
            attempt.watch.emplace(*reactor_, *handler_).set(attempt.join.socket(), EPOLLOUT);
        attempts_.splice(attempts_.end(), added);
    } catch (const Error& error) {
        note_failure(path, purpose, error.code() == FI_EINVAL ? FI_EHOSTUNREACH : error.code(), now);
    } catch (const std::bad_alloc&) {
        note_failure(path, purpose, FI_ENOMEM, now);
    }
}

void JoinDialler::note_failure(size_t path, Purpose purpose, int error, Time now) noexcept {
    PathState& state = paths_[path];
    WEFT_LOG(nullptr, FI_LOG_INFO, FI_LOG_EP_CTRL, "a connection did not join its link: %s", fi_strerror(error));
    if (error == FI_EINVAL)
        error = ECONNREFUSED;
    state.refused |= error == ECONNREFUSED;
    refused_ |= state.refused && state.path.proven;
    const milliseconds pause = std::max(pace_, pause_after(state.failures++, state.path, purpose, error));
    state.retry_at = now + std::min(pause, longest_pause_);
}

std::optional<Join::Terms> JoinDialler::step(Attempt& attempt, Time now) {
    Join& join = attempt.join;
    if (attempt.stage == Stage::connecting) {
        const int error = connect_result(join.socket());
        require(error == 0 || error == EINPROGRESS, error, "connect");
        if (error == 0) {
            join.send(Kind::request, key_);
            attempt.stage = Stage::requested;
            attempt.since = now;
            if (attempt.watch)
                attempt.watch->set(join.socket(), EPOLLIN);
        }
    }
    const Join::Note* note = attempt.stage != Stage::connecting ? join.receive() : nullptr;
    if (!note) {
        const auto waited = now - attempt.since;
        require(attempt.stage == Stage::connecting ? waited < longest_connect_
                                                   : waited < longest_delivery || bytes_queued(join.socket()) == 0,
                FI_ETIMEDOUT, "no answer");
        require(waited < longest_rail_attempt || join.purpose() == Purpose::resume || attempt.stage == Stage::committed,
                FI_ETIMEDOUT, "no answer");
        return {};
    }
    require(note->kind != Kind::unknown && join.authentic(key_), ECONNREFUSED, "it is not the peer");
    if (attempt.stage == Stage::committed && note->kind == Kind::acceptance)
        return note->terms;
    require(attempt.stage == Stage::requested && note->kind == Kind::challenge, FI_EBUSY, "it has declined");
    attempt.stage = Stage::challenged;
    refused_ = paths_[attempt.path].refused = false;
    return {};
}

std::optional<JoinDialler::Joined> JoinDialler::advance(Time now) noexcept {
    for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
        int failure = FI_ENOMEM;
        try {
            if (const std::optional<Join::Terms> theirs = step(*attempt, now)) {
                attempt->watch.reset();
                Joined joined{std::move(attempt->join), *theirs};
                attempts_.erase(attempt);
                return joined;
            }
            ++attempt;
            continue;
        } catch (const Error& error) {
            failure = error.code();
        } catch (const std::bad_alloc&) { // NOLINT(*-empty-catch): that is the default
        }
        note_failure(attempt->path, attempt->join.purpose(), failure, now);
        attempt = attempts_.erase(attempt);
    }
    return {};
}

std::optional<Purpose> JoinDialler::challenged() const noexcept {
    const Attempt* attempt = committed() ? nullptr : find(Stage::challenged);
    return attempt ? std::optional(attempt->join.purpose()) : std::nullopt;
}

void JoinDialler::commit(const Join::Terms& ours, Time now) noexcept {
    const auto attempt = std::ranges::find(attempts_, Stage::challenged, &Attempt::stage);
    try {
        attempt->join.send(Kind::proof, key_, ours);
        attempt->stage = Stage::committed;
        attempt->since = now;
    } catch (const std::exception&) {
        note_failure(attempt->path, attempt->join.purpose(), FI_ECONNRESET, now);
        attempts_.erase(attempt);
    }
}

bool JoinDialler::peer_is_busy() const noexcept {
    return std::ranges::any_of(attempts_, [&](const Attempt& attempt) {
        const Path& way = path(attempt.path);
        if (attempt.stage == Stage::requested)
            return (way.proven || way.direct) && !paths_[attempt.path].refused &&
                   bytes_queued(attempt.join.socket()) == 0;
        return attempt.stage != Stage::connecting;
    });
}

Time JoinDialler::next_deadline(Time now) const noexcept {
    Time deadline = now + check_period;
    for (const PathState& state : paths_)
        if (state.retry_at > now)
            deadline = std::min(deadline, state.retry_at);
    return deadline;
}

} // namespace weft::tcp
