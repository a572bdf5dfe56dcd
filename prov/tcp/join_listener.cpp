#include "prov/tcp/join_listener.hpp"

#include "prov/tcp/transport.hpp"
#include "src/log.hpp"

#include <sys/epoll.h>

namespace weft::tcp {
namespace {

// A peer that is dropped by mistake dials again, so these can be strict.
constexpr size_t max_callers = 256;
constexpr milliseconds longest_join(10000);

} // namespace

void JoinListener::add(Fd socket, Bytes start) noexcept {
    try {
        std::list<Caller> added;
        Caller& caller = added.emplace_back(Join(std::move(socket), Join::Purpose::resume, start));
        if (hear(caller))
            return;
        Reactor& reactor = transport_.events().reactor();
        caller.watch.emplace(reactor, static_cast<Reactor::Handler&>(*this)).set(caller.join.socket(), EPOLLIN);
        if (callers_.size() == max_callers)
            callers_.pop_front();
        callers_.splice(callers_.end(), added);
        reactor.wake_by(next_deadline());
    } catch (const std::exception&) {
        log_exception(transport_.events().provider(), FI_LOG_EP_CTRL);
    }
}

void JoinListener::on_ready(uint32_t /*events*/) noexcept {
    for (auto caller = callers_.begin(); caller != callers_.end();)
        caller = hear(*caller) ? callers_.erase(caller) : std::next(caller);
}

bool JoinListener::hear(Caller& caller) noexcept {
    try {
        Join& join = caller.join;
        const Join::Note* note = join.receive();
        if (!note)
            return false;
        Reconnector* link = transport_.find(note->link, note->dialled == 0);
        if (!link) {
            join.send(Join::Kind::unknown, {});
            return true;
        }
        require(join.authentic(link->key()) && note->kind == (caller.epoch ? Join::Kind::proof : Join::Kind::request),
                FI_EACCES, "it tried to join a link without proof of that link's handshake");
        if (!caller.epoch) {
            join.send(Join::Kind::challenge, link->key());
            caller.epoch = link->on_request();
            return false;
        }
        caller.watch.reset();
        link->on_proof(join, note->terms, *caller.epoch);
    } catch (const Error& error) {
        // Port scans and abandoned dials just hang up.
        if (error.code() == FI_EACCES || error.code() == FI_EINVAL)
            notice(transport_.events().provider(), FI_LOG_EP_CTRL, "dropped a connection from %s: %s",
                   peer_host(caller.join.socket()).data(), error.what());
    } catch (const std::bad_alloc&) {
        log_exception(transport_.events().provider(), FI_LOG_EP_CTRL);
    }
    return true;
}

void JoinListener::tick(Time now) noexcept {
    while (now >= next_deadline())
        callers_.pop_front();
}

Time JoinListener::next_deadline() const noexcept {
    return callers_.empty() ? Time::max() : callers_.front().since + longest_join;
}

} // namespace weft::tcp
