#include "prov/verbs/datagram.hpp"

#include "prov/util/api/datagram.hpp"
#include "prov/verbs/completions.hpp"
#include "prov/verbs/directory.hpp"
#include "prov/verbs/info.hpp"
#include "prov/verbs/send_queue.hpp"

namespace weft::verbs {
namespace {

// The device puts a routing header in front of each payload.
constexpr size_t header_size = sizeof(ibv_grh);
constexpr size_t max_receives = 512;

// A name, and the queue pair behind it.
class Outlet {
public:
    Outlet(Reactor& reactor, const SockAddr& address)
        : nameplate_(std::in_place, address), device_(Device::share(nameplate_->id().verbs)),
          mtu_(bytes_in(device_->port(nameplate_->id().port_num).active_mtu)),
          receives_(std::min<size_t>(max_receives, device_->limits().max_qp_wr)),
          incoming_(*device_, mtu_ + 64, receives_), outgoing_(*device_, mtu_, SendQueue::max_depth),
          completions_(*device_, receives_ + SendQueue::max_depth), directory_(*device_, reactor, any_port(address)) {
        completions_.join(reactor);
        incoming_.grow(receives_);
        outgoing_.grow(1);
        try {
            start();
        } catch (...) {
            nameplate_.reset();
            throw;
        }
    }

    // Sends have completed already, as far as the program knows.
    ~Outlet() {
        const Time deadline = Clock::now() + milliseconds(950);
        while (!fork_guard_.inherited() && sends_->error() == 0 && sends_->completed() != sends_->issued() &&
               Clock::now() < deadline)
            if (!reap())
                std::this_thread::yield();
        nameplate_.reset();
    }

    Name name() const { return name_of(nameplate_->id()); }
    Completions& completions() noexcept { return completions_; }
    bool is_asking() const noexcept { return directory_.is_asking(); }
    const Packet* first_received() const noexcept { return received_.empty() ? nullptr : &received_.front(); }
    void drop_received() noexcept { recycle(received_.pop_front()); }

    bool send_to(const Name& destination, const Buffers& payload) {
        require(payload.size() <= mtu_, FI_EMSGSIZE, "the datagram is longer than the port's MTU");
        const std::optional<Directory::Route> route = directory_.find(destination);
        if (!route || !route->handle)
            return route.has_value();
        if (sends_->room() == 0 || outgoing_.spare() == 0)
            reap();
        require(!failed_ && !completions_.broken() && sends_->error() == 0, FI_EIO, "the RDMA device has failed");
        if (sends_->room() == 0 || (outgoing_.spare() == 0 && !outgoing_.try_grow(1)))
            return false;
        Packet& packet = outgoing_.take();
        packet.size = static_cast<uint32_t>(payload.gather(packet.data) - packet.data);
        sends_->send(packet).wr.ud = {route->handle, route->queue_pair, route->key};
        // Each send is signalled: closing waits for the last, and a datagram queue pair has no RDMA read to flush with.
        sends_->signal();
        sends_->post();
        return true;
    }

    bool reap() noexcept {
        Completions::Batch room; // NOLINT(*-member-init)
        const std::span<const ibv_wc> completions = completions_.poll(room);
        for (const ibv_wc& completion : completions) {
            failed_ |= completion.status != IBV_WC_SUCCESS;
            Packet* packet = PacketPool::received_by(completion);
            if (!packet)
                sends_->complete(completion.wr_id);
            else if (completion.status == IBV_WC_SUCCESS)
                received_.push_back(*packet);
        }
        return !completions.empty();
    }

private:
    void start() {
        rdma_cm_id& id = nameplate_->id();
        ibv_qp_init_attr wanted{
            .send_cq = completions_.get(),
            .recv_cq = completions_.get(),
            .cap = {SendQueue::depth_on(*device_), static_cast<uint32_t>(receives_), 1, 1, device_->max_inline()},
            .qp_type = IBV_QPT_UD};
        device_->create_queue_pair(id, wanted);
        sends_.emplace(*device_, *id.qp, outgoing_);
        require(incoming_.post_spares(*id.qp), FI_EIO, "the device refused to post receives");
        nameplate_->start();
    }

    void recycle(Packet& packet) noexcept {
        incoming_.give(packet);
        if (incoming_.spare() >= PacketPool::step)
            failed_ |= !incoming_.post_spares(*nameplate_->id().qp);
    }

    // It is made first, because it determines the device, and destroyed first, because its queue pair uses the rest.
    std::optional<Nameplate> nameplate_;
    std::shared_ptr<Device> device_;
    size_t mtu_;
    size_t receives_;
    PacketPool incoming_;
    PacketPool outgoing_;
    Completions completions_;
    Directory directory_;
    std::optional<SendQueue> sends_;
    List<Packet> received_;
    ForkGuard fork_guard_;
    bool failed_ = false;
};

class VerbsDatagram final : public DatagramEndpoint {
public:
    VerbsDatagram(Domain& domain, const fi_info& info, void* context)
        : DatagramEndpoint(domain, info,
                           info.ep_attr->max_msg_size != 0 ? std::min(info.ep_attr->max_msg_size, max_datagram)
                                                           : max_datagram,
                           context),
          domain_name_(info.domain_attr && info.domain_attr->name ? info.domain_attr->name : "") {}
    ~VerbsDatagram() override { stop(); }

    bool arm() noexcept override {
        if (const std::scoped_lock lock(mutex()); !std::exchange(may_sleep_, true))
            outlet_->completions().arm();
        return DatagramEndpoint::arm();
    }

private:
    // A queue pair belongs to one port, so a wildcard means the best.
    Name bind_name(const Name& wanted) override {
        const SockAddr given = to_sockaddr(wanted);
        SockAddr address = given.is_any()
                               ? default_address(given.family(), domain_name_.empty() ? nullptr : domain_name_.c_str())
                               : given;
        address.set_port(given.port());
        auto outlet = std::make_unique<Outlet>(reactor(), address);
        Name name = outlet->name();
        outlet_ = std::move(outlet);
        return name;
    }

    bool send_to(const Name& destination, const Buffers& payload) override {
        return outlet_->send_to(destination, payload);
    }

    // Where somebody may sleep, the completion queue is armed again as soon as it has rung.
    bool poll() noexcept override {
        if ((may_sleep_ || outlet_->is_asking()) && reactor().dispatch() && may_sleep_)
            outlet_->completions().arm();
        bool worked = outlet_->reap();
        for (; const Packet* packet = outlet_->first_received(); outlet_->drop_received()) {
            const std::optional<Buffers> room = rx_buffer();
            if (!room)
                break;
            const size_t size = packet->size - std::min<size_t>(packet->size, header_size);
            room->scatter(0, {packet->data + header_size, size});
            deliver(size, {});
            worked = true;
        }
        return worked;
    }

    void listen(bool wanted) noexcept override {
        if (wanted && outlet_->first_received())
            wake_watchers();
    }

    std::unique_ptr<MulticastMembership> enter(const Name& /*group*/, bool /*receives*/) override {
        refuse(FI_ENOSYS, "verbs has no multicast");
    }

    std::string domain_name_;
    std::unique_ptr<Outlet> outlet_;
    bool may_sleep_ = false;
};

} // namespace

fid_ep* open_datagram(Domain& domain, const fi_info& info, void* context) {
    return new VerbsDatagram(domain, info, context);
}

} // namespace weft::verbs
