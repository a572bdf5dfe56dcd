// Runs one endpoint's collectives as tagged messages on a receive context of their own.
//
// A collective that has failed still takes all its steps, and sends its error in place of data. So every member that
// depends on a lost one learns of it, and no message is left unmatched.
#pragma once

#include "prov/util/collective/schedule.hpp"
#include "prov/util/engine/engine.hpp"

#include <list>

namespace weft::collective {

// Hears how a join has ended. `failure` is null for success.
class JoinListener {
public:
    virtual void on_joined(const Failure* failure) noexcept = 0;

protected:
    ~JoinListener() = default;
};

// What each member tells the others when it joins.
struct Card {
    uint64_t incarnation;
    uint64_t random;
};

struct Group {
    std::vector<fi_addr_t> members;
    std::vector<Card> cards;
    size_t me = 0;
    // Members whose link has ended since the join began.
    std::vector<bool> lost;
    // Random, and the same at every member once `joined`.
    uint64_t id = 0;
    uint64_t calls = 0;
    bool joined = false;
    // Null once the program has closed the group. Its collectives run on.
    JoinListener* listener = nullptr;
};

struct Call {
    Shape shape;
    fi_datatype datatype;
    fi_op op;
    Buffers input;
    Buffers output;
    // With FI_COMPLETION if and only if success is to be reported.
    uint64_t flags;
    void* context;
};

// Every call needs an Engine::Entry. It must outlive the engine's shut_down().
class Collectives final : public EngineObserver {
public:
    Collectives(Engine& engine, const AddressTable& table);
    Collectives(const Collectives&) = delete;
    Collectives& operator=(const Collectives&) = delete;
    virtual ~Collectives() = default;

    // Returns the group's address.
    fi_addr_t join(std::vector<fi_addr_t> members, JoinListener& listener);
    void leave(fi_addr_t address) noexcept;
    // Throws unless the group has been joined.
    const std::shared_ptr<Group>& group(fi_addr_t address) const;
    void start(const std::shared_ptr<Group>& group, const Call& call, const TxContext& tx);

private:
    struct Run;

    // The context of a send or receive.
    struct Transfer {
        Run* run;
        const Step* step;
        bool repeated;
    };

    struct Run {
        std::shared_ptr<Group> group;
        Call call{};
        // Null for a join.
        const TxContext* tx = nullptr;
        uint64_t tag = 0;
        Schedule schedule;
        // One for each step.
        std::vector<Transfer> transfers;
        // Copies, where the program's buffers can't be used as they are.
        OwnedBytes input;
        OwnedBytes output;
        size_t next = 0;
        size_t unfinished = 0;
        int error = 0;
        std::array<char, limits::max_err_data> cause{};
        std::list<Run>::iterator position;
    };

    bool has_news() noexcept override { return queue_.size() != 0; }
    void on_progress() noexcept override;
    void on_peer_gone(Peer& peer, const Failure& failure) noexcept override;

    Run& add_run(const std::shared_ptr<Group>& group, const Call& call, const TxContext* tx, uint64_t tag);
    void advance(Run& run) noexcept;
    void finish(Run& run) noexcept;
    void begin(Transfer& transfer) noexcept;
    void send(Transfer& transfer);
    void receive(Transfer& transfer);
    void on_ended(const fi_cq_err_entry& entry) noexcept;
    void ask_for_link(Peer& peer, fi_addr_t member);
    void on_link_outcome(fi_addr_t member, const Failure& failure) noexcept;
    void review(Peer& peer, const Failure& failure, bool gone) noexcept;
    static void fail(Run& run, int error, std::string_view cause) noexcept;

    Engine& engine_;
    const AddressTable& table_;
    CompletionQueue queue_;
    TxContext& tx_;
    RxContext& rx_;
    std::map<fi_addr_t, std::shared_ptr<Group>> groups_;
    fi_addr_t next_address_;
    // Oldest first.
    std::list<Run> runs_;
};

} // namespace weft::collective
