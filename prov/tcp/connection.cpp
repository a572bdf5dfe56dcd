#include "prov/tcp/connection.hpp"

#include "prov/tcp/engine.hpp"
#include "prov/tcp/passive.hpp"
#include "prov/util/api/connection.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

namespace weft::tcp {
namespace {

using Kind = Exchange::Kind;

constexpr unsigned max_dials = 16;
constexpr int checks_per_timeout = 8;

void bind_to(const Fd& socket, const SockAddr& address) {
    checked(bind(socket.get(), address.get(), address.size()), "bind the endpoint's address");
}

Fd make_ticker(std::chrono::nanoseconds period) {
    Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer");
    const timespec interval{period.count() / std::nano::den, period.count() % std::nano::den};
    const itimerspec setting{interval, interval};
    checked(timerfd_settime(timer.get(), 0, &setting, nullptr), "set a timer");
    return timer;
}

class TcpConnection final : public Connection, Reactor::Handler {
public:
    TcpConnection(Domain& domain, const fi_info& info, void* context)
        : Connection(domain, info, context), socket_watch_(engine().reactor(), *this),
          ticker_watch_(engine().reactor(), *this) {
        inherit(info.handle);
    }

    ~TcpConnection() override { stop(); }

private:
    enum class Stage : uint8_t { connecting, greeted, requested };

    Name bind_name(const Name& wanted) override {
        const SockAddr address = to_sockaddr(wanted);
        Fd socket = make_socket(address.family());
        bind_to(socket, address);
        Name name = to_name(local_address(socket));
        bound_ = std::move(socket);
        return name;
    }

    Name dial(const Name& source, const Name& peer, std::string_view data) override {
        peer_ = to_sockaddr(peer);
        source_ = bound_ ? local_address(bound_) : to_sockaddr(source);
        // An address that the program didn't insist on must not keep it from its peer.
        if (source_.port() == 0 && (source_.family() != peer_.family() || source_.is_loopback()))
            source_ = SockAddr::any(peer_.family());
        require(source_.family() == peer_.family(), FI_EINVAL, "the endpoint and its peer differ in address family");
        data_ = data;
        dials_ = 0;
        try {
            ticker_ = make_ticker(std::chrono::nanoseconds(peer_timeout()) / checks_per_timeout);
            ticker_watch_.set(ticker_, EPOLLIN);
            open_socket();
            Name name = to_name(source_);
            // On one host the request leaves before the program next calls.
            on_ready(0);
            return name;
        } catch (...) {
            hang_up();
            throw;
        }
    }

    void open_socket() {
        socket_watch_.stop();
        // The new socket has the same two ports, which an orderly close would keep for a round trip.
        if (exchange_)
            set_abortive(exchange_->socket(), true);
        exchange_.reset();
        Fd socket = make_socket(peer_.family());
        // Without this, each connection would use up a port for all destinations.
        tcp::set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        bind_to(socket, source_);
        bound_ = {};
        start_connect(socket, peer_);
        source_ = local_address(socket);
        exchange_.emplace(std::move(socket), engine().identity().key);
        socket_watch_.set(exchange_->socket(), EPOLLOUT);
        stage_ = Stage::connecting;
        probe_.emplace(peer_, Clock::now());
    }

    void send_acceptance(ConnectionRequest& request, std::string_view data) override {
        Exchange& exchange = static_cast<TcpRequest&>(request).exchange();
        const std::string& key = engine().identity().key;
        require(key.empty() || key == exchange.key(), FI_EACCES,
                "the endpoint's authorization key is not the passive endpoint's");
        exchange.send(Kind::acceptance, data);
        become_link(exchange.release(), {});
    }

    void become_link(Fd socket, std::string_view data) {
        on_connected(static_cast<TcpEngine&>(engine()).transport().adopt(std::move(socket)), data);
    }

    void hang_up() noexcept override {
        socket_watch_.stop();
        ticker_watch_.stop();
        ticker_ = {};
        probe_.reset();
        exchange_.reset();
    }

    // For the socket and the ticker alike. One round of the Reactor may still report either after the end.
    void on_ready(uint32_t /*events*/) noexcept override {
        if (!exchange_)
            return;
        try {
            if (stage_ == Stage::connecting)
                finish_connect();
            else if (const std::optional<Kind> kind = exchange_->receive())
                on_note(*kind);
            if (uint64_t ticks = 0; exchange_ && read(ticker_.get(), &ticks, sizeof ticks) > 0)
                check_network();
        } catch (const Error& error) {
            hang_up();
            on_failed(error.code(), error.what());
        } catch (const std::bad_alloc&) {
            hang_up();
            on_failed(FI_ENOMEM, "out of memory");
        }
    }

    void finish_connect() {
        const int error = connect_result(exchange_->socket());
        if (error == EINPROGRESS)
            return;
        require(error == 0, error, fi_strerror(error));
        socket_watch_.set(exchange_->socket(), EPOLLIN);
        if (exchange_->key().empty())
            return send_request();
        stage_ = Stage::greeted;
        exchange_->send(Kind::hello);
    }

    void send_request() {
        stage_ = Stage::requested;
        exchange_->send(Kind::request, data_);
    }

    // A peer whose kernel answers is busy, not dead, however long its program takes.
    void check_network() {
        const Time now = Clock::now();
        const milliseconds timeout = peer_timeout();
        const DialProbe::Verdict verdict = probe_->check(exchange_->socket(), now, timeout);
        if (verdict == DialProbe::Verdict::busy)
            return open_socket();
        require(verdict == DialProbe::Verdict::answered
                    ? liveness_.check(exchange_->socket(), now, timeout) != LivenessCheck::Health::lost
                    : verdict == DialProbe::Verdict::waiting,
                FI_ETIMEDOUT, connect_timed_out);
    }

    void on_note(Kind kind) {
        if (kind == Kind::dial_again) {
            require(++dials_ < max_dials, FI_ECONNRESET, "it keeps hanging up");
            return open_socket();
        }
        if (kind == Kind::challenge && stage_ == Stage::greeted)
            return send_request();
        require(kind != Kind::wrong_key, FI_EACCES, different_keys);
        require(stage_ == Stage::requested && (kind == Kind::acceptance || kind == Kind::rejection), FI_ECONNABORTED,
                different_protocols);
        require(exchange_->authentic(), FI_EACCES, different_keys);
        socket_watch_.stop();
        if (kind == Kind::acceptance)
            become_link(exchange_->release(), exchange_->data());
        else
            on_rejected(exchange_->data());
        hang_up();
    }

    // Keeps the endpoint's name until it dials.
    Fd bound_;
    SockAddr source_;
    SockAddr peer_;
    std::string data_;
    Stage stage_ = Stage::connecting;
    unsigned dials_ = 0;
    std::optional<DialProbe> probe_;
    LivenessCheck liveness_;
    std::optional<Exchange> exchange_;
    Fd ticker_;
    Reactor::Watch socket_watch_;
    Reactor::Watch ticker_watch_;
};

} // namespace

fid_ep* open_connection(Domain& domain, const fi_info& info, void* context) {
    return new TcpConnection(domain, info, context);
}

} // namespace weft::tcp
