// An endpoint with all that it needs, and the completions that its queue has delivered.
#pragma once

#include "fabtests/harness/case.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

namespace weft::suite {

// Owns a fabric object, and checks that it closes.
template <typename T>
class Fid {
public:
    Fid() = default;
    Fid(Fid&& other) noexcept : object_(other.object_) { other.object_ = nullptr; }
    Fid& operator=(Fid&& other) noexcept {
        close();
        object_ = other.object_;
        other.object_ = nullptr;
        return *this;
    }
    ~Fid() { close(); }

    void close(Where where = {}) {
        if (object_)
            check_code(fi_close(&object_->fid), 0, "fi_close", where);
        object_ = nullptr;
    }
    T** out() { return &object_; }
    operator T*() const { return object_; }
    T* operator->() const { return object_; }

private:
    T* object_ = nullptr;
};

class Info {
public:
    explicit Info(fi_info* info = nullptr) : info_(info) {}
    Info(Info&& other) noexcept : info_(other.info_) { other.info_ = nullptr; }
    ~Info() { fi_freeinfo(info_); }

    fi_info** out() { return &info_; }
    operator fi_info*() const { return info_; }
    fi_info* operator->() const { return info_; }

private:
    fi_info* info_;
};

// An operation's context. Its address finds the operation's completions.
using Op = fi_context2;

// The context of an operation with FI_TRIGGER.
inline fi_triggered_context2 when(fid_cntr* counter, size_t threshold) {
    fi_triggered_context2 context{.event_type = FI_TRIGGER_THRESHOLD};
    context.trigger.threshold = {counter, threshold};
    return context;
}

struct Completion : fi_cq_err_entry {
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    std::string error_data;
    std::string error_text; // from fi_cq_strerror
};

// Whether a completion with this context has been read and not yet taken.
bool completed(const void* context);
// These wait for the oldest such completion, and take it. One that is never taken fails the case.
Completion outcome(const void* context, Where where = {});
Completion success(const void* context, Where where = {});
Completion failure(const void* context, int error = 0, Where where = {}); // 0 stands for any error
// Takes the completions that a case cannot predict, and counts them.
size_t discard_completions();

struct Event {
    uint32_t type = 0;
    int error = 0;
    fid_t fid = nullptr;
    void* context = nullptr; // for connection events, the fi_info
    std::string data;        // connection data, or error data
};

Event next_event(fid_eq* eq, Where where = {});

class Word;

// Bytes that a transfer may use, with their descriptor if the provider wants one. The CPU can't touch those of a
// device, so a case reaches them through these functions, and never through `data`.
struct Span {
    [[nodiscard]] Span part(size_t offset, size_t length) const { return {data + offset, length, desc, memory}; }
    [[nodiscard]] Span first(size_t length) const { return part(0, length); }
    [[nodiscard]] Span after(size_t offset) const { return part(offset, size - offset); }

    [[nodiscard]] Word word(size_t index = 0) const;
    [[nodiscard]] std::vector<uint8_t> load() const;
    // Copies `size` bytes in from host memory.
    void store(const void* bytes) const;
    void copy_from(Span other) const { first(other.size).store(other.load().data()); }

    // Each seed gives another endless pattern, of which this takes the part that starts at `offset`.
    void fill(uint64_t seed, size_t offset = 0) const;
    void verify(uint64_t seed, size_t offset = 0, Where where = {}) const;
    // Waits for the pattern to appear, which is all that the target of a plain write can do.
    void await(uint64_t seed, Where where = {}) const;
    // Blank is what a new Buffer holds.
    void blank() const;
    void verify_blank(Where where = {}) const;

    uint8_t* data = nullptr;
    size_t size = 0;
    void* desc = nullptr;
    Memory memory = Memory::host;
};

// Stands for a uint64_t& into memory of either kind.
class Word {
public:
    explicit Word(Span bytes) : bytes_(bytes) {}
    Word(const Word&) = default;

    operator uint64_t() const;
    Word& operator=(uint64_t value);
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): it copies the value, as a reference does
    Word& operator=(const Word& other) { return *this = uint64_t{other}; }
    Word& operator++() { return *this = *this + 1; }
    Word& operator--() { return *this = *this - 1; }

private:
    Span bytes_;
};

// A place in a peer's registered memory.
struct Remote {
    [[nodiscard]] Remote at(uint64_t offset) const { return {addr + offset, key}; }

    uint64_t addr = 0;
    uint64_t key = 0;
};

// The optional arguments of a transfer. Without `addr`, a receive takes any source and the rest go to Node::peer.
struct Extra {
    fi_addr_t addr = FI_ADDR_UNSPEC;
    uint64_t tag = 0;
    uint64_t ignore = 0;
    uint64_t flags = 0;
    uint64_t data = 0;
    fid_ep* via = nullptr; // another endpoint, context or alias than Node::ep
};

// With `compare` this is a comparing atomic, and otherwise with `result` a fetching one.
struct Atomic {
    fi_op op = FI_SUM;
    fi_datatype type = FI_UINT64;
    size_t count = 1;
    Span operand, compare, result;
};

class Node;

// How far a Node's constructor goes. Only the last two stages involve the other ranks.
enum class Stage { domain, bound, enabled, named, joined };

inline constexpr int usual_mr_modes = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

struct Setup {
    uint64_t caps = FI_MSG;
    uint64_t order = 0;
    Stage stage = Stage::joined;
    bool selective = false;
    fi_wait_obj wait = FI_WAIT_NONE;
    fi_cq_format format = FI_CQ_FORMAT_TAGGED;
    size_t cq_size = 0;
    fi_av_attr av = {.type = FI_AV_TABLE};
    fi_threading threading = FI_THREAD_DOMAIN;
    uint32_t version = 0;     // the library's own by default
    Callback<fi_info&> hints; // adjusts them before fi_getinfo
    Callback<fi_info&> entry; // edits the answer before anything is opened
    Callback<Node&> prepare;  // runs when the endpoint is bound, and not yet enabled
};

Info hints_for(const Setup& setup);
// The first entry of the provider under test, or none.
Info query(const fi_info* hints, uint32_t version = 0, const char* node = nullptr, const char* service = nullptr,
           uint64_t flags = 0);
// Everything that the provider under test shows when no capability is asked for.
Info advertised();
std::string name_of(fid* endpoint, Where where = {});
// Ends the case as "not advertised" if an optional object or call is refused as unsupported.
void optional(int64_t result, const char* feature, Where where = {});

// Opening one ends the case as "not advertised" if the provider has no entry for the setup.
class Node {
public:
    explicit Node(const Setup& setup = {}, Where where = {});
    Node(const Node&) = delete;
    // A named or joined node first meets the other ranks, unless it has been closed.
    ~Node();
    void close();

    // Opens an endpoint and binds it to this node's queues and address vector.
    void open_endpoint(Fid<fid_ep>& endpoint, fi_info* entry = nullptr);
    // Exchanges names with the other ranks, and inserts them all.
    void join(Where where = {});
    // Starts `pep`, and gives its name.
    std::string listen();
    // These objects are closed after the endpoint. A counter is bound to it for `events`, if there are any.
    fid_cntr* counter(uint64_t events = 0, fi_cntr_attr attr = {});
    fid_cq* queue(fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED});
    void adopt(fid* object) { adopted_.push_back(object); }

    [[nodiscard]] std::string name() const { return name_of(&ep->fid); }
    fi_addr_t insert(const std::string& name, Where where = {}) const;
    [[nodiscard]] size_t max_size() const { return info->ep_attr->max_msg_size; }
    [[nodiscard]] size_t inject_size() const { return info->tx_attr->inject_size; }
    // Where the source of an inject may lie: under FI_MR_HMEM, only in host memory.
    [[nodiscard]] Memory inject_memory() const {
        return info->domain_attr->mr_mode & FI_MR_HMEM ? Memory::host : memory;
    }
    // The part of `value` that fits in remote CQ data, which the provider must have.
    [[nodiscard]] uint64_t cq_data(uint64_t value) const;

    // These post through the *msg calls: the tagged ones if the setup has FI_TAGGED. A context adds FI_COMPLETION.
    ssize_t try_send(void* context, Span span, Extra extra = {}) const;
    ssize_t try_recv(void* context, Span span, Extra extra = {}) const;
    ssize_t try_rma(uint64_t direction, void* context, Span span, Remote remote, Extra extra = {}) const;
    ssize_t try_atomic(void* context, Atomic atomic, Remote remote, Extra extra = {}) const;
    void send(void* context, Span span, Extra extra = {}, Where where = {}) const;
    void recv(void* context, Span span, Extra extra = {}, Where where = {}) const;
    void write(void* context, Span span, Remote remote, Extra extra = {}, Where where = {}) const;
    void read(void* context, Span span, Remote remote, Extra extra = {}, Where where = {}) const;
    // Peeks until a message matches.
    Completion peek(void* context, Extra extra, Where where = {}) const;
    void cancel(void* context, Where where = {}) const;

    // These move one message of a seed's pattern, wait for it, and check it.
    void send_pattern(size_t size, uint64_t seed, Extra extra = {}, Where where = {}) const;
    Completion recv_pattern(size_t size, uint64_t seed, Extra extra = {}, Where where = {}) const;
    // Writes a pattern from `span` to the peer, and reads it back into the blanked span.
    void write_and_read_back(Span span, Remote remote, uint64_t seed, Where where = {}) const;
    // A message each way between ranks 0 and 1, which shows that the link is up and in good order.
    void round_trip(size_t size = 8, Where where = {}) const;

    void progress() const;
    // Blocks on the wait descriptor of a queue or counter, if fi_trywait allows it.
    void sleep_on(fid* object, Where where = {}) const;

    Info info;
    Fid<fid_fabric> fabric;
    Fid<fid_eq> eq;
    Fid<fid_domain> domain;
    Fid<fid_av> av;
    Fid<fid_cq> cq;
    Fid<fid_pep> pep;
    Fid<fid_ep> ep;
    std::vector<std::string> names;  // by rank
    std::vector<fi_addr_t> addrs;    // by rank
    fi_addr_t peer = FI_ADDR_UNSPEC; // rank 1 for rank 0, and rank 0 for the others
    uint64_t kind;                   // FI_MSG or FI_TAGGED
    Memory memory = Memory::host;    // where its Buffers lie
    bool collect = true;             // false leaves completions in the queues, for the case to read

private:
    void open_domain(const Setup& setup, Where where);
    void connect(const Setup& setup);

    std::vector<fid*> adopted_;
    std::vector<fid_cq*> queues_;
    bool selective_;
    bool tagged_format_;
    bool collective_ = false;
};

// While it exists, this thread's waits read the queues of one node and of no other.
class Driving {
public:
    explicit Driving(const Node& node);
    Driving(); // of none, as a forked child needs
    Driving(const Driving&) = delete;
    ~Driving();

private:
    std::vector<const Node*> others_;
};

} // namespace weft::suite
