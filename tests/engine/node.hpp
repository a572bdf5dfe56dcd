// One endpoint with all that it needs, opened through the real API objects.
#pragma once

#include "tests/engine/network.hpp"

#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>

namespace weft::test {

struct NodeOptions {
    size_t unexpected_bytes = 1 << 20;
    size_t unexpected_messages = 100000;
    size_t queue_size = 0;
    std::string key;
    bool locked = false;
    bool counts_sends = false;
    // If set, the endpoint is scalable, and the test opens its contexts.
    size_t contexts = 0;
    const fi_provider* provider = &memory_provider;
    // In place of name_of(number).
    Name name;
};

// A completion, good or bad.
struct Outcome : fi_cq_err_entry {
    std::string cause;
};

Name name_of(size_t number);

class Node {
public:
    // Its address vector starts with the names of nodes 0 to `peers` - 1.
    Node(size_t number, size_t peers, const NodeOptions& options = {});
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    // Fails unless the library has given all its memory back.
    ~Node();

    // Every call into the library goes through this.
    template <class Function, class... Arguments>
    auto call(Function function, Arguments... arguments) {
        const Billed billed(&account);
        return function(arguments...);
    }

    // Has the destructor close it, before all that was opened earlier.
    void own(fid& object) { owned_.push_back(&object); }
    fi_addr_t insert(const Name& name);
    uint64_t expose(MutableBytes memory, uint64_t key);
    fid_cntr* open_counter();
    // Starts to join nodes 0 to `members` - 1.
    fid_mc* join(size_t members);
    // Nothing yet, 0, or the error of a join.
    std::optional<int> join_result();

    // Makes progress once, and returns all that has ended.
    std::vector<Outcome> poll();
    // Returns whether the engine would let its program sleep.
    bool arm();
    Engine& engine() const noexcept;
    MemoryTransport& transport() const noexcept { return static_cast<MemoryEngine&>(engine()).transport(); }

    Account account;
    fid_domain* domain = nullptr;
    fid_av* av = nullptr;
    fid_cq* cq = nullptr;
    fid_eq* eq = nullptr;
    fid_cntr* sends = nullptr;
    fid_ep* ep = nullptr;
    // What run_until_idle() has collected.
    std::vector<Outcome> outcomes;

private:
    std::vector<fid*> owned_;
};

// Polls the nodes, and lets time pass, until nothing moves any more.
void run_until_idle(std::initializer_list<Node*> nodes);

} // namespace weft::test
