// An FI_EP_MSG endpoint: an engine with one link, which the transport sets up by an exchange of its own.
#pragma once

#include "prov/util/api/engine_endpoint.hpp"
#include "prov/util/api/passive.hpp"

namespace weft {

// A base, so that it outlives the engine.
struct SolePeer {
    AddressTable peer_table{limits::name_size, true};
};

class Connection : SolePeer, public EngineEndpoint, EngineObserver {
public:
    int set_name(void* address, size_t size) final;
    int get_name(void* address, size_t* size) final;
    int get_peer(void* address, size_t* size) final;
    int connect(const void* address, const void* data, size_t size) final;
    int accept(const void* data, size_t size) final;
    int shut_down(uint64_t flags) final;

protected:
    Connection(Domain& domain, const fi_info& info, void* context);

    // The transport's part, which is called with the engine's lock held, as are its handlers in the engine's Reactor.
    // Reserves `wanted`, or a name of its choice where that leaves one, and returns it. A later call replaces the
    // first.
    virtual Name bind_name(const Name& wanted) = 0;
    // Unless they throw, these lead to on_connected() or on_failed(), now or later. dial() starts from the name that
    // is bound, or else from `source`, and returns its own name.
    virtual Name dial(const Name& source, const Name& peer, std::string_view data) = 0;
    virtual void send_acceptance(ConnectionRequest& request, std::string_view data) = 0;
    // Gives up whatever has not become a link.
    virtual void hang_up() noexcept = 0;

    // `data` came with the peer's acceptance. If it throws, on_failed() must follow.
    void on_connected(std::unique_ptr<Link> link, std::string_view data);
    void on_failed(int error, const char* cause) noexcept;
    void on_rejected(std::string_view data) noexcept;

    // Call last in the most derived constructor: takes over what fi_info::handle names.
    void inherit(::fid* handle);
    // Call first in the most derived destructor. Afterwards nobody calls the transport's part.
    void stop() noexcept;

private:
    enum class State : uint8_t { idle, connecting, connected, ended };

    void enable() final;
    DataPath start() final;
    bool is_connection() const noexcept final { return true; }
    int transmit_error() const noexcept final;
    void on_posted() noexcept final;
    void on_peer_gone(Peer& peer, const Failure& failure) noexcept final;
    void aim_at(const Name& peer);
    void prepare();
    void end() noexcept;

    State state_ = State::idle;
    bool started_ = false;
    Name name_;
    Name peer_;
    // The peer as text, ready for when memory has run out.
    std::string label_;
    Name default_peer_;
    std::shared_ptr<ConnectionRequest> request_;
    std::optional<Waitable::Attachment> attachment_;
};

} // namespace weft
