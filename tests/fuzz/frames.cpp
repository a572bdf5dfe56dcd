// The engine's handshake and frames. The first byte says who dials, whether there is a key, and whether the handshake
// is done for the fuzzer. Each later command is a byte and a piece.
#include "tests/fuzz/victim.hpp"

using namespace weft;
using namespace weft::test;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Script script(data, size);
    const uint8_t mode = script.byte();
    const bool victim_dials = (mode & 1) != 0;
    Network network(mode);
    network.weather.buffered = 50;
    Victim victim({.key = (mode & 2) != 0 ? "key" : ""}, name_of(1));

    std::shared_ptr<Connection> connection;
    if (victim_dials) {
        Node listener(1, 0);
        victim.act(0x1a);
        connection = listener.transport().backlog.front();
        listener.transport().backlog.clear();
    } else {
        connection = network.connect(name_of(0));
    }
    End& peer = (*connection)[victim_dials ? 1 : 0];
    if ((mode & 4) != 0)
        peer.send(Packet::Type::frame, victim.greeting(victim_dials ? wire::Kind::welcome : wire::Kind::hello));

    while (!script.done()) {
        const uint8_t command = script.byte();
        constexpr std::array types{Packet::Type::frame, Packet::Type::request_bulk, Packet::Type::reply_bulk,
                                   Packet::Type::acknowledgement, Packet::Type::goodbye};
        const bool sends = command % 8U < types.size();
        Packet::Type type = types[command % 8 % types.size()];
        if (type == Packet::Type::reply_bulk && (command & 32) == 0)
            type = Packet::Type::rendezvous_bulk;
        if (sends && (command & 8) != 0)
            peer.send(type, std::vector<std::byte>(script.byte() * size_t{40}));
        else if (sends)
            peer.send(type, script.piece());
        else if (command % 8 == 5)
            victim.act(script.byte());
        else if (command % 8 == 6)
            pass_time(milliseconds(script.byte()));
        else if ((command & 8) != 0)
            victim.node().account.fails_in = script.byte() % 8;
        else
            network.weather.capacity = script.byte() * size_t{64};
        if ((command & 16) == 0)
            victim.poll();
    }
    peer.close();
    victim.expect_requests_to_end();
    return 0;
}
