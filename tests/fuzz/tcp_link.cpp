// The peer of an established tcp link, which knows its secret. Each step is a byte that picks an action, and that
// action's arguments: records of any kind, resets, and connections that join with any terms.
#include "prov/tcp/join.hpp"
#include "prov/tcp/path.hpp"
#include "prov/tcp/provider.hpp"
#include "prov/util/engine/link_key.hpp"
#include "prov/util/state/addressing.hpp"
#include "tests/fuzz/victim.hpp"

#include <rdma/fi_cm.h>

using namespace weft;
using namespace weft::test;
using namespace weft::tcp;

namespace {

constexpr int max_steps = 64;

class FuzzedPeer {
public:
    FuzzedPeer()
        : victim_({.provider = &tcp::provider, .name = to_name(SockAddr::loopback(AF_INET))}, to_name(address_)) {
        const std::vector<std::byte> hello = victim_.greeting(wire::Kind::hello);
        connections_.push_back(connect());
        send(record::origin, encode_addresses({&address_, 1}));
        send(Record::Type::frame, hello);
        settle();
        struct {
            Record record;
            wire::Greeting greeting;
        } welcome{};
        REQUIRE(recv(connections_[0].get(), &welcome, sizeof welcome, 0) == sizeof welcome);
        const Name name = to_name(address_);
        key_.secret = LinkKey("", "").derive_secret({{}, welcome.greeting.nonce, name});
        key_.id = JoinKey::id_of(key_.secret);
        key_.dialled = true;
        // The secret is right, so that the fuzzer's joins get past their proofs.
        REQUIRE(join(Join::Purpose::resume, {.received = sizeof welcome}));
    }

    void step(Script& script) {
        const uint8_t choice = script.byte();
        switch (choice % 8) {
        case 0:
            write(connections_[choice / 8 % connections_.size()], script.piece());
            break;
        case 1:
            send(Record::Type::frame, script.piece());
            break;
        case 2:
            write(connections_[0],
                  bytes_of(Record{.type = static_cast<Record::Type>(choice / 8), .value = small(script)}));
            break;
        case 3:
            send(record::addresses, script.piece());
            break;
        case 4:
            join(Join::Purpose::resume, {.received = small(script), .end = small(script)});
            break;
        case 5:
            join(Join::Purpose::rail, {.epoch = choice / 8 == 0 ? 0 : epoch_, .rail = script.byte()});
            break;
        case 6:
            connections_[choice / 8 % connections_.size()] = {};
            break;
        default:
            victim_.act(script.byte());
        }
        settle();
    }

    void leave() {
        connections_.clear();
        for (int round = 0; round != 8; ++round) {
            pass_time(milliseconds(300));
            settle();
        }
        victim_.expect_requests_to_end();
    }

private:
    // One byte, or four after a byte of 255.
    static uint32_t small(Script& script) {
        uint32_t value = script.byte();
        if (Bytes bytes = value == 255 ? script.bytes(sizeof value) : Bytes(); take(bytes, value))
            return value;
        return value;
    }

    // It keeps a port of this process's own, which refuses the victim's dials.
    static Fd reserve_port() {
        Fd socket = make_socket(AF_INET);
        const SockAddr any_port = SockAddr::loopback(AF_INET);
        REQUIRE(bind(socket.get(), any_port.get(), any_port.size()) == 0);
        return socket;
    }

    // The victim may have hung up.
    static void write(const Fd& socket, Bytes bytes) { ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }

    void send(Record::Type type, Bytes body) {
        write(connections_[0], bytes_of(Record{.type = type, .value = static_cast<uint32_t>(body.size())}));
        write(connections_[0], body);
    }

    Fd connect() {
        sockaddr_in name{};
        size_t size = sizeof name;
        REQUIRE(victim_.node().call(fi_getname, &victim_.node().ep->fid, &name, &size) == 0);
        Fd socket = dial_from({}, SockAddr::from(&name, size).value());
        set_abortive(socket, true);
        return socket;
    }

    void settle() {
        for (int i = 0; i != 4; ++i)
            victim_.poll();
    }

    bool join(Join::Purpose purpose, const Join::Terms& terms) {
        Join join(connect(), purpose);
        const auto is_answered = [&](Join::Kind sent, Join::Kind answer) {
            join.send(sent, key_, terms);
            settle();
            const Join::Note* note = join.receive();
            return note && note->kind == answer;
        };
        if (!is_answered(Join::Kind::request, Join::Kind::challenge) ||
            !is_answered(Join::Kind::proof, Join::Kind::acceptance))
            return false;
        if (purpose == Join::Purpose::resume) {
            connections_.clear();
            epoch_ = join.epoch();
        }
        connections_.push_back(join.release());
        return true;
    }

    Fd port_ = reserve_port();
    SockAddr address_ = local_address(port_);
    Victim victim_;
    JoinKey key_;
    uint64_t epoch_ = 0;
    // By rail.
    std::vector<Fd> connections_;
};

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Script script(data, size);
    reset_host(0);
    FuzzedPeer peer;
    for (int step = 0; step != max_steps && !script.done(); ++step)
        peer.step(script);
    peer.leave();
    return 0;
}
