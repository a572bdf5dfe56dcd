#include "prov/tcp/closing_stream.hpp"

#include "src/log.hpp"

#include <climits>

namespace weft::tcp {

void ClosingStream::report_loss(const char* cause) const noexcept {
    notice(nullptr, FI_LOG_EP_CTRL, "a peer at %s may never get the last %zu bytes that were sent to it: %s",
           remains_.peer.data(), connected() ? at_risk_ : remains_.retention.size(), cause);
}

ClosingStream::Progress ClosingStream::serve() noexcept {
    const Progress progress = connected() ? transfer() : Progress::waiting;
    if (progress == Progress::done)
        return progress;
    const Time now = Clock::now();
    if (connected() && !is_silent(now)) {
        if (outage_)
            remains_.dialler->cancel();
        outage_.reset();
        return progress;
    }
    if (remains_.dialler)
        return resume(now);
    if (connected())
        report_loss(silent_network);
    return Progress::done;
}

ClosingStream::Progress ClosingStream::transfer() noexcept {
    size_t at_risk = 0;
    bool moved = false;
    for (size_t rail = 0; rail != max_rails && remains_.sockets[rail]; ++rail) {
        const Fd& socket = remains_.sockets[rail];
        const ssize_t discarded = recv(socket.get(), nullptr, INT_MAX, MSG_TRUNC);
        // A peer that has ended its side reads nothing more.
        if (discarded == 0)
            return Progress::done;
        const int error = discarded < 0 && !is_transient(errno) ? errno : remains_.retention.write(rail, socket.get());
        if (error == EFAULT) {
            at_risk_ = remains_.retention.unwritten();
            report_loss("the buffer of an unfinished operation could not be read");
            return Progress::done;
        }
        at_risk += bytes_at_risk(socket);
        // A socket that has been reset has nothing at risk, whatever it has lost.
        if (error != 0 || has_failed(socket)) {
            disconnect();
            return Progress::moving;
        }
        moved |= discarded > 0;
    }
    at_risk += remains_.retention.unwritten();
    moved |= std::exchange(at_risk_, at_risk) != at_risk;
    return at_risk == 0 ? Progress::done : moved ? Progress::moving : Progress::waiting;
}

bool ClosingStream::is_silent(Time now) noexcept {
    const milliseconds limit = remains_.dialler ? silence_limit(remains_.dialler->path_count()) : peer_timeout();
    bool silent = false;
    for (size_t rail = 0; rail != max_rails && remains_.sockets[rail]; ++rail)
        silent |= liveness_[rail].check(remains_.sockets[rail], now, limit) == LivenessCheck::Health::lost;
    return silent;
}

void ClosingStream::disconnect() noexcept {
    for (Fd& socket : remains_.sockets)
        if (const Fd closed = std::move(socket))
            set_abortive(closed, true);
    liveness_ = {};
}

ClosingStream::Progress ClosingStream::resume(Time now) noexcept {
    JoinDialler& dialler = *remains_.dialler;
    if (!outage_)
        outage_.emplace(dialler, now, remains_.patience);
    outage_->redial(now);
    if (std::optional<JoinDialler::Joined> joined = dialler.advance(now)) {
        if (!remains_.retention.rewind(joined->theirs.received))
            return Progress::done;
        remains_.sockets[0] = joined->join.release();
        set_abortive(remains_.sockets[0], false);
        set_keep_alive(remains_.sockets[0], false);
        outage_.reset();
        dialler.cancel();
        return Progress::moving;
    }
    if (dialler.challenged()) {
        disconnect();
        dialler.commit({.received = remains_.received, .end = remains_.retention.end()}, now);
        return Progress::moving;
    }
    if (!connected() && (dialler.path_count() == 0 || (dialler.refused() && !dialler.peer_is_busy())))
        return Progress::done;
    if (outage_->judge(now, connected()) == Outage::Verdict::waiting)
        return Progress::waiting;
    report_loss(silent_network);
    return Progress::done;
}

} // namespace weft::tcp
