#include "prov/verbs/connection.hpp"

#include "prov/util/api/connection.hpp"
#include "prov/verbs/engine.hpp"
#include "prov/verbs/info.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

// A connection request has no room to prove a key, and ignoring one would let any peer in.
void refuse_key(const std::string& key) {
    require(key.empty(), FI_EINVAL, "FI_EP_MSG on verbs can't check an authorization key (FI_AUTH_KEY)");
}

class VerbsRequest final : public ConnectionRequest {
public:
    VerbsRequest(const fi_provider* provider, std::shared_ptr<CmChannel> channel, CmEvent& event, std::string_view data)
        : ConnectionRequest(provider, to_name(local_address(*event.request)), to_name(peer_address(*event.request)),
                            data),
          channel_(std::move(channel)), event_(std::move(event)) {}

    CmEvent& event() noexcept { return event_; }

    void send_rejection(std::string_view data) noexcept override {
        if (event_.request)
            verbs::reject(*event_.request, RejectReason::by_program, data);
        event_.request.reset();
    }

private:
    // The request may outlive its passive endpoint.
    std::shared_ptr<CmChannel> channel_;
    CmEvent event_;
};

class VerbsPassive final : public PassiveEndpoint, CmHandler {
public:
    VerbsPassive(Fabric& fabric, const fi_info& info, void* context)
        : PassiveEndpoint(fabric, info, context), channel_(std::make_shared<CmChannel>(reactor())) {
        refuse_key(auth_key_of(info));
    }

    ~VerbsPassive() override {
        stop();
        channel_->leave_reactor();
    }

private:
    Name bind_name(const Name& wanted) override {
        Owned<rdma_cm_id> id = channel_->bind(this, RDMA_PS_TCP, to_sockaddr(wanted));
        Name name = name_of(*id);
        id_ = std::move(id);
        return name;
    }

    void release_name() noexcept override { id_.reset(); }
    void start_listening() override { CmChannel::listen(*id_); }

    void on_event(CmEvent& event) noexcept override {
        if (!event.request)
            return;
        try {
            const auto data = event.data_as<ConnectionData>();
            if (data.valid())
                return on_request(std::make_shared<VerbsRequest>(provider(), channel_, event, data.view()));
            turn_away(provider(), *event.request);
        } catch (const std::exception&) {
            log_exception(provider(), subsys);
            verbs::reject(*event.request, RejectReason::no_resources);
        }
    }

    std::shared_ptr<CmChannel> channel_;
    Owned<rdma_cm_id> id_;
};

class VerbsConnection final : public Connection, CmListener {
public:
    VerbsConnection(Domain& domain, const fi_info& info, void* context) : Connection(domain, info, context) {
        refuse_key(engine().identity().key);
        inherit(info.handle);
    }

    ~VerbsConnection() override { stop(); }

private:
    VerbsTransport& transport() noexcept { return static_cast<VerbsEngine&>(engine()).transport(); }

    Name bind_name(const Name& wanted) override {
        Owned<rdma_cm_id> id = transport().channel().bind(nullptr, RDMA_PS_TCP, to_sockaddr(wanted));
        Name name = name_of(*id);
        bound_ = std::move(id);
        return name;
    }

    Name dial(const Name& source, const Name& peer, std::string_view data) override {
        Name name = bound_ ? name_of(*bound_) : bind_name(source);
        link_ = std::make_unique<VerbsLink>(transport(), std::move(bound_), SockAddr(), to_sockaddr(peer),
                                            CmParams{this, ConnectionData::of(data)});
        return name;
    }

    void send_acceptance(ConnectionRequest& request, std::string_view data) override {
        link_ = std::make_unique<VerbsLink>(transport(), static_cast<VerbsRequest&>(request).event(),
                                            CmParams{this, ConnectionData::of(data)});
    }

    void hang_up() noexcept override { link_.reset(); }

    void on_established(std::string_view data) noexcept override {
        try {
            on_connected(std::move(link_), data);
        } catch (const std::exception& error) {
            on_failed(FI_ENOMEM, error.what());
        }
    }

    void on_declined(std::string_view data) noexcept override {
        on_rejected(data);
        hang_up();
    }

    void on_broken(int error, const char* cause) noexcept override {
        on_failed(error, cause);
        hang_up();
    }

    // Keeps the endpoint's name until it dials.
    Owned<rdma_cm_id> bound_;
    // Until the engine has it.
    std::unique_ptr<VerbsLink> link_;
};

} // namespace

fid_ep* open_connection(Domain& domain, const fi_info& info, void* context) {
    return new VerbsConnection(domain, info, context);
}

fid_pep* open_passive(Fabric& fabric, const fi_info& info, void* context) {
    return new VerbsPassive(fabric, info, context);
}

} // namespace weft::verbs
