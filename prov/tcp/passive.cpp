#include "prov/tcp/passive.hpp"

#include "prov/tcp/probe.hpp"
#include "prov/util/api/domain.hpp"
#include "prov/util/os/listener.hpp"
#include "src/log.hpp"

#include <list>
#include <sys/epoll.h>

namespace weft::tcp {
namespace {

using Kind = Exchange::Kind;

// A peer that was dropped for being slow dials again, so these can be strict.
constexpr size_t max_callers = 256;
constexpr milliseconds longest_exchange(10000);

class TcpPassive final : public PassiveEndpoint {
public:
    TcpPassive(Fabric& fabric, const fi_info& info, void* context)
        : PassiveEndpoint(fabric, info, context), key_(auth_key_of(info)),
          timeout_(std::min(peer_timeout(), longest_exchange)) {}
    ~TcpPassive() override { stop(); }

private:
    // A socket whose peer has yet to make a request.
    struct Caller final : Reactor::Handler {
        Caller(TcpPassive& passive, Fd socket)
            : owner(passive), exchange(std::move(socket), passive.key_), watch(passive.reactor(), *this) {
            watch.set(exchange.socket(), EPOLLIN);
        }

        void on_ready(uint32_t /*events*/) noexcept override { owner.hear(*this); }

        TcpPassive& owner;
        Exchange exchange;
        Reactor::Watch watch;
        Time since = coarse_now();
        bool challenged = false;
        std::list<Caller>::iterator place;
    };

    Name bind_name(const Name& wanted) override {
        Bound bound = bind_listener(to_sockaddr(wanted));
        Name name = to_name(bound.address);
        socket_ = std::move(bound.socket);
        return name;
    }

    void release_name() noexcept override { socket_ = {}; }

    void start_listening() override {
        listener_.emplace(provider(), reactor(), std::move(socket_), [this](Fd socket) {
            const auto place = callers_.emplace(callers_.end(), *this, std::move(socket));
            place->place = place;
            hear(*place);
        });
        listener_->add_socket(listen_for_probes(listener_->socket()));
    }

    Time expire(Time now) noexcept override {
        while (callers_.size() > max_callers)
            drop(callers_.front(), Kind::dial_again, "too many connections have yet to make their request");
        while (!callers_.empty() && now >= callers_.front().since + timeout_)
            drop(callers_.front(), Kind::dial_again, "it did not make a connection request in time");
        return callers_.empty() ? Time::max() : callers_.front().since + timeout_;
    }

    void hear(Caller& caller) noexcept {
        try {
            if (const std::optional<Kind> kind = caller.exchange.receive())
                answer(caller, *kind);
        } catch (const Error& error) {
            // Port scans and abandoned dials just hang up.
            if (error.code() == FI_ECONNRESET)
                callers_.erase(caller.place);
            else
                drop(caller, error.code() == FI_EACCES ? Kind::wrong_key : Kind::wrong_protocol, error.what());
        } catch (const std::bad_alloc&) {
            drop(caller, Kind::dial_again, "out of memory");
        }
    }

    void answer(Caller& caller, Kind kind) {
        require(kind == Kind::request || (kind == Kind::hello && !caller.challenged), FI_ECONNABORTED,
                different_protocols);
        if (kind == Kind::hello) {
            require(!key_.empty(), FI_EACCES, different_keys);
            caller.challenged = true;
            return caller.exchange.send(Kind::challenge);
        }
        require((key_.empty() || caller.challenged) && caller.exchange.authentic(), FI_EACCES, different_keys);
        caller.watch.stop();
        on_request(std::make_shared<TcpRequest>(provider(), std::move(caller.exchange)));
        callers_.erase(caller.place);
    }

    void drop(Caller& caller, Kind kind, const char* cause) noexcept {
        notice(provider(), subsys, "dropped a connection from %s: %s", peer_host(caller.exchange.socket()).data(),
               cause);
        caller.watch.stop();
        caller.exchange.end_with(kind);
        callers_.erase(caller.place);
    }

    std::string key_;
    milliseconds timeout_;
    Fd socket_;
    std::optional<Listener> listener_;
    // Oldest first.
    std::list<Caller> callers_;
};

Name name_of(const SockAddr& address) {
    require(address.family() != AF_UNSPEC, FI_ECONNRESET, "it has hung up");
    return to_name(address);
}

} // namespace

TcpRequest::TcpRequest(const fi_provider* provider, Exchange&& exchange)
    : ConnectionRequest(provider, name_of(local_address(exchange.socket())), name_of(peer_address(exchange.socket())),
                        exchange.data()),
      exchange_(std::move(exchange)) {}

fid_pep* open_passive(Fabric& fabric, const fi_info& info, void* context) {
    return new TcpPassive(fabric, info, context);
}

} // namespace weft::tcp
