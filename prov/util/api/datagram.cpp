#include "prov/util/api/datagram.hpp"

#include "prov/util/api/message_ops.hpp"

namespace weft {
namespace {

// Past every index of an address vector, so a group's address tells what it is even without FI_MULTICAST.
constexpr fi_addr_t first_group = fi_addr_t{1} << 40;

constexpr fi_ops_msg untagged_ops{
    .size = sizeof(fi_ops_msg),
    .recv =
        [](fid_ep* endpoint, void* buffer, size_t size, void*, fi_addr_t source, void* context) noexcept {
            const iovec piece{buffer, size};
            return message_ops::recvv(endpoint, &piece, nullptr, 1, source, context);
        },
    .recvv = message_ops::recvv,
    .recvmsg = message_ops::recvmsg,
    .send =
        [](fid_ep* endpoint, const void* buffer, size_t size, void*, fi_addr_t address, void* context) noexcept {
            const uint64_t flags = FI_MSG | object_of<Endpoint>(endpoint).transmit_flags();
            return message_ops::send_slowly(endpoint, buffer, size, address, 0, 0, flags, context, nullptr);
        },
    .sendv = message_ops::sendv,
    .sendmsg = message_ops::sendmsg,
    .inject =
        [](fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t address) noexcept {
            return message_ops::send_slowly(endpoint, buffer, size, address, 0, 0, FI_MSG | FI_INJECT, nullptr,
                                            nullptr);
        },
    .senddata = unsupported,
    .injectdata = unsupported,
};

constexpr fi_ops_tagged no_tagged_ops{
    sizeof(fi_ops_tagged), unsupported, unsupported, unsupported, unsupported,
    unsupported,           unsupported, unsupported, unsupported, unsupported,
};

} // namespace

MessageOps datagram_ops() noexcept {
    return {&untagged_ops, &no_tagged_ops};
}

class DatagramEndpoint::Group final : public fid_mc {
public:
    using Fid = fid_mc;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    Group(DatagramEndpoint& endpoint, const Name& name, bool sends, bool receives, void* context)
        : fid_mc{make_fid<Group>(FI_CLASS_MC, context), FI_ADDR_NOTAVAIL}, endpoint_(&endpoint),
          events_(endpoint.event_queue()) {
        const std::scoped_lock lock(endpoint.mutex());
        std::unique_ptr<MulticastMembership> membership = endpoint.enter(name, receives);
        fi_addr = endpoint.next_group_++;
        if (sends)
            endpoint.groups_.emplace(fi_addr, name);
        membership_ = std::move(membership);
        events_->push(FI_JOIN_COMPLETE, {&fid, context, 0});
    }

    ~Group() {
        events_->forget(fid);
        const std::scoped_lock lock(endpoint_->mutex());
        endpoint_->groups_.erase(fi_addr);
        membership_.reset();
    }

    const fi_provider* provider() const noexcept { return endpoint_->provider(); }

private:
    Use<DatagramEndpoint> endpoint_;
    Use<Eq> events_;
    std::unique_ptr<MulticastMembership> membership_;
};

DatagramEndpoint::DatagramEndpoint(Domain& domain, const fi_info& info, size_t max_payload, void* context)
    : Endpoint(domain, FI_CLASS_EP, context, info.tx_attr ? info.tx_attr->op_flags : 0,
               info.rx_attr ? info.rx_attr->op_flags : 0),
      Pollable(domain.locked()), caps_(info.caps), max_payload_(max_payload),
      wanted_name_(domain.fabric().backend().source_name(info)), resources_(info), next_group_(first_group) {
    msg = abi_table(untagged_ops);
    tagged = abi_table(no_tagged_ops);
    last_sender_.name.reserve(limits::name_size);
}

DatagramEndpoint::~DatagramEndpoint() = default;

void DatagramEndpoint::stop() noexcept {
    detach();
    if (SharedReceive* shared = resources_.shared_receive.get()) {
        const std::scoped_lock lock(mutex());
        shared->remove_listener(*this);
        shared->leave(rx_);
    }
}

int DatagramEndpoint::bind(::fid& other, uint64_t flags) {
    require(!enabled() || !Resources::comes_before_enabling(other), FI_EOPBADSTATE, late_binding);
    if (!resources_.bind(*this, other, mutex()))
        return Endpoint::bind(other, flags);
    return 0;
}

void DatagramEndpoint::ensure_name() {
    if (name_.empty())
        name_ = bind_name(wanted_name_);
}

int DatagramEndpoint::set_name(void* address, size_t size) {
    const Name name = parse_name(domain().addressing(), address, size);
    const std::scoped_lock lock(mutex());
    require(!enabled(), FI_EOPBADSTATE, "an endpoint can't be renamed once it is enabled");
    if (name != name_)
        name_ = bind_name(name);
    return 0;
}

int DatagramEndpoint::get_name(void* address, size_t* size) {
    const std::scoped_lock lock(mutex());
    ensure_name();
    return copy_result(name_, address, size);
}

void DatagramEndpoint::enable() {
    require(static_cast<bool>(resources_.av), FI_ENOAV, "no address vector is bound");
    resources_.complete(bindings_, caps_);
    bindings_.choose_locks(mutex());
    DataPath path{
        .tx = &tx_, .rx = &rx_, .mutex = &mutex(), .table = &resources_.av->table(), .address_mask = UINT64_MAX};
    {
        const std::scoped_lock lock(mutex());
        ensure_name();
        apply_bindings(path);
        rx_.source_errors = (caps_ & FI_SOURCE_ERR) != 0;
        last_sender_.table = path.table;
        if (SharedReceive* shared = resources_.shared_receive.get()) {
            // No receive of a datagram is directed.
            shared->admit(rx_, {});
            shared->add_listener(*this);
        }
    }
    attach(*this);
    set_path(path);
}

std::optional<size_t> DatagramEndpoint::size_limit(int option) const noexcept {
    if (option == FI_OPT_MAX_MSG_SIZE || option == FI_OPT_INJECT_MSG_SIZE)
        return max_payload_;
    return {};
}

int DatagramEndpoint::join(const void* address, uint64_t flags, fid_mc** group, void* context) {
    require((flags & ~(FI_SEND | FI_RECV)) == 0, FI_EBADFLAGS, "fi_join takes only FI_SEND and FI_RECV");
    require_state(enabled(), "the endpoint is not enabled");
    require(event_queue(), FI_ENOEQ, "no event queue is bound");
    const uint64_t named = caps_ & (FI_SEND | FI_RECV);
    const uint64_t allowed = named != 0 ? named : FI_SEND | FI_RECV;
    require((flags & ~allowed) == 0, FI_EINVAL, "the endpoint's capabilities lack that direction");
    const uint64_t directions = flags != 0 ? flags : allowed;
    const Name name = parse_name(domain().addressing(), address, domain().addressing().max_size());
    return open_object<Group>(group, *this, name, (directions & FI_SEND) != 0, (directions & FI_RECV) != 0, context);
}

const Name& DatagramEndpoint::name_of(fi_addr_t address) {
    if (address >= first_group) {
        const auto group = groups_.find(address);
        require(group != groups_.end(), FI_EINVAL, "the destination is not a group that was joined for sending");
        return group->second;
    }
    const AddressTable& table = *path().table;
    if (const uint64_t generation = table.generation(); address != route_.address || generation != route_.generation)
        route_ = {address, generation, table.name_of(address)};
    require(!route_.name.empty(), FI_EINVAL, "the destination is not in the address vector");
    return route_.name;
}

ssize_t DatagramEndpoint::start_transmit(const Request& request) {
    require(request.kind == wire::Kind::message, FI_ENOSYS, "a datagram endpoint has only untagged messages");
    require((request.flags & FI_REMOTE_CQ_DATA) == 0, FI_EBADFLAGS, "a datagram has no room for remote CQ data");
    require(request.size() <= max_payload_, FI_EMSGSIZE, "the datagram is longer than max_msg_size");
    const std::scoped_lock lock(mutex());
    if (!send_to(name_of(request.to.address), request.local))
        return -FI_EAGAIN;
    tx_.report(request.flags, request.context, request.size(), request.counter.get());
    return 0;
}

std::optional<Buffers> DatagramEndpoint::rx_buffer() noexcept {
    if (posted().empty())
        return {};
    const Receive& receive = posted().front();
    return (receive.flags & FI_MULTI_RECV) != 0 ? receive.buffers.slice(receive.used, SIZE_MAX) : receive.buffers;
}

void DatagramEndpoint::deliver(size_t size, std::string_view source) noexcept {
    try {
        if ((caps_ & (FI_SOURCE | FI_SOURCE_ERR)) != 0) {
            if (source != last_sender_.name) {
                last_sender_.name = source;
                last_sender_.generation = 0;
            }
            last_sender_.in_table();
        }
        MatchQueues& match_queues = *rx_.match_queues;
        match_queues.finish(match_queues.take(posted().front(), size), {&last_sender_, &rx_, 0, 0, size, FI_MSG});
    } catch (const std::bad_alloc&) {
        log_exception(provider(), FI_LOG_EP_DATA);
    }
}

bool DatagramEndpoint::progress() noexcept {
    bool worked = false;
    {
        const std::scoped_lock lock(mutex());
        worked = poll();
    }
    domain().triggers().run();
    return worked;
}

bool DatagramEndpoint::arm() noexcept {
    bool idle = false;
    {
        const std::scoped_lock lock(mutex());
        idle = !poll();
        listen(!posted().empty());
    }
    domain().triggers().run();
    return idle;
}

} // namespace weft
