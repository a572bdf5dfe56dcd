// A passive endpoint and its connection requests, apart from how a transport listens.
#pragma once

#include "prov/util/api/eq.hpp"
#include "prov/util/os/reactor.hpp"

#include <rdma/fi_cm.h>

namespace weft {

class Backlog;

struct RequestHandle {
    ::fid fid;
};

// A peer that waits for an answer. The program knows it as fi_info::handle. It is shared by the passive endpoint, until
// it is answered, and by the endpoint that is opened for it.
class ConnectionRequest : public RequestHandle, public std::enable_shared_from_this<ConnectionRequest> {
public:
    using Fid = RequestHandle;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    ConnectionRequest(const fi_provider* provider, Name local, Name peer, std::string_view data);
    virtual ~ConnectionRequest() = default;

    const fi_provider* provider() const noexcept { return provider_; }
    // An answer ends it, and fi_close doesn't.
    static bool in_use() noexcept { return true; }
    const Name& local() const noexcept { return local_; }
    const Name& peer() const noexcept { return peer_; }

    // Only the first caller gets true, and must then answer. The caller must own a share of the request.
    bool take() noexcept;
    void reject(std::string_view data) noexcept {
        if (take())
            send_rejection(data);
    }

    virtual void send_rejection(std::string_view data) noexcept = 0;

private:
    friend class Backlog;
    friend class Connection;

    const fi_provider* provider_;
    Name local_;
    Name peer_;
    std::string data_;
    std::weak_ptr<Backlog> backlog_;
    // Whether an endpoint has been opened for it.
    std::atomic<bool> claimed_{false};
    std::atomic<bool> answered_{false};
};

class PassiveEndpoint : public fid_pep, public Pollable {
public:
    using Fid = fid_pep;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    ~PassiveEndpoint() override;

    const fi_provider* provider() const noexcept { return fabric_->provider(); }
    // Gives the address up to an active endpoint, and can't listen afterwards.
    Name surrender_name();

    int bind(::fid& other, uint64_t flags);
    int control(int command, void* argument);
    int get_option(int level, int name, void* value, size_t* size);
    int set_name(void* address, size_t size);
    int get_name(void* address, size_t* size);
    int listen();
    int reject(::fid* handle, const void* data, size_t size);

    bool progress() noexcept final;
    bool arm() noexcept final;

protected:
    PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);

    // The transport's part, which is called with the lock held, as are its handlers in reactor().
    // Reserves `wanted`, or a name of its choice where that leaves one, and returns it. A later call replaces the
    // first.
    virtual Name bind_name(const Name& wanted) = 0;
    virtual void release_name() noexcept = 0;
    virtual void start_listening() = 0;
    // Drops the callers that have run out of time, and returns when the next will.
    virtual Time expire(Time /*now*/) noexcept { return Time::max(); }

    // A peer has proved itself and asks for a connection.
    void on_request(const std::shared_ptr<ConnectionRequest>& request) noexcept;
    // Call first in the most derived destructor. Afterwards nobody calls the transport's part.
    void stop() noexcept;

private:
    enum class State : uint8_t { idle, listening, surrendered };

    void ensure_name();

    Use<Fabric> fabric_;
    InfoPtr info_;
    Name wanted_name_;
    Name name_;
    State state_ = State::idle;
    Use<Eq> events_;
    std::shared_ptr<Backlog> backlog_;
    std::optional<Waitable::Attachment> attachment_;
};

// What fits of the data that the program gave to fi_connect, fi_accept or fi_reject.
std::string_view connection_data(const void* data, size_t size);

} // namespace weft
