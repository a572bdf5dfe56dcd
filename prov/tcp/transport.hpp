// The tcp transport of one endpoint. While one peer does all the talking its socket is read directly, and otherwise
// sockets are read when epoll says so. uring.hpp has the alternative.
#pragma once

#include "prov/tcp/flusher.hpp"
#include "prov/tcp/link.hpp"
#include "prov/tcp/rail_listeners.hpp"
#include "prov/tcp/read_pacer.hpp"

namespace weft::tcp {

// Those that links may use.
enum class Networks : uint8_t { own, all };

class TcpTransport final : public Transport {
public:
    explicit TcpTransport(LinkEvents& events, Networks networks = Networks::own);

    Name listen(const Name& wanted) override;
    std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) override;
    // Makes a link of a socket that is connected already. It ends with that socket.
    std::unique_ptr<Link> adopt(Fd socket);

    bool poll() noexcept override {
        bool worked = flush();
        if (uring_)
            worked |= uring_->poll(hot_ != nullptr);
        if (links_.empty() || pacer_.step(Clock::now))
            return worked;
        return (hot_ && read_hot()) || worked;
    }

    bool is_pausing() const noexcept override { return pacer_.is_pausing(); }

    // The part of a poll that makes no system call unless there is work.
    bool flush() noexcept {
        ++polls_;
        end_burst();
        return (!held_.empty() || !stalled_.empty() || !borrowers_.empty()) && catch_up();
    }

    void tick(Time now) noexcept override;
    PollBudget poll_budget() const noexcept override {
        return (hot_ && !pacer_.is_pacing()) || uring_replaces_epoll() ? PollBudget{16, 16} : PollBudget{1, 1};
    }
    bool arm() noexcept override;
    void drain() noexcept override;
    uint64_t polls_since_input() const noexcept { return polls_ - heard_at_; }
    bool needs_polls() const noexcept { return has_links() || uring_; }
    bool has_links() const noexcept { return !links_.empty(); }

    // For links.
    LinkEvents& events() const noexcept { return events_; }
    Flusher& flusher() const noexcept { return *flusher_; }
    // Asked of each send: whether there has been another, on any link or by this thread, since the last poll.
    bool continues_burst() noexcept {
        if (burst_)
            return true;
        burst_ = &SendingThread::of_this_thread();
        return burst_->join_burst();
    }
    void add(TcpLink& link) noexcept;
    void remove(TcpLink& link) noexcept;
    void flush_at_next_poll(TcpLink& link) noexcept { held_.include(link); }
    void retry_soon(TcpLink& link) noexcept { stalled_.include(link); }
    void review_soon(TcpLink& link) noexcept { borrowers_.include(link); }
    void note_written(TcpLink& link) noexcept;
    void note_input(TcpLink& link, bool may_turn_hot) noexcept;
    // Null if epoll is to watch the socket's input.
    std::unique_ptr<Feed> feed(const Fd& socket, Feed::Reader& reader) noexcept;
    bool uring_replaces_epoll() const noexcept { return uring_ && uring_->replaces_epoll(); }
    // Where the listener is bound, which may be the wildcard.
    const SockAddr& listening() const noexcept { return listening_; }
    JoinListener& joins() noexcept { return joins_; }
    // Opens the listeners at the first call. Null if there are to be no further rails.
    const RailListeners* open_rail_listeners() noexcept;
    const RailListeners* rail_listeners() const noexcept;
    void schedule(Reconnector& reconnector) noexcept;
    // Of the established link that has this JoinKey.
    Reconnector* find(uint64_t id, bool dialled) noexcept;

private:
    void end_burst() noexcept {
        if (burst_)
            std::exchange(burst_, nullptr)->end_burst();
    }

    Time next_deadline() noexcept;
    bool catch_up() noexcept;
    void note_heard() noexcept;
    bool read_hot() noexcept;

    uint64_t polls_ = 1;
    // The thread of the first send since the last poll, if there has been one.
    SendingThread* burst_ = nullptr;
    List<TcpLink, HeldTag> held_;
    // The engine has refused their input, or they have sockets to close.
    List<TcpLink, StalledTag> stalled_;
    // Sends wait for the receipts of their borrowed payloads.
    List<TcpLink, BorrowerTag> borrowers_;
    TcpLink* hot_ = nullptr;
    TcpLink* last_heard_ = nullptr;
    uint64_t heard_at_ = 0;
    // Of the hot link, in a row.
    unsigned empty_reads_ = 0;
    ReadPacer pacer_;
    // These are connecting, or have written since they were last found idle.
    List<TcpLink, SuspectTag> suspects_;
    Time next_check_;
    milliseconds timeout_;
    milliseconds check_period_;
    List<Reconnector> reconnecting_;
    List<TcpLink> links_;
    LinkEvents& events_;
    Flusher::Handle flusher_;
    // Opened for the first link.
    std::unique_ptr<Uring> uring_;
    bool uring_tried_ = false;
    Networks networks_;
    SockAddr listening_;
    std::unique_ptr<Listener> listener_;
    JoinListener joins_;
    std::unique_ptr<RailListeners> rail_listeners_;
};

} // namespace weft::tcp
