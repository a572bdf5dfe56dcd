#include "prov/util/api/passive.hpp"

#include "prov/util/limits.hpp"
#include "src/log.hpp"

#include <algorithm>

namespace weft {
namespace {

using RequestPtr = std::shared_ptr<ConnectionRequest>;

constexpr fi_ops_ep passive_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = unsupported,
    .getopt = Method<&PassiveEndpoint::get_option>::call,
    .setopt = [](fid*, int, int, const void*, size_t) noexcept { return -FI_ENOPROTOOPT; },
    .tx_ctx = unsupported,
    .rx_ctx = unsupported,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported,
};

constexpr fi_ops_cm passive_cm_ops{
    .size = sizeof(fi_ops_cm),
    .setname = Method<&PassiveEndpoint::set_name>::call,
    .getname = Method<&PassiveEndpoint::get_name>::call,
    .getpeer = unsupported,
    .connect = unsupported,
    .listen = Method<&PassiveEndpoint::listen>::call,
    .accept = unsupported,
    .reject = Method<&PassiveEndpoint::reject>::call,
    .shutdown = unsupported,
    .join = unsupported,
};

void replace_address(void*& address, size_t& size, const Name& name) {
    std::free(std::exchange(address, duplicate_bytes(name.data(), name.size())));
    size = name.size();
}

} // namespace

// The requests that have no answer yet, oldest first. Those past the limit are not announced until their turn. It has
// a lock of its own, taken last, because a request is answered under the lock of whichever endpoint accepts it.
class Backlog : public std::enable_shared_from_this<Backlog> {
public:
    Backlog(::fid& owner, const fi_info& model) : owner_(owner), model_(model) {}

    void open(Eq& events) noexcept {
        const std::scoped_lock lock(mutex_);
        events_ = &events;
    }

    void set_limit(size_t limit) noexcept {
        const std::scoped_lock lock(mutex_);
        limit_ = limit;
        announce();
    }

    void add(const RequestPtr& request) {
        const std::scoped_lock lock(mutex_);
        require(requests_.size() < limit_ + max_unannounced, FI_ENOSPC,
                "refused a connection: too many requests are waiting for fi_accept or fi_reject (FI_BACKLOG)");
        InfoPtr info = copy_info(model_);
        replace_address(info->src_addr, info->src_addrlen, request->local_);
        replace_address(info->dest_addr, info->dest_addrlen, request->peer_);
        info->handle = &request->fid;
        requests_.push_back({request, std::move(info)});
        request->backlog_ = weak_from_this();
        announce();
    }

    // The handle may be stale.
    RequestPtr find(const ::fid* handle) noexcept {
        const std::scoped_lock lock(mutex_);
        const auto entry = std::ranges::find(requests_, handle, handle_of);
        return entry != requests_.end() ? entry->request : nullptr;
    }

    void remove(const ConnectionRequest& request) noexcept {
        const std::scoped_lock lock(mutex_);
        const auto entry = std::ranges::find(requests_, &request.fid, handle_of);
        if (entry == requests_.end())
            return;
        announced_ -= entry->info ? 0 : 1;
        requests_.erase(entry);
        announce();
    }

    // Rejects the requests that the program hasn't seen. It may still accept the others.
    void close(Fabric& fabric) noexcept {
        std::unique_lock lock(mutex_);
        Eq* events = std::exchange(events_, nullptr);
        const std::vector<Entry> left = std::exchange(requests_, {});
        lock.unlock();
        for (const Entry& entry : left) {
            if (entry.info || events->withdraw_request(entry.request->fid)) {
                entry.request->reject({});
            } else if (!entry.request->claimed_) {
                guarded(fabric.provider(), FI_LOG_EP_CTRL, [&] {
                    fabric.keep_alive(entry.request);
                    return 0;
                });
            }
        }
        if (events)
            events->forget(owner_);
    }

private:
    struct Entry {
        RequestPtr request;
        // Null once it is announced.
        InfoPtr info;
    };

    static constexpr size_t max_unannounced = 1024;

    static const ::fid* handle_of(const Entry& entry) noexcept { return &entry.request->fid; }

    void announce() noexcept {
        for (; announced_ < std::min(limit_, requests_.size()); ++announced_) {
            Entry& entry = requests_[announced_];
            events_->push_connection(FI_CONNREQ, owner_, std::move(entry.info), entry.request->data_);
        }
    }

    std::mutex mutex_;
    ::fid& owner_;
    const fi_info& model_;
    Eq* events_ = nullptr;
    std::vector<Entry> requests_;
    size_t announced_ = 0;
    size_t limit_ = SOMAXCONN;
};

std::string_view connection_data(const void* data, size_t size) {
    require(data || size == 0, FI_EINVAL, "the connection data is null");
    return {static_cast<const char*>(data), std::min(size, limits::cm_data_size)};
}

ConnectionRequest::ConnectionRequest(const fi_provider* provider, Name local, Name peer, std::string_view data)
    : RequestHandle{make_fid<ConnectionRequest>(FI_CLASS_CONNREQ, nullptr)}, provider_(provider),
      local_(std::move(local)), peer_(std::move(peer)), data_(data) {}

bool ConnectionRequest::take() noexcept {
    if (answered_.exchange(true))
        return false;
    if (const std::shared_ptr<Backlog> backlog = backlog_.lock())
        backlog->remove(*this);
    return true;
}

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : fid_pep{make_fid<PassiveEndpoint>(FI_CLASS_PEP, context), abi_table(passive_ops), abi_table(passive_cm_ops)},
      Pollable(true), fabric_(&fabric), info_(copy_info(info)), wanted_name_(fabric.backend().source_name(info)),
      backlog_(std::make_shared<Backlog>(fid, *info_)) {
    require(!info.ep_attr || info.ep_attr->type == FI_EP_MSG || info.ep_attr->type == FI_EP_UNSPEC, FI_EINVAL,
            "only FI_EP_MSG has passive endpoints");
    if (info_->ep_attr)
        info_->ep_attr->type = FI_EP_MSG;
}

PassiveEndpoint::~PassiveEndpoint() = default;

void PassiveEndpoint::stop() noexcept {
    attachment_.reset();
    backlog_->close(*fabric_);
}

int PassiveEndpoint::bind(::fid& other, uint64_t /*flags*/) {
    Eq& queue = required(try_object<Eq>(&other), "only an event queue can be bound to a passive endpoint");
    const std::scoped_lock lock(mutex());
    require(!events_, FI_EINVAL, "the endpoint has an event queue already");
    events_ = Use(&queue);
    backlog_->open(queue);
    return 0;
}

int PassiveEndpoint::control(int command, void* argument) {
    if (command != FI_BACKLOG)
        return -FI_ENOSYS;
    const int limit = required(static_cast<int*>(argument), "no backlog");
    require(limit >= 0, FI_EINVAL, "the backlog is negative");
    // As with listen(2), even a backlog of 0 lets one peer in.
    backlog_->set_limit(static_cast<size_t>(std::max(limit, 1)));
    return 0;
}

int PassiveEndpoint::get_option(int level, int name, void* value, size_t* size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
        return -FI_ENOPROTOOPT;
    const size_t limit = fabric_->backend().cm_data_size();
    return copy_result({reinterpret_cast<const char*>(&limit), sizeof limit}, value, size);
}

void PassiveEndpoint::ensure_name() {
    if (name_.empty())
        name_ = bind_name(wanted_name_);
}

int PassiveEndpoint::set_name(void* address, size_t size) {
    const Name name = parse_name(fabric_->backend().addressing(*info_), address, size);
    const std::scoped_lock lock(mutex());
    require(state_ == State::idle, FI_EOPBADSTATE, "a passive endpoint can't be renamed once it listens");
    if (name != name_)
        name_ = bind_name(name);
    return 0;
}

int PassiveEndpoint::get_name(void* address, size_t* size) {
    const std::scoped_lock lock(mutex());
    ensure_name();
    return copy_result(name_, address, size);
}

Name PassiveEndpoint::surrender_name() {
    const std::scoped_lock lock(mutex());
    require(state_ == State::idle, FI_EOPBADSTATE, "the passive endpoint listens, or has given its address away");
    ensure_name();
    Name name = name_;
    release_name();
    state_ = State::surrendered;
    return name;
}

int PassiveEndpoint::listen() {
    require(static_cast<bool>(events_), FI_ENOEQ, "no event queue is bound");
    if (!attachment_)
        attachment_.emplace(*events_, *this);
    const std::scoped_lock lock(mutex());
    require(state_ == State::idle, FI_EOPBADSTATE, "the passive endpoint listens, or has given its address away");
    ensure_name();
    start_listening();
    state_ = State::listening;
    return 0;
}

int PassiveEndpoint::reject(::fid* handle, const void* data, size_t size) {
    const RequestPtr request = backlog_->find(handle);
    require(request != nullptr, FI_EINVAL, "the handle is not an unanswered request of this passive endpoint");
    request->reject(connection_data(data, size));
    return 0;
}

void PassiveEndpoint::on_request(const RequestPtr& request) noexcept {
    try {
        backlog_->add(request);
    } catch (const std::exception&) {
        log_exception(provider(), subsys);
        request->reject({});
    }
}

bool PassiveEndpoint::progress() noexcept {
    const std::scoped_lock lock(mutex());
    const bool worked = reactor().dispatch();
    reactor().wake_by(expire(coarse_now()));
    return worked;
}

bool PassiveEndpoint::arm() noexcept {
    progress();
    return true;
}

} // namespace weft
