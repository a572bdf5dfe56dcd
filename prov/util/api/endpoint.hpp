// Every fid_ep that leads to an engine or to match queues: an endpoint, an alias, or a context.
#pragma once

#include "prov/util/api/av.hpp"
#include "prov/util/api/bindings.hpp"
#include "prov/util/api/eq.hpp"
#include "prov/util/engine/engine.hpp"

#include <map>
#include <rdma/fi_cm.h>

namespace weft {

namespace collective {
class Collectives;
}

// What data calls need, worked out when the endpoint is enabled.
struct DataPath {
    bool is_host(const void* desc) const noexcept { return reinterpret_cast<uintptr_t>(desc) < host_descriptor_limit; }

    // Null unless it can transmit.
    TxContext* tx = nullptr;
    // Null unless it can receive.
    RxContext* rx = nullptr;
    Engine* engine = nullptr;
    OptionalMutex* mutex = nullptr;
    // FI_COMPLETION, unless completions are selective or have nowhere to go.
    uint64_t always_reported = 0;
    // The kinds, of FI_MSG and FI_TAGGED, whose receives heed their source address.
    uint64_t directed = 0;
    const AddressTable* table = nullptr;
    // A connected endpoint has no address bits: every address is its peer.
    uint64_t address_mask = 0;
    unsigned context_bits = 0;
    // Domain::host_descriptor_limit(). A buffer with any other descriptor needs a Request.
    uintptr_t host_descriptor_limit = UINTPTR_MAX;
    // The same if sends need no lock and no counter, and otherwise 0.
    uintptr_t direct_send_limit = 0;
    // Receives shorter than this need no lock and no descriptor, and are plain, given FI_COMPLETION if
    // `needed_receive_flags` has it.
    size_t direct_receive_limit = 0;
    uint64_t needed_receive_flags = 0;
    // The rest is empty, because the endpoint belongs to the parent of this process.
    bool inherited = false;
    // Whether a null receive buffer counts as one of no size, and not refused. libfabric's fi_shared_ctx posts them.
    bool null_buffer_is_empty = false;
};

class Endpoint : public fid_ep, public InDomain, public Usable {
public:
    using Fid = fid_ep;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    virtual ~Endpoint();

    const DataPath& path() const noexcept { return path_; }
    // Throws FI_EOPBADSTATE unless `ready`.
    void require_state(bool ready, const char* complaint) const {
        if (!ready) [[unlikely]]
            refuse_state(complaint);
    }
    // For the calls that take no flags.
    uint64_t transmit_flags() const noexcept { return transmit_flags_ | path_.always_reported; }
    uint64_t receive_flags() const noexcept { return receive_flags_; }
    size_t min_multi_receive() const noexcept { return min_multi_receive_; }

    // An inject's completion level can only be seen through a counter.
    uint64_t inject_flags(const Counter* counter) const noexcept {
        constexpr uint64_t levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE;
        return FI_INJECT | (counter ? transmit_flags_ & levels : 0);
    }

    // A context past the last one makes the address invalid.
    Destination destination(fi_addr_t address) const noexcept {
        const uint64_t context = path_.context_bits != 0 ? address >> (64 - path_.context_bits) : 0;
        if (context >= limits::max_ep_contexts) [[unlikely]]
            return {FI_ADDR_NOTAVAIL, 0};
        return {address & path_.address_mask, static_cast<uint8_t>(context)};
    }

    // These return 0 or a negative error, and never throw.
    ssize_t transmit(const Request& request) noexcept;
    ssize_t receive(const ReceiveRequest& request) noexcept;
    // The same, once `counter` has reached `threshold`. `handle` cancels it.
    void transmit_when(Counter& counter, uint64_t threshold, const void* handle, Request request);
    void receive_when(Counter& counter, uint64_t threshold, const void* handle, const ReceiveRequest& request);

    virtual int bind(::fid& other, uint64_t flags);
    int control(int command, void* argument);
    virtual int open_ops(const char* /*name*/, uint64_t /*flags*/, void** /*ops*/, void* /*context*/) {
        return -FI_ENOSYS;
    }
    ssize_t cancel(void* context);
    int get_option(int level, int name, void* value, size_t* size);
    int set_option(int level, int name, const void* value, size_t size);
    virtual int open_transmit_context(int index, fi_tx_attr* attr, fid_ep** result, void* context);
    virtual int open_receive_context(int index, fi_rx_attr* attr, fid_ep** result, void* context);

    // Connection management. The defaults return -FI_ENOSYS.
    virtual int set_name(void* address, size_t size);
    virtual int get_name(void* address, size_t* size);
    virtual int get_peer(void* address, size_t* size);
    virtual int connect(const void* address, const void* data, size_t size);
    virtual int accept(const void* data, size_t size);
    virtual int shut_down(uint64_t flags);
    virtual int join(const void* address, uint64_t flags, fid_mc** group, void* context);

    // The endpoint that this is an alias of, or this one.
    virtual Endpoint& original() noexcept { return *this; }
    // Null until a group is joined. Needs the engine's lock.
    virtual collective::Collectives* collectives() noexcept { return nullptr; }
    // With the lock held: a receive has been posted, and not by the path of fi_recv that an engine's table takes.
    virtual void on_posted() noexcept {}

protected:
    Endpoint(Domain& domain, size_t fclass, void* context, uint64_t transmit_flags, uint64_t receive_flags);

    virtual void enable() = 0;
    virtual bool is_connection() const noexcept { return false; }
    // What an endpoint that has no engine replaces. Only the original's are called.
    virtual ssize_t start_transmit(const Request& request);
    virtual std::optional<size_t> size_limit(int option) const noexcept;
    virtual void permit_shared_memory(bool /*permitted*/) {}
    virtual void permit_gpu_ipc(bool /*permitted*/) {}
    // With the lock held: why nothing can be transmitted now, or 0.
    virtual int transmit_error() const noexcept { return 0; }
    bool enabled() const noexcept { return path_.mutex != nullptr; }
    // Also for its aliases.
    void set_path(const DataPath& path) noexcept;
    // Opens a transmit context, a receive context or both on an engine, and fills in the path for them.
    void open_on(Engine& engine, DataPath path, std::optional<size_t> transmit, std::optional<size_t> receive,
                 uint64_t caps);
    // With the lock held: makes the path's contexts report to what is bound, and says which calls can go direct.
    void apply_bindings(DataPath& path) const noexcept;
    // Makes what is bound drive `source`.
    void attach(Pollable& source);
    // After this no other thread drives the engine on this endpoint's account.
    void detach() noexcept;

    Bindings bindings_;

private:
    class Alias;

    [[noreturn]] void refuse_state(const char* complaint) const;
    void bind_late(::fid& other, uint64_t flags);
    // After a change to the bindings or the lock of an enabled endpoint.
    void update_path() noexcept;
    int set_gpu_option(int name, const void* value, size_t size);
    uint64_t& default_flags(uint64_t direction);
    ssize_t submit(const Request& request) noexcept;
    ssize_t post(const ReceiveRequest& request) noexcept;
    Counter& trigger_of(void* context, uint64_t& threshold) const;
    // Called on the original. `action` is that of a Triggers::Work.
    template <class Action>
    void run_when(Counter& counter, uint64_t threshold, const void* handle, Action action);

    DataPath path_;
    uint64_t transmit_flags_;
    uint64_t receive_flags_;
    size_t min_multi_receive_ = limits::inject_size;
    int p2p_mode_ = FI_HMEM_P2P_ENABLED;
    // The options of size_limit() that the program has lowered.
    std::map<int, size_t> chosen_sizes_;
    std::mutex aliases_mutex_;
    std::vector<Endpoint*> aliases_;
    std::vector<Waitable::Attachment> attachments_;
    Pollable* source_ = nullptr;
    Pollable* progress_source_ = nullptr;
    ForkHandler fork_handler_{[](void* path) noexcept { *static_cast<DataPath*>(path) = {.inherited = true}; }, &path_};
};

inline constexpr const char* late_binding =
    "only counters and a shared transmit context can be bound to an endpoint once it is enabled";

inline constexpr uint64_t transmit_op_flags = FI_COMPLETION | FI_MORE | FI_INJECT | FI_INJECT_COMPLETE |
                                              FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE |
                                              FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MULTICAST;
inline constexpr uint64_t receive_op_flags = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;

// The kinds of receive that `caps` make directed.
inline uint64_t directed_kinds(uint64_t caps) noexcept {
    return ((caps & FI_DIRECTED_RECV) != 0 ? FI_MSG | FI_TAGGED : 0) |
           ((caps & FI_TAGGED_DIRECTED_RECV) != 0 ? FI_TAGGED : 0);
}

extern const fi_ops_rma rma_ops;
extern const fi_ops_atomic atomic_ops;
extern const fi_ops_collective collective_ops;

} // namespace weft
