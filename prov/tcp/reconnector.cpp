#include "prov/tcp/reconnector.hpp"

#include "prov/tcp/transport.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft::tcp {
namespace {

using Purpose = Join::Purpose;

constexpr size_t bulk_for_rails = 256 << 10;
// A peer that can't be dialled, and has reset its connection, is probably dead, which must be reported in 5 s.
constexpr milliseconds time_limit_without_path(3000);
constexpr std::chrono::microseconds longest_round_trip(500000);
constexpr milliseconds suspended_pace(2000);
constexpr std::chrono::minutes longest_suspension(10);
constexpr std::chrono::seconds between_moves(10);

size_t rail_limit() noexcept {
    return static_cast<size_t>(settings::tcp_max_rails.get());
}

bool shares_address(const Path& path, const SockAddr& local, const SockAddr& remote) noexcept {
    return same_host(path.source, local) || same_host(path.destination, remote);
}

bool is_on(const Path& path, const Rail& rail) noexcept {
    return same_host(path.source, rail.local) && same_host(path.destination, rail.remote);
}

} // namespace

Reconnector::Reconnector(TcpLink& link, TcpTransport& transport, const JoinKey& key,
                         const std::optional<SockAddr>& listener)
    : link_(link), transport_(transport), first_{.source = link.rails()[0].local,
                                                 .destination = listener.value_or(link.rails()[0].remote),
                                                 .proven = true},
      round_trip_(std::min(statistics_of(link.rails()[0].socket).least_round_trip, longest_round_trip)),
      dialler_(key, &transport.events().reactor(), this) {
    if (listener)
        dialler_.add_path(first_);
}

void Reconnector::on_addresses(std::vector<SockAddr> theirs) {
    const RailListeners* own = transport_.rail_listeners();
    if (std::exchange(has_addresses_, true) || !own)
        return;
    if (const Interface* interface = own->interface_at(first_.source))
        first_.direct = first_.destination.in_subnet(first_.source, interface->prefix_bits);
    for (const Path& path : own->paths_besides(first_, std::move(theirs)))
        dialler_.add_path(path);
    if (bulk_bytes_ >= bulk_for_rails)
        wake_at(coarse_now());
}

void Reconnector::on_bulk(size_t size) noexcept {
    if (bulk_bytes_ >= bulk_for_rails)
        return;
    bulk_bytes_ += size;
    if (bulk_bytes_ >= bulk_for_rails && dialler_.path_count() > 1)
        wake_at(coarse_now());
}

void Reconnector::wake_at(Time deadline) noexcept {
    due_ = deadline;
    transport_.schedule(*this);
}

void Reconnector::stop() noexcept {
    stopped_ = true;
    outage_.reset();
    dialler_.cancel();
}

void Reconnector::begin_outage(Time now, milliseconds time_limit) noexcept {
    if (!outage_)
        outage_.emplace(dialler_, now, time_limit);
}

void Reconnector::on_break(int error) noexcept {
    const Time now = coarse_now();
    milliseconds time_limit = peer_timeout();
    if (error == ECONNRESET || error == ECONNABORTED || error == EPIPE) {
        if (dialler_.path_count() == 0 || !dialler_.path(0).proven)
            time_limit = std::min(time_limit, time_limit_without_path);
    } else if (link_.rails().size() == 1) {
        // Keep-alive probes have gone unanswered for half of the timeout.
        time_limit /= 2;
    }
    WEFT_LOG(transport_.events().provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "resuming the link to %s: %s",
             describe_origin(link_).data(), fi_strerror(error));
    silent_ |= interfaces_of(link_.rails().timed_out());
    link_.disconnect();
    if (!stopped_)
        begin_outage(now, time_limit);
    advance(now);
}

void Reconnector::review_silence(Time now) noexcept {
    const RailMask silent = link_.rails().silent(now, silence_limit(dialler_.path_count()));
    silent_ = interfaces_of(silent);
    was_silent_ = silent != 0;
    if (was_silent_) {
        begin_outage(now, peer_timeout());
    } else if (outage_) {
        outage_.reset();
        dialler_.reset();
    }
}

void Reconnector::check(Time now) noexcept {
    if (stopped_ || link_.rails().empty())
        return;
    review_silence(now);
    advance(now);
}

void Reconnector::tick(Time now) noexcept {
    if (now >= due_)
        advance(now);
}

void Reconnector::advance(Time now) noexcept {
    if (link_.has_ended())
        stop();
    if (outage_)
        outage_->redial(now);
    else if (!stopped_)
        add_rails(now);
    while (std::optional<JoinDialler::Joined> joined = dialler_.advance(now))
        take(joined->join, joined->theirs);
    while (const std::optional<Purpose> purpose = dialler_.challenged())
        answer_challenge(*purpose, now);
    if (outage_)
        judge(now);
    if (!outage_ && dialler_.idle())
        return List<Reconnector>::exclude(*this);
    wake_at(outage_ ? outage_->next_deadline(now) : dialler_.next_deadline(now));
}

void Reconnector::judge(Time now) noexcept {
    const Outage::Verdict verdict = outage_->judge(now, !link_.rails().empty());
    if (verdict == Outage::Verdict::dead)
        return link_.end(FI_ECONNRESET, peer_died);
    if (verdict != Outage::Verdict::unreachable)
        return;
    dialler_.set_pace(std::min(peer_timeout() / 4, suspended_pace));
    if (suspended_at_) {
        if (now - *suspended_at_ >= longest_suspension)
            link_.end(FI_ETIMEDOUT, silent_network);
        return;
    }
    suspended_at_ = now;
    link_.disconnect();
    if (!stopped_)
        transport_.events().on_unreachable(link_, FI_ETIMEDOUT, silent_network);
}

// Each interface carries one rail. A first connection between two subnets may use any, so it keeps none from the rest.
bool Reconnector::is_free(const Path& path) const noexcept {
    const RailSet& rails = link_.rails();
    for (size_t index = 0; index != rails.size(); ++index) {
        const Rail& rail = rails[index];
        if (shares_address(path, rail.local, rail.remote) && (first_.direct || !path.direct || !is_on(first_, rail)))
            return false;
    }
    for (size_t index = 0; index != dialler_.path_count(); ++index)
        if (const Path& other = dialler_.path(index);
            dialler_.is_dialling(index) && shares_address(path, other.source, other.destination))
            return false;
    return rails.size() < rail_limit();
}

void Reconnector::add_rails(Time now) noexcept {
    const RailSet& rails = link_.rails();
    if (!key().dialled || dialler_.path_count() < 2 || rails.empty() || bulk_bytes_ < bulk_for_rails)
        return;
    const size_t quickest = rails.size() > 1 && now >= next_move_ ? rails.quickest() : 0;
    for (size_t index = 0; index != dialler_.path_count(); ++index) {
        if (is_free(dialler_.path(index))) {
            dialler_.dial(index, Purpose::rail, now);
        } else if (quickest != 0 && is_on(dialler_.path(index), rails[quickest])) {
            next_move_ = now + between_moves;
            dialler_.dial(index, Purpose::resume, now);
        }
    }
}

Join::Claims Reconnector::own_claims() const noexcept {
    return {link_.received(), link_.position(), epoch_, link_.rails().size()};
}

// Connections that are only silent are kept until now, because the kernel may yet get their bytes through.
void Reconnector::answer_challenge(Purpose purpose, Time now) noexcept {
    if (purpose == Purpose::rail && link_.rails().size() >= rail_limit())
        return dialler_.cancel();
    if (purpose == Purpose::resume && !link_.rails().empty()) {
        if (outage_)
            review_silence(now);
        if (!dialler_.challenged())
            return;
        link_.disconnect();
        if (stopped_)
            return;
    }
    dialler_.commit(own_claims(), now);
    if (purpose == Purpose::resume)
        begin_outage(now, peer_timeout());
}

uint64_t Reconnector::on_request() noexcept {
    if (outage_)
        outage_->note_life(coarse_now());
    return epoch_;
}

void Reconnector::on_proof(Join& join, const Join::Claims& theirs, uint64_t epoch) {
    const size_t rails = link_.rails().size();
    // A proof from before the last resumption has a stale position.
    bool acceptable = epoch == epoch_;
    if (join.purpose() == Purpose::rail)
        acceptable &= !key().dialled && !outage_ && theirs.epoch == epoch_ && rails != 0 && theirs.rail == rails &&
                      rails < rail_limit();
    else
        acceptable &= !(key().dialled && rails == 0 && dialler_.committed());
    if (acceptable && join.purpose() == Purpose::resume) {
        const Time now = coarse_now();
        silent_ |= interfaces_of(link_.rails().silent(now, silence_limit(dialler_.path_count())));
        link_.disconnect();
        dialler_.cancel();
        if (!stopped_) {
            begin_outage(now, peer_timeout());
            wake_at(now);
        }
    }
    if (!acceptable || link_.has_ended())
        return join.send(Join::Kind::declined, key());
    join.send(Join::Kind::acceptance, key(), own_claims());
    take(join, theirs);
}

// A path that drops only large packets lets every handshake through, and no data.
bool Reconnector::is_stuck(const Join::Claims& theirs, Time now) noexcept {
    if (std::exchange(stuck_at_, theirs.received) != theirs.received || is_suspended())
        stuck_since_.reset();
    if (!std::exchange(was_silent_, false))
        return false;
    if (!stuck_since_)
        stuck_since_ = now;
    return now - *stuck_since_ >= peer_timeout();
}

void Reconnector::take(Join& join, const Join::Claims& theirs) noexcept {
    const Time now = coarse_now();
    const bool resumes = join.purpose() == Purpose::resume;
    if (resumes && is_stuck(theirs, now))
        return link_.end(FI_ETIMEDOUT, "the network lets connections through, but no data; check its MTU");
    if (resumes && !link_.rewind(theirs))
        return link_.end(FI_ECONNABORTED, "it asked to resume at a position that it can't have reached");
    if (resumes)
        epoch_ = join.epoch();
    if (!link_.attach(join.release())) {
        link_.disconnect();
        dialler_.cancel();
        if (!stopped_)
            begin_outage(now, peer_timeout());
        return wake_at(now);
    }
    const size_t index = link_.rails().size() - 1;
    const Rail& rail = link_.rails()[index];
    WEFT_LOG(transport_.events().provider(), FI_LOG_INFO, FI_LOG_EP_CTRL, "rail %zu leads to %s", index,
             peer_host(rail.socket).data());
    dialler_.note_proven(rail.local, rail.remote);
    if (resumes) {
        outage_.reset();
        dialler_.reset();
        // The first path is taken back even if only small messages flow.
        if (!is_on(first_, rail))
            bulk_bytes_ = bulk_for_rails;
        if (std::exchange(suspended_at_, std::nullopt))
            transport_.events().on_reachable(link_);
        add_rails(now);
        wake_at(now);
    }
    report_changes(RailMask{1} << index);
}

uint32_t Reconnector::interfaces_of(RailMask rails) const noexcept {
    uint32_t interfaces = 0;
    for (size_t rail = 0; rail != link_.rails().size(); ++rail) {
        // An interface goes by the number of its first path.
        for (size_t path = 0; (rails >> rail & 1) != 0 && path != dialler_.path_count(); ++path) {
            if (same_host(dialler_.path(path).source, link_.rails()[rail].local)) {
                interfaces |= 1U << path;
                break;
            }
        }
    }
    return interfaces;
}

size_t Reconnector::describe_rails(std::span<Link::RailState> states) const noexcept {
    const RailListeners* own = transport_.rail_listeners();
    size_t count = 0;
    const auto add = [&](const SockAddr& local, const SockAddr& remote, bool failed) {
        const Interface* interface = own ? own->interface_at(local) : nullptr;
        if (count != states.size())
            states[count++] = {&local, &remote, interface ? std::string_view(interface->name) : "", failed};
    };
    const RailSet& rails = link_.rails();
    for (size_t rail = 0; rail != rails.size(); ++rail)
        if ((interfaces_of(RailMask{1} << rail) & silent_) == 0)
            add(rails[rail].local, rails[rail].remote, false);
    for (size_t path = 0; path != dialler_.path_count(); ++path)
        if (((lost_ | silent_) >> path & 1) != 0)
            add(dialler_.path(path).source, dialler_.path(path).destination, true);
    return count;
}

void Reconnector::report_changes(RailMask added) noexcept {
    const uint32_t working = interfaces_of(added);
    const uint32_t lost = (lost_ | std::exchange(silent_, 0)) & ~working;
    const uint32_t changed = lost ^ std::exchange(lost_, lost);
    const RailListeners* own = transport_.rail_listeners();
    for (size_t path = 0; own && path != dialler_.path_count(); ++path) {
        const Interface* interface = own->interface_at(dialler_.path(path).source);
        if ((changed >> path & 1) == 0 || !interface)
            continue;
        if ((lost >> path & 1) != 0)
            notice(transport_.events().provider(), FI_LOG_EP_CTRL,
                   "%s no longer reaches %s; its traffic has moved to other interfaces", interface->name.c_str(),
                   describe_origin(link_).data());
        else
            notice(transport_.events().provider(), FI_LOG_EP_CTRL, "%s reaches %s again", interface->name.c_str(),
                   describe_origin(link_).data());
    }
}

} // namespace weft::tcp
