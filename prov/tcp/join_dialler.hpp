// Dials the paths to a peer, and takes each connection through the dialler's side of a Join. Only one at a time is
// committed, by sending the proof, so the positions in a proof hold until it is answered.
#pragma once

#include "prov/tcp/join.hpp"
#include "prov/tcp/path.hpp"
#include "prov/util/os/reactor.hpp"

#include <list>

namespace weft::tcp {

class JoinDialler {
public:
    struct Joined {
        Join join;
        Join::Terms theirs;
    };

    // `handler` must call advance(). With no Reactor, the owner polls.
    JoinDialler(const JoinKey& key, Reactor* reactor, Reactor::Handler* handler) noexcept
        : key_(key), reactor_(reactor), handler_(handler) {}

    // One with the same key and paths, for a link that is closing. It is polled. The peer's own dials are refused, and
    // it soon gives up, so this one repeats its dials as often as `round_trip` allows.
    JoinDialler for_closing(std::chrono::microseconds round_trip) const;

    const JoinKey& key() const noexcept { return key_; }
    void add_path(const Path& path) { paths_.push_back({path}); }
    size_t path_count() const noexcept { return paths_.size(); }
    const Path& path(size_t index) const noexcept { return paths_[index].path; }
    // The peer has joined by this pair of addresses.
    void note_proven(const SockAddr& local, const SockAddr& remote) noexcept;

    // Does nothing while the path is being dialled, or is pausing after a failure.
    void dial(size_t path, Join::Purpose purpose, Time now) noexcept;
    bool is_dialling(size_t path) const noexcept;
    // Ends all pauses, and all attempts but one that is committed to resuming.
    void reset() noexcept;
    // Ends the attempts. Paths that have failed still pause.
    void cancel() noexcept { attempts_.clear(); }
    // The shortest pause from now on.
    void set_pace(milliseconds pace) noexcept { pace_ = pace; }

    // Returns the connection that has been accepted, if any.
    std::optional<Joined> advance(Time now) noexcept;
    // The purpose of an attempt whose peer has proved itself, unless one is committed.
    std::optional<Join::Purpose> challenged() const noexcept;
    // Sends that attempt's proof.
    void commit(const Join::Terms& ours, Time now) noexcept;
    bool committed() const noexcept { return find(Stage::committed) != nullptr; }
    bool idle() const noexcept { return attempts_.empty(); }

    // Whether the peer's kernel has taken a request, which its program has yet to answer.
    bool peer_is_busy() const noexcept;
    // Whether, since reset(), a place where the peer had been has refused, or has not known the link.
    bool refused() const noexcept { return refused_; }
    // When advance() or dial() has work that no socket will show.
    Time next_deadline(Time now) const noexcept;

private:
    enum class Stage : uint8_t { connecting, requested, challenged, committed };

    struct PathState {
        Path path;
        Time retry_at{};
        unsigned failures = 0;
        // Whoever takes its next request is then no sign of the peer.
        bool refused = false;
    };

    struct Attempt {
        Attempt(Join started, size_t index, Time now) noexcept : join(std::move(started)), path(index), since(now) {}

        Join join;
        size_t path;
        Time since;
        Stage stage = Stage::connecting;
        std::optional<Reactor::Watch> watch;
    };

    const Attempt* find(Stage stage) const noexcept;
    // Returns the peer's terms once it has accepted.
    std::optional<Join::Terms> step(Attempt& attempt, Time now);
    void note_failure(size_t path, Join::Purpose purpose, int error, Time now) noexcept;

    JoinKey key_;
    Reactor* reactor_;
    Reactor::Handler* handler_;
    std::vector<PathState> paths_;
    std::list<Attempt> attempts_;
    milliseconds pace_{};
    // The kernel repeats a SYN after one second, and from then on at longer intervals than a new dial has.
    Clock::duration longest_connect_ = milliseconds(2000);
    milliseconds longest_pause_ = milliseconds::max();
    bool refused_ = false;
};

} // namespace weft::tcp
