#include "prov/shm/transport.hpp"

#include "prov/shm/name.hpp"
#include "prov/util/os/random.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

namespace weft::shm {
namespace {

// This many links stay hot even when idle: polling them costs less than having their peers ring the Bell.
constexpr size_t always_hot = 3;
constexpr unsigned idle_polls = 8192;
// After polling for this long without a sleep, an endpoint clears `sleeps`, so that its peers stop fencing.
constexpr unsigned ticks_until_awake = 4;

} // namespace

ShmTransport::ShmTransport(LinkEvents& events)
    : events_(events), segment_(make_sealed_memory("weft-segment", segment_size)),
      mapping_(segment_, 0, segment_size, Mapping::Access::read_write), pool_(cells()),
      directory_(settings::shm_socket_dir.get()), cookie_(random_value<uint64_t>()),
      cma_threshold_(settings::shm_cma_threshold.get()), uses_cma_(!settings::shm_disable_cma.get()) {
    mapping_.prefer_local_node(0, segment_size);
    bell_ = reinterpret_cast<Bell*>(mapping_.data()); // NOLINT(*-prefer-member-initializer)
    if (uses_cma_)
        grants_.emplace(events.region_table(), events.auth_key(), bell_->grants);
}

ShmTransport::~ShmTransport() {
    stop_listening();
    while (!lingering_.empty())
        delete &lingering_.pop_front();
}

Name ShmTransport::listen(const Name& wanted) {
    const std::string text = is_placeholder(wanted.c_str()) ? unique_name() : wanted.c_str();
    Name name(text.c_str(), text.size() + 1);
    listen_as(text);
    return name;
}

void ShmTransport::listen_as(const std::string& text) {
    const SocketAddress address(directory_, text);
    auto listener =
        std::make_unique<Listener>(events_.provider(), events_.reactor(), address.bind(), [this](Fd socket) {
            try {
                auto link = std::make_unique<ShmLink>(*this, std::move(socket), ShmLink::Role::acceptor);
                ShmLink& accepted = *link;
                events_.on_accepted(std::move(link));
                accepted.on_socket_ready();
            } catch (const Error& error) {
                notice(events_.provider(), FI_LOG_EP_CTRL, "turned a process away: %s", error.what());
            }
        });
    stop_listening();
    address_ = address;
    listener_ = std::move(listener);
}

void ShmTransport::stop_listening() noexcept {
    if (listener_ && !fork_guard_.inherited())
        address_->remove_file();
    listener_.reset();
}

std::unique_ptr<Link> ShmTransport::dial(const Name& peer, unsigned /*attempt*/) {
    return must_wait_to_dial() ? nullptr : dial_text(peer.c_str());
}

std::unique_ptr<Link> ShmTransport::dial_text(const std::string& text) {
    require(!must_wait_to_dial(), FI_EAGAIN, congested);
    return std::make_unique<ShmLink>(*this, SocketAddress(directory_, text).connect(), ShmLink::Role::dialler);
}

bool ShmTransport::introduce(const Fd& socket, size_t link_number, std::span<const int> descriptors) {
    const auto cookie_address = reinterpret_cast<uintptr_t>(&cookie_);
    const bool passed =
        shm::introduce(socket, {Introduction::expected_magic, link_number, cookie_address, cookie_}, descriptors);
    if (passed)
        congestion_.note_pass();
    else if (congestion_.note_refusal(coarse_now()))
        notice(events_.provider(), FI_LOG_EP_CTRL, "new local links must wait: %s", congested);
    return passed;
}

void ShmTransport::answer_later() noexcept {
    // A sleeping thread must arm again, with a deadline for the retry.
    if (!std::exchange(answers_due_, true))
        events_.wake_sleepers();
}

bool ShmTransport::copies_directly(size_t size, unsigned break_even) const noexcept {
    return uses_cma() && (cma_threshold_ != 0 ? size >= cma_threshold_ : kernel_copies_within(break_even));
}

// A kernel copy that took longer than a cached one has read from another core or from memory, at half cells' speed.
bool ShmTransport::cells_would_beat(size_t size, Clock::duration copying) const noexcept {
    return cma_threshold_ == 0 && copying > cached_copy_time(size);
}

void ShmTransport::note_long_send() noexcept {
    if (std::exchange(fan_out_poll_, polls_) != polls_)
        last_fan_out_ = std::exchange(fan_out_, 0);
    ++fan_out_;
}

bool ShmTransport::is_crowded() noexcept {
    constexpr unsigned many_links = 8;
    // A burst to more peers than a halo has is probably one round of an all-to-all, and the next round will be as wide.
    constexpr unsigned all_to_all = 32;
    const unsigned through_cells = last_fan_out_ >= all_to_all ? 1 : many_links;
    return (fan_out_poll_ == polls_ && fan_out_ > through_cells) || pool_.is_crowded();
}

size_t ShmTransport::next_number() {
    while (lowest_free_ < links_.size() && links_[lowest_free_])
        ++lowest_free_;
    if (lowest_free_ == links_.size())
        links_.push_back(nullptr);
    return lowest_free_;
}

void ShmTransport::add(ShmLink& link) noexcept {
    links_[link.number] = &link;
}

void ShmTransport::remove(ShmLink& link) noexcept {
    if (link.hot)
        remove_hot(*std::ranges::find(hot_, &link));
    List<ShmLink, InspectTag>::exclude(link);
    List<ShmLink, CoolingTag>::exclude(link);
    List<ShmLink, FullTag>::exclude(link);
    links_[link.number] = nullptr;
    lowest_free_ = std::min(lowest_free_, link.number);
}

void ShmTransport::keep_until_hang_up(std::unique_ptr<ControlSocket> control) noexcept {
    // Once the endpoint is closing, no cell is written again.
    if (!listener_ || fork_guard_.inherited())
        return;
    control->linger();
    lingering_.push_back(*control.release());
}

bool ShmTransport::poll_cold() noexcept {
    List<ShmLink, InspectTag> batch;
    while (!to_inspect_.empty())
        batch.push_back(to_inspect_.pop_front());
    for (uint64_t words = bell_->words.exchange(0); words != 0; words &= words - 1) {
        const auto word = static_cast<size_t>(std::countr_zero(words));
        for (uint64_t bits = bell_->links[word].exchange(0); bits != 0; bits &= bits - 1)
            for (size_t i = word * 64 + static_cast<size_t>(std::countr_zero(bits)); i < links_.size(); i += Bell::bits)
                if (links_[i] && links_[i]->introduced())
                    batch.include(*links_[i]);
    }
    bool worked = false;
    while (!batch.empty()) {
        if (ShmLink& link = batch.pop_front(); link.inspect()) {
            note_activity(link);
            worked = true;
        }
    }
    return worked;
}

void ShmTransport::note_activity(ShmLink& link) noexcept {
    link.active_at = polls_;
    if (link.hot || !link.introduced())
        return;
    cool_idle_links();
    if (hot_count_ == max_hot)
        return;
    link.hot = true;
    link.set_state(cold, false);
    hot_[hot_count_++] = &link;
}

void ShmTransport::remove_hot(ShmLink*& place) noexcept {
    place = hot_[--hot_count_];
    hot_[hot_count_] = nullptr;
}

void ShmTransport::cool_idle_links() noexcept {
    for (size_t i = hot_count_; i-- != 0 && hot_count_ > always_hot;) {
        ShmLink& link = *hot_[i];
        if (polls_ - link.active_at < idle_polls)
            continue;
        remove_hot(hot_[i]);
        link.hot = false;
        link.set_state(cold, true);
        cooling_.include(link);
        link.cooling_ticks = 0;
    }
}

void ShmTransport::tick(Time now) noexcept {
    pool_.tick(now);
    if (may_sleep_ && !events_.is_armed() && ++ticks_awake_ == ticks_until_awake)
        set_may_sleep(false);
    if (std::exchange(answers_due_, false))
        for (size_t i = 0; i != links_.size(); ++i) // NOLINT(*-loop-convert): a link may add another
            if (links_[i] && links_[i]->owes_introduction())
                links_[i]->on_socket_ready();
    // A peer that has yet to see `cold` writes without ringing. Its store is surely visible after one whole tick.
    for (ShmLink& link : cooling_) {
        inspect_soon(link);
        if (++link.cooling_ticks == 2)
            List<ShmLink, CoolingTag>::remove(link);
    }
    cool_idle_links();
    // Any peer can clear the bell's bits, so every link is looked at now and then.
    if (!links_.empty())
        if (ShmLink* link = links_[next_swept_++ % links_.size()]; link && link->introduced())
            inspect_soon(*link);
}

void ShmTransport::set_may_sleep(bool may_sleep) noexcept {
    may_sleep_ = may_sleep;
    // A link that finds room without ever filling its ring again would keep `wants_room` for good.
    for (ShmLink* link : links_)
        if (link)
            link->set_state(may_sleep ? sleeps : sleeps | wants_room, may_sleep);
}

bool ShmTransport::arm() noexcept {
    ticks_awake_ = 0;
    if (!may_sleep_) {
        set_may_sleep(true);
        // A peer may be sending just now, unaware that it must wake this side. So this sleep is a short one.
        if (!links_.empty())
            events_.reactor().wake_by(coarse_now());
    }
    events_.reactor().wake_by(pool_.next_deadline());
    if (answers_due_)
        events_.reactor().wake_by(coarse_now() + milliseconds(4));
    // A link with no cells of its own can only be waiting for those of the others.
    bool pool_is_short = false;
    for (const ShmLink& link : full_)
        pool_is_short |= link.lacks_cells();
    for (ShmLink* link : pool_is_short ? std::span(links_) : std::span<ShmLink*>())
        if (link && !link->lacks_cells())
            link->note_full();
    for (ShmLink& link : full_)
        link.ask_for_room();
    bell_->sleep_number.fetch_add(1);
    full_fence();

    bool idle = true;
    while (!full_.empty())
        idle &= !full_.pop_front().has_new_room();
    for (ShmLink& link : cooling_)
        inspect_soon(link);
    return !poll() && idle && to_inspect_.empty();
}

} // namespace weft::shm
