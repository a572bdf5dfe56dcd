#include "prov/tcp/rail_set.hpp"

#include <algorithm>
#include <sys/epoll.h>

namespace weft::tcp {
namespace {

// A rail must be able to run ahead while the others have their turn.
constexpr int reordering_room = 2 << 20;
// A rail that answers keep-alive probes is heard from every second.
constexpr milliseconds probed_silence(2000);
constexpr std::chrono::microseconds noticeable_delay(200);

} // namespace

void RailSet::add(Fd socket, uint32_t events) {
    auto rail = std::make_unique<Rail>();
    rail->socket = std::move(socket);
    rail->watch.emplace(reactor_, handler_).set(rail->socket, events);
    if (size_ == 1) {
        scheduler_ = std::make_unique<RailScheduler>();
        widen_receive_buffer(rails_[0]->socket, reordering_room);
    }
    if (size_ != 0)
        widen_receive_buffer(rail->socket, reordering_room);
    rails_[size_++] = std::move(rail);
}

void RailSet::note_addresses(size_t index) noexcept {
    Rail& rail = *rails_[index];
    rail.local = local_address(rail.socket);
    rail.remote = peer_address(rail.socket);
}

void RailSet::abort() noexcept {
    for (const Fd& socket : release())
        if (socket)
            set_abortive(socket, true);
}

std::array<Fd, max_rails> RailSet::release() noexcept {
    std::array<Fd, max_rails> sockets;
    for (size_t rail = 0; rail != size_; ++rail) {
        rails_[rail]->watch.reset();
        sockets[rail] = std::move(rails_[rail]->socket);
        rails_[rail].reset();
    }
    size_ = 0;
    scheduler_.reset();
    return sockets;
}

void RailSet::watch(RailMask readable, RailMask writable) noexcept {
    for (size_t index = 0; index != size_; ++index)
        if (Rail& rail = *rails_[index]; rail.watch)
            rail.watch->set(rail.socket, (readable >> index & 1) * EPOLLIN | (writable >> index & 1) * EPOLLOUT);
}

bool RailSet::any_failed() const noexcept {
    return std::ranges::any_of(all(), [](const auto& rail) { return has_failed(rail->socket); });
}

RailMask RailSet::silent(Time now, milliseconds patience) noexcept {
    RailMask mask = 0;
    for (size_t index = 0; index != size_; ++index)
        if (Rail& rail = *rails_[index]; rail.liveness.check(rail.socket, now, patience) == LivenessCheck::Health::lost)
            mask |= RailMask{1} << index;
    return mask;
}

RailMask RailSet::timed_out() const noexcept {
    RailMask mask = 0;
    for (size_t rail = 1; rail < size_; ++rail)
        mask |= RailMask{statistics_of(rails_[rail]->socket).silence >= probed_silence} << rail;
    return mask;
}

size_t RailSet::bytes_queued() const noexcept {
    size_t bytes = 0;
    for (const auto& rail : all())
        bytes += tcp::bytes_queued(rail->socket);
    return bytes;
}

size_t RailSet::bytes_at_risk() const noexcept {
    size_t bytes = 0;
    for (const auto& rail : all())
        bytes += tcp::bytes_at_risk(rail->socket);
    return bytes;
}

size_t RailSet::quickest() const noexcept {
    const auto round_trip = [&](size_t rail) { return statistics_of(rails_[rail]->socket).least_round_trip; };
    size_t quickest = 0;
    const auto lead = round_trip(0);
    auto bound = std::min(lead / 2, lead - noticeable_delay);
    for (size_t rail = 1; rail < size_; ++rail) {
        if (const auto time = round_trip(rail); time < bound) {
            bound = time;
            quickest = rail;
        }
    }
    return quickest;
}

std::optional<RailScheduler::Chunk> RailSet::schedule(const Output& output, size_t left, size_t total) noexcept {
    const Time now = Clock::now();
    const bool measuring = scheduler_->wants_measurements(now);
    std::array<size_t, max_rails> queued{};
    for (size_t rail = 0; rail != size_; ++rail) {
        queued[rail] = tcp::bytes_queued(rails_[rail]->socket) + output.unwritten(rail);
        if (measuring)
            scheduler_->measure(rail, statistics_of(rails_[rail]->socket), queued[rail]);
    }
    return scheduler_->choose(std::span(queued).first(size_), left, total, now);
}

} // namespace weft::tcp
