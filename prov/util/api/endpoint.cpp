#include "prov/util/api/endpoint.hpp"

#include "src/log.hpp"

#include <rdma/fi_trigger.h>

namespace weft {
namespace {

ssize_t size_left(fid_ep* endpoint) noexcept {
    // Queues grow, so there is always room for as many again.
    return object_of<Endpoint>(endpoint).path().mutex ? limits::default_queue_size : -FI_EOPBADSTATE;
}

constexpr fi_ops_ep endpoint_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = Method<&Endpoint::cancel>::call,
    .getopt = Method<&Endpoint::get_option>::call,
    .setopt = Method<&Endpoint::set_option>::call,
    .tx_ctx = Method<&Endpoint::open_transmit_context>::call,
    .rx_ctx = Method<&Endpoint::open_receive_context>::call,
    .rx_size_left = size_left,
    .tx_size_left = size_left,
};

// An alias manages no connection or name of its own.
template <auto Member, class Handle, class... Arguments>
int on_original(Handle* handle, Arguments... arguments) noexcept {
    return Method<Member>::call(static_cast<fid_ep*>(&object_of<Endpoint>(handle).original()), arguments...);
}

constexpr fi_ops_cm cm_ops{
    .size = sizeof(fi_ops_cm),
    .setname = on_original<&Endpoint::set_name>,
    .getname = on_original<&Endpoint::get_name>,
    .getpeer = on_original<&Endpoint::get_peer>,
    .connect = on_original<&Endpoint::connect>,
    .listen = unsupported,
    .accept = on_original<&Endpoint::accept>,
    .reject = unsupported,
    .shutdown = on_original<&Endpoint::shut_down>,
    .join = on_original<&Endpoint::join>,
};

} // namespace

class Endpoint::Alias final : public Endpoint {
public:
    Alias(Endpoint& model, uint64_t flags)
        : Endpoint(model.domain(), model.fid.fclass, model.fid.context, model.transmit_flags_, model.receive_flags_),
          original_(&model.original()) {
        default_flags(flags) = flags & ((flags & FI_TRANSMIT) != 0 ? transmit_op_flags : receive_op_flags);
        min_multi_receive_ = model.min_multi_receive_;
        msg = model.msg;
        tagged = model.tagged;
        rma = model.rma;
        atomic = model.atomic;
        const std::scoped_lock lock(original_->aliases_mutex_);
        path_ = model.path_;
        original_->aliases_.push_back(this);
    }

    ~Alias() override {
        const std::scoped_lock lock(original_->aliases_mutex_);
        std::erase(original_->aliases_, this);
    }

    Endpoint& original() noexcept override { return *original_; }
    int bind(::fid& other, uint64_t flags) override { return original_->bind(other, flags); }

private:
    void enable() override { original_->control(FI_ENABLE, nullptr); }

    Use<Endpoint> original_;
};

Endpoint::Endpoint(Domain& domain, size_t fclass, void* context, uint64_t transmit_flags, uint64_t receive_flags)
    : fid_ep{make_fid<Endpoint>(fclass, context),
             abi_table(endpoint_ops),
             abi_table(cm_ops),
             abi_table(*domain.fabric().backend().message_ops().untagged),
             abi_table(rma_ops),
             abi_table(*domain.fabric().backend().message_ops().tagged),
             abi_table(atomic_ops),
             abi_table(collective_ops)},
      InDomain(domain), transmit_flags_(transmit_flags & transmit_op_flags),
      receive_flags_(receive_flags & receive_op_flags) {}

Endpoint::~Endpoint() = default;

void Endpoint::refuse_state(const char* complaint) const {
    if (path_.inherited)
        notice(provider(), subsys, "%s", inherited_endpoint);
    refuse(FI_EOPBADSTATE, path_.inherited ? inherited_endpoint : complaint);
}

void Endpoint::set_path(const DataPath& path) noexcept {
    const std::scoped_lock lock(aliases_mutex_);
    path_ = path;
    path_.host_descriptor_limit = domain().host_descriptor_limit();
    for (Endpoint* alias : aliases_)
        alias->path_ = path_;
}

void Endpoint::open_on(Engine& engine, DataPath path, std::optional<size_t> transmit, std::optional<size_t> receive,
                       uint64_t caps) {
    bindings_.choose_locks(engine.mutex());
    path.engine = &engine;
    path.mutex = &engine.mutex();
    path.directed = is_connection() ? 0 : directed_kinds(caps);
    {
        const Engine::Entry entry(engine);
        if (receive) {
            path.rx = &engine.rx(*receive);
            path.rx->source_errors = (caps & FI_SOURCE_ERR) != 0;
        }
        if (transmit)
            path.tx = &engine.tx(*transmit);
        apply_bindings(path);
    }
    attach(engine);
    domain().progress_set().add_source(engine);
    progress_source_ = &engine;
    set_path(path);
}

void Endpoint::apply_bindings(DataPath& path) const noexcept {
    const bool may_be_direct = path.engine && !path.mutex->needed();
    if (path.rx) {
        bindings_.fill(*path.rx);
        path.direct_receive_limit = 0;
        if (may_be_direct && !is_connection() && path.rx->reports_plainly(FI_COMPLETION))
            path.direct_receive_limit = domain().mr_backend() ? limits::always_copied_size + 1 : SIZE_MAX;
        path.needed_receive_flags = path.rx->selective ? FI_COMPLETION : 0;
    }
    if (path.tx) {
        *path.tx = bindings_.tx();
        path.direct_send_limit = may_be_direct && !path.tx->sends ? domain().host_descriptor_limit() : 0;
        path.always_reported = bindings_.always_reported();
    }
}

void Endpoint::attach(Pollable& source) {
    attachments_ = bindings_.attach(domain(), source);
    source_ = &source;
}

void Endpoint::detach() noexcept {
    domain().triggers().forget_owner(this);
    attachments_.clear();
    if (progress_source_)
        domain().progress_set().remove_source(*std::exchange(progress_source_, nullptr));
}

int Endpoint::bind(::fid& other, uint64_t flags) {
    require_state(!path_.inherited, inherited_endpoint);
    // Every endpoint of the domain serves every region.
    if (other.fclass == FI_CLASS_MR)
        return 0;
    if (enabled())
        bind_late(other, flags);
    else
        require(bindings_.bind(*this, other, flags), FI_EINVAL, "that kind of object can't be bound here");
    return 0;
}

// fi_endpoint(3) forbids it, but libfabric's providers take counters at any time, and OpenSHMEM relies on that.
void Endpoint::bind_late(::fid& other, uint64_t flags) {
    require(try_object<Cntr>(&other), FI_EOPBADSTATE, late_binding);
    require((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0 || !domain().mr_backend(), FI_EOPBADSTATE,
            "peers' devices may be reaching the regions already, so bind counters of remote access before fi_enable");
    Bindings extended = bindings_;
    extended.bind(*this, other, flags);
    extended.choose_locks(*path_.mutex);
    attachments_ = extended.attach(domain(), *source_);
    bindings_ = std::move(extended);
    update_path();
}

void Endpoint::update_path() noexcept {
    const std::scoped_lock lock(*path_.mutex);
    DataPath path = path_;
    apply_bindings(path);
    if (path.rx && path.rx->receives)
        path.rx->match_queues->make_none_plain();
    // Only an endpoint without a lock has direct paths, so no other thread is reading this one.
    if (path.direct_send_limit != path_.direct_send_limit || path.direct_receive_limit != path_.direct_receive_limit)
        set_path(path);
}

uint64_t& Endpoint::default_flags(uint64_t direction) {
    require(((direction & FI_TRANSMIT) != 0) != ((direction & FI_RECV) != 0), FI_EINVAL,
            "the flags must name either FI_TRANSMIT or FI_RECV");
    return (direction & FI_TRANSMIT) != 0 ? transmit_flags_ : receive_flags_;
}

int Endpoint::control(int command, void* argument) {
    switch (command) {
    case FI_ENABLE:
        require_state(!path_.inherited, inherited_endpoint);
        if (!enabled())
            enable();
        return 0;
    case FI_ALIAS: {
        const struct fi_alias& request = required(static_cast<struct fi_alias*>(argument), "no place for the alias");
        require(request.fid, FI_EINVAL, "no place for the alias");
        *request.fid = &(new Alias(*this, request.flags))->fid;
        return 0;
    }
    case FI_GETOPSFLAG: {
        uint64_t& flags = required(static_cast<uint64_t*>(argument), "no place for the flags");
        flags = default_flags(flags);
        return 0;
    }
    case FI_SETOPSFLAG: {
        const uint64_t flags = required(static_cast<uint64_t*>(argument), "no flags");
        uint64_t& defaults = default_flags(flags);
        const uint64_t known = (flags & FI_TRANSMIT) != 0 ? transmit_op_flags : receive_op_flags;
        // A receive meets every completion level.
        require((flags & ~(known | limits::completion_levels | FI_TRANSMIT | FI_RECV)) == 0, FI_EBADFLAGS,
                "unknown default flags");
        defaults = flags & known;
        return 0;
    }
    default:
        return -FI_ENOSYS;
    }
}

ssize_t Endpoint::cancel(void* context) {
    require_state(enabled(), "the endpoint is not enabled");
    if (!context || domain().triggers().cancel(context))
        return 0;
    {
        const std::scoped_lock lock(*path_.mutex);
        if (!(path_.rx && path_.rx->match_queues->cancel(context)) && path_.tx && path_.engine)
            path_.engine->cancel(*path_.tx, context);
    }
    domain().triggers().run();
    return 0;
}

// The options that are constants of the engine.
std::optional<size_t> Endpoint::size_limit(int option) const noexcept {
    switch (option) {
    case FI_OPT_MAX_MSG_SIZE:
    case FI_OPT_MAX_TAGGED_SIZE:
    case FI_OPT_MAX_RMA_SIZE:
        return limits::max_msg_size;
    case FI_OPT_INJECT_MSG_SIZE:
    case FI_OPT_INJECT_TAGGED_SIZE:
    case FI_OPT_INJECT_RMA_SIZE:
        return limits::inject_size;
    case FI_OPT_MAX_ATOMIC_SIZE:
    case FI_OPT_INJECT_ATOMIC_SIZE:
        return limits::atomic_size;
    default:
        return {};
    }
}

int Endpoint::get_option(int level, int name, void* value, size_t* size) {
    if (level == FI_OPT_ENDPOINT && name == FI_OPT_FI_HMEM_P2P && domain().gpu())
        return copy_result({reinterpret_cast<const char*>(&original().p2p_mode_), sizeof p2p_mode_}, value, size);
    std::optional<size_t> found = original().size_limit(name);
    if (const auto chosen = original().chosen_sizes_.find(name); chosen != original().chosen_sizes_.end())
        found = chosen->second;
    if (name == FI_OPT_MIN_MULTI_RECV)
        found = min_multi_receive_;
    if (name == FI_OPT_CM_DATA_SIZE && original().is_connection())
        found = domain().fabric().backend().cm_data_size();
    if (level != FI_OPT_ENDPOINT || !found)
        return -FI_ENOPROTOOPT;
    return copy_result({reinterpret_cast<const char*>(&*found), sizeof *found}, value, size);
}

int Endpoint::set_option(int level, int name, const void* value, size_t size) {
    const std::optional<size_t> limit = original().size_limit(name);
    if (level == FI_OPT_ENDPOINT && (name == FI_OPT_CUDA_API_PERMITTED || name == FI_OPT_FI_HMEM_P2P))
        return set_gpu_option(name, value, size);
    if (level == FI_OPT_ENDPOINT && name == FI_OPT_SHARED_MEMORY_PERMITTED) {
        require(value && size == sizeof(bool), FI_EINVAL, "the option's value must be a bool");
        original().permit_shared_memory(*static_cast<const unsigned char*>(value) != 0);
        return 0;
    }
    if (level != FI_OPT_ENDPOINT || (name != FI_OPT_MIN_MULTI_RECV && !limit))
        return -FI_ENOPROTOOPT;
    require(value && size == sizeof(size_t), FI_EINVAL, "the option's value must be a size_t");
    size_t wanted = 0;
    std::memcpy(&wanted, value, sizeof wanted);
    require(!limit || wanted <= *limit, FI_EINVAL, "the size is over the provider's limit");
    if (limit)
        original().chosen_sizes_[name] = wanted;
    else
        min_multi_receive_ = wanted;
    return 0;
}

int Endpoint::set_gpu_option(int name, const void* value, size_t size) {
    if (name == FI_OPT_CUDA_API_PERMITTED) {
        require(value && size == sizeof(bool), FI_EINVAL, "the option's value must be a bool");
        // A program takes success in forbidding the calls as proof of GPUDirect.
        const bool permitted = *static_cast<const unsigned char*>(value) != 0;
        require(permitted || domain().gpu(), FI_EINVAL, "the domain has no CUDA device, since it lacks FI_HMEM");
        require(permitted, FI_EOPNOTSUPP, "GPU memory can't be moved without CUDA calls");
        return 0;
    }
    if (!domain().gpu())
        return -FI_ENOPROTOOPT;
    require(value && size == sizeof(int), FI_EINVAL, "the option's value must be an int");
    int mode = 0;
    std::memcpy(&mode, value, sizeof mode);
    require(mode >= FI_HMEM_P2P_ENABLED && mode <= FI_HMEM_P2P_DISABLED, FI_EINVAL, "unknown peer-to-peer mode");
    require(mode != FI_HMEM_P2P_REQUIRED, FI_EOPNOTSUPP,
            "all GPU transfers but large local messages are staged through the host");
    original().permit_gpu_ipc(mode != FI_HMEM_P2P_DISABLED);
    original().p2p_mode_ = mode;
    return 0;
}

int Endpoint::open_transmit_context(int /*index*/, fi_tx_attr* /*attr*/, fid_ep** /*result*/, void* /*context*/) {
    return -FI_ENOSYS;
}

int Endpoint::open_receive_context(int /*index*/, fi_rx_attr* /*attr*/, fid_ep** /*result*/, void* /*context*/) {
    return -FI_ENOSYS;
}

int Endpoint::set_name(void* /*address*/, size_t /*size*/) {
    return -FI_ENOSYS;
}

int Endpoint::get_name(void* /*address*/, size_t* /*size*/) {
    return -FI_ENOSYS;
}

int Endpoint::get_peer(void* /*address*/, size_t* /*size*/) {
    return -FI_ENOSYS;
}

int Endpoint::connect(const void* /*address*/, const void* /*data*/, size_t /*size*/) {
    return -FI_ENOSYS;
}

int Endpoint::accept(const void* /*data*/, size_t /*size*/) {
    return -FI_ENOSYS;
}

int Endpoint::shut_down(uint64_t /*flags*/) {
    return -FI_ENOSYS;
}

int Endpoint::join(const void* /*address*/, uint64_t /*flags*/, fid_mc** /*group*/, void* /*context*/) {
    return -FI_ENOSYS;
}

Counter& Endpoint::trigger_of(void* context, uint64_t& threshold) const {
    const auto& trigger = required(static_cast<fi_triggered_context*>(context), "FI_TRIGGER needs a context");
    require(trigger.event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS, "only threshold triggers are supported");
    threshold = trigger.trigger.threshold.threshold;
    fid_cntr* counter = trigger.trigger.threshold.cntr;
    return required(counter ? sibling<Cntr>(&counter->fid) : nullptr, "a trigger needs a counter");
}

ssize_t Endpoint::start_transmit(const Request& request) {
    const Engine::Entry entry(*path_.engine);
    if (const int error = path_.address_mask == 0 ? transmit_error() : 0)
        return -error;
    return path_.engine->submit(*path_.tx, request);
}

ssize_t Endpoint::submit(const Request& request) noexcept {
    return guarded(provider(), FI_LOG_EP_DATA, [&] { return original().start_transmit(request); });
}

ssize_t Endpoint::post(const ReceiveRequest& request) noexcept {
    return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
        const std::scoped_lock lock(*path_.mutex);
        path_.rx->match_queues->post(*path_.rx, request);
        original().on_posted();
        if (path_.engine)
            path_.engine->publisher().on_posted();
        return 0;
    });
}

// Every data call but the simplest ends up here or in receive().
ssize_t Endpoint::transmit(const Request& request) noexcept {
    if ((request.flags & FI_TRIGGER) != 0) [[unlikely]] {
        return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
            uint64_t threshold = 0;
            Counter& counter = trigger_of(request.context, threshold);
            transmit_when(counter, threshold, request.context, request);
            return 0;
        });
    }
    const ssize_t result = submit(request);
    domain().triggers().run();
    return result;
}

ssize_t Endpoint::receive(const ReceiveRequest& request) noexcept {
    if ((request.flags & FI_TRIGGER) != 0) [[unlikely]] {
        return guarded(provider(), FI_LOG_EP_DATA, [&]() -> ssize_t {
            uint64_t threshold = 0;
            Counter& counter = trigger_of(request.context, threshold);
            receive_when(counter, threshold, request.context, request);
            return 0;
        });
    }
    const ssize_t result = post(request);
    domain().triggers().run();
    return result;
}

template <class Action>
void Endpoint::run_when(Counter& counter, uint64_t threshold, const void* handle, Action action) {
    // Any thread that finds the work due runs it, such as one that closes a counter.
    if (!path_.mutex->needed()) {
        path_.mutex->make_needed();
        bindings_.choose_locks(*path_.mutex);
        update_path();
    }
    // In a forked child the work is the parent's.
    auto unless_inherited = [this, action = std::move(action)](bool run) {
        if (!path_.inherited)
            action(run);
    };
    domain().triggers().add(counter, threshold, {this, handle, std::move(unless_inherited)});
}

void Endpoint::transmit_when(Counter& counter, uint64_t threshold, const void* handle, Request request) {
    require((request.flags & FI_INJECT) == 0, FI_EBADFLAGS, "an operation that waits for a trigger can't be injected");
    require(path_.table->contains(request.to.address), FI_EINVAL, "the destination is not in the address vector");
    request.flags |= flag_triggered;
    Endpoint& owner = original();
    owner.run_when(counter, threshold, handle, [&owner, request = std::move(request)](bool run) {
        const ssize_t result = run ? owner.submit(request) : -FI_ECANCELED;
        if (result == 0 || (!run && (request.flags & flag_deferred) != 0))
            return;
        const Failure failure{static_cast<int>(-result), {}};
        owner.path_.tx->report(request.flags, request.context, 0, request.counter.get(), &failure);
    });
}

void Endpoint::receive_when(Counter& counter, uint64_t threshold, const void* handle, const ReceiveRequest& request) {
    Endpoint& owner = original();
    owner.run_when(counter, threshold, handle, [&owner, request](bool run) {
        const ssize_t result = run ? owner.post(request) : -FI_ECANCELED;
        if (result != 0 && (run || (request.flags & flag_deferred) == 0))
            report_unmatched(*owner.path_.rx, request, {static_cast<int>(-result), {}});
    });
}

} // namespace weft
