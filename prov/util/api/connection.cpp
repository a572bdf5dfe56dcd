#include "prov/util/api/connection.hpp"

#include "src/log.hpp"

namespace weft {

Connection::Connection(Domain& domain, const fi_info& info, void* context)
    : EngineEndpoint(domain, info, FI_CLASS_EP, context),
      default_peer_(info.dest_addr ? domain.addressing().parse(info.dest_addr, info.dest_addrlen).name : Name()) {}

void Connection::inherit(::fid* handle) {
    if (!handle)
        return;
    if (auto* passive = try_object<PassiveEndpoint>(handle); passive && passive->provider() == provider()) {
        name_ = bind_name(passive->surrender_name());
        return;
    }
    auto* request = try_object<ConnectionRequest>(handle);
    require(request && request->provider() == provider(), FI_EINVAL,
            "the handle is neither a connection request nor a passive endpoint of this provider");
    name_ = request->local();
    aim_at(request->peer());
    require(!request->claimed_.exchange(true), FI_EINVAL, "the connection request has an endpoint already");
    request_ = request->shared_from_this();
}

void Connection::stop() noexcept {
    attachment_.reset();
    detach();
    const Engine::Entry entry(engine());
    engine().remove_observer(*this);
    if (request_)
        request_->reject({});
    hang_up();
}

DataPath Connection::start() {
    if (!started_) {
        const Engine::Entry entry(engine());
        engine().add_observer(*this);
        engine().start(peer_table);
        engine().publish();
        started_ = true;
    }
    return {.table = &peer_table, .null_buffer_is_empty = shares_transmits()};
}

void Connection::enable() {
    require(event_queue(), FI_ENOEQ, "no event queue is bound");
    EngineEndpoint::enable();
}

int Connection::transmit_error() const noexcept {
    if (state_ == State::connected)
        return 0;
    return state_ == State::ended ? FI_ENOTCONN : FI_EOPBADSTATE;
}

int Connection::set_name(void* address, size_t size) {
    const Name name = parse_name(domain().addressing(), address, size);
    const Engine::Entry entry(engine());
    require(state_ == State::idle && !request_, FI_EOPBADSTATE, "an endpoint can't be renamed once it has a peer");
    if (name != name_)
        name_ = bind_name(name);
    return 0;
}

int Connection::get_name(void* address, size_t* size) {
    const Engine::Entry entry(engine());
    if (name_.empty())
        name_ = bind_name(wanted_name());
    return copy_result(name_, address, size);
}

int Connection::get_peer(void* address, size_t* size) {
    const Engine::Entry entry(engine());
    require(!peer_.empty(), FI_ENOTCONN, "the endpoint has no peer");
    return copy_result(peer_, address, size);
}

void Connection::aim_at(const Name& peer) {
    label_ = domain().addressing().print(peer);
    peer_ = peer;
}

// From here on, reading the event queue drives the engine.
void Connection::prepare() {
    control(FI_ENABLE, nullptr);
    if (!attachment_)
        attachment_.emplace(*event_queue(), engine());
}

int Connection::connect(const void* address, const void* data, size_t size) {
    const Addressing& addressing = domain().addressing();
    const Name peer = address ? parse_name(addressing, address, addressing.max_size()) : default_peer_;
    require(!peer.empty() && addressing.is_destination(peer), FI_EINVAL, "no address to connect to");
    const std::string_view sent = connection_data(data, size);
    prepare();
    const Engine::Entry entry(engine());
    require(state_ == State::idle && !request_, FI_EOPBADSTATE, "an endpoint has only one peer in its life");
    aim_at(peer);
    state_ = State::connecting;
    try {
        name_ = dial(wanted_name(), peer, sent);
    } catch (...) {
        state_ = State::idle;
        peer_.clear();
        throw;
    }
    return 0;
}

int Connection::accept(const void* data, size_t size) {
    const std::string_view sent = connection_data(data, size);
    require(request_ != nullptr, FI_EOPBADSTATE, "the endpoint was not opened for a connection request");
    prepare();
    const Engine::Entry entry(engine());
    require(state_ == State::idle && request_->take(), FI_EOPBADSTATE, "the request has been answered already");
    state_ = State::connecting;
    try {
        send_acceptance(*request_, sent);
    } catch (...) {
        request_->send_rejection({});
        end();
        throw;
    }
    return 0;
}

int Connection::shut_down(uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_shutdown takes no flags");
    require_state(!path().inherited, inherited_endpoint);
    {
        const Engine::Entry entry(engine());
        require(state_ != State::idle, FI_EOPBADSTATE, "the endpoint is not connected");
        const bool was_connected = std::exchange(state_, State::ended) == State::connected;
        engine().disconnect();
        hang_up();
        end();
        // Programs wait for this on the side that shuts down, too.
        if (was_connected)
            event_queue()->push_connection(FI_SHUTDOWN, fid, nullptr, {});
    }
    domain().triggers().run();
    return 0;
}

void Connection::on_connected(std::unique_ptr<Link> link, std::string_view data) {
    engine().attach(std::move(link), peer_table.insert(peer_));
    state_ = State::connected;
    event_queue()->push_connection(FI_CONNECTED, fid, nullptr, data);
}

void Connection::on_failed(int error, const char* cause) noexcept {
    std::array<char, limits::max_err_data> text;
    std::snprintf(text.data(), text.size(), "peer %s: %s", label_.c_str(), cause);
    notice(provider(), subsys, "can't reach %s", text.data());
    end();
    // FI_ECONNREFUSED gets no text, which the program would take for a rejection's data.
    event_queue()->push_error(fid, fid.context, error, error == FI_ECONNREFUSED ? "" : text.data());
}

void Connection::on_rejected(std::string_view data) noexcept {
    end();
    event_queue()->push_error(fid, fid.context, FI_ECONNREFUSED, data);
}

void Connection::on_peer_gone(Peer& /*peer*/, const Failure& /*failure*/) noexcept {
    if (state_ != State::connected)
        return;
    end();
    event_queue()->push_connection(FI_SHUTDOWN, fid, nullptr, {});
}

// Messages that have come stay, for later receives. A shared context's receives are also for other endpoints.
void Connection::end() noexcept {
    state_ = State::ended;
    path().rx->ended = !shares_receives();
    on_posted();
}

void Connection::on_posted() noexcept {
    if (path().rx->ended)
        path().rx->match_queues->fail_all({FI_ECANCELED, "the connection has ended"});
}

} // namespace weft
