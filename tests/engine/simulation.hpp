// Several endpoints do random things to each other under random faults, and a plain model checks what comes of it.
// Everything follows from the seed.
#pragma once

#include "tests/engine/node.hpp"

#include <deque>
#include <rdma/fi_trigger.h>

namespace weft::test {

struct Totals {
    uint64_t operations = 0;
    uint64_t errors = 0;
    uint64_t faults = 0;
};

class Simulation {
public:
    Simulation(uint64_t seed, bool tracing, Totals& totals);
    void run();

private:
    using Memory = std::vector<std::byte>;
    struct Life;

    // Its address is the operation's context.
    struct Op : fi_triggered_context {
        enum class Kind : uint8_t { send, receive, peek, access, collective };

        Kind kind{};
        // Operations are numbered as they are posted, and the numbers also tell the time.
        size_t id = 0;
        Life* owner = nullptr;
        // Who had the peer's name when this was posted, if anybody.
        Life* target = nullptr;
        fi_addr_t peer = FI_ADDR_UNSPEC;
        uint64_t flags = 0;
        uint64_t tag = 0;
        uint64_t ignore = 0;
        size_t size = 0;
        // Both are freed when it ends, so a sanitizer sees any later use.
        Memory buffer;
        Memory operands;
        Memory expected;
        // The only outcome that is right without a fault.
        int expected_error = 0;
        bool cancelled = false;
        std::optional<int> outcome;
        size_t ended_at = 0;
        // For a send, the receive or peek that took it. For a claim, the send.
        Op* partner = nullptr;

        bool silent() const noexcept { return kind != Kind::receive && (flags & FI_COMPLETION) == 0; }
    };

    // One endpoint, from its opening to its end.
    struct Life {
        size_t number = 0;
        NodeOptions options;
        // Each initiator has a window of its own, so its operations alone decide what is there.
        std::vector<Memory> windows;
        std::vector<Memory> shadows;
        std::unique_ptr<Node> node;
        fid_cntr* trigger = nullptr;
        uint64_t trigger_value = 0;
        fid_mc* group = nullptr;
        std::optional<int> joined;
        size_t collectives_posted = 0;
        // It has lost a link or an allocation.
        bool troubled = false;
        bool killed = false;
        // The step until which its program computes, and calls nothing.
        size_t computes_until = 0;
        // Error entries that belong to no operation.
        size_t send_losses = 0;
        size_t receive_losses = 0;
        // It has inserted an address again, which lets messages follow a hole.
        bool restarted_a_pair = false;
        // Its peers' writes with CQ data: those that have succeeded, and those that it has been told of.
        size_t data_written = 0;
        size_t data_read = 0;
        // How often each address has been inserted beyond the first.
        std::map<fi_addr_t, size_t> extra_inserts;
        size_t base_bytes = 0;
        // What it may need besides the payloads of unexpected messages.
        size_t allowance = 0;
        std::vector<Op*> claims;
    };

    struct Collective {
        fi_collective_op kind;
        size_t count;
        size_t root;
    };

    // simulation.cpp: the course of a run.
    void choose_conditions();
    void open(size_t number);
    void step(size_t number_of_step);
    void cause_fault(Life& life);
    void close(Life& life);
    void poll(Life& life);
    void try_to_sleep(Life& life);
    void run_until_idle(size_t quiet_rounds = 2);
    void wait_for_growth();
    void receive_from(const Life& sender);
    void pass_marker(Life& sender, Life& receiver);
    void wind_down();
    std::vector<Life*> living() const;

    // operations.cpp: what programs do.
    Op& make_op(Life& life, Op::Kind kind, fi_addr_t peer);
    bool accepted(Op& op, ssize_t result);
    size_t random_size();
    std::vector<iovec> split(Memory& memory);
    void send(Life& life);
    void choose_filter(Op& op);
    void post_receive(Op& op, uint64_t flags);
    void receive(Life& life);
    void peek(Life& life);
    void claim(Life& life);
    void cancel(Life& life);
    void insert_again(Life& life);
    void remove_for_a_while(Life& life);
    Op& make_access(Life& life, size_t size, fi_rma_iov& segment);
    void rma(Life& life);
    void atomic(Life& life);
    bool collective(Life& life);

    // model.cpp: what must come of it.
    static Bytes payload(size_t id, size_t size) noexcept;
    static bool accepts(const Op& receive, const Op& send) noexcept;
    static bool troubled(const Life& life) noexcept;
    bool name_troubled(fi_addr_t number) const noexcept;
    bool may_fail(const Op& op) const noexcept;
    bool must_arrive(const Op& send) const noexcept;
    void end(Op& op, int error);
    void on_outcome(Life& life, const Outcome& outcome);
    void on_receive(Op& op, const Outcome& outcome);
    Op& message_of(const Op& receive, const Outcome& outcome);
    void check_memory(const Life& life) const;
    bool awaits_growth(const Op& op) const noexcept;
    bool is_fenced_behind_group(const Life& sender) const noexcept;
    void check_deliveries(const Life& sender) const;
    void check_matching() const;
    void check_holes() const;
    void check_totals(Life& life) const;
    [[gnu::format(printf, 2, 3)]] void trace(const char* format, ...) const;

    bool tracing_;
    Totals& totals_;
    uint64_t faults_before_ = totals_.faults;
    Network network_;
    Random random_;
    unsigned fault_chance_ = 0;
    unsigned compute_chance_ = 0;
    unsigned receive_chance_ = 0;
    unsigned large_chance_ = 0;
    bool with_group_ = false;
    bool removes_addresses_ = false;
    std::vector<Collective> collectives_;
    // Declared before the nodes, which use their buffers to the last.
    std::deque<Op> ops_;
    std::deque<Life> lives_;
    // By number. Null while nobody has the name.
    std::vector<Life*> current_;
};

} // namespace weft::test
