// A tcp link's byte stream. The first byte is the size of each read, and the second picks a call for the victim.
#include "prov/tcp/input.hpp"
#include "tests/fuzz/victim.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// tcp_link has the records that a link keeps to itself.
struct EngineSink {
    bool on_frame(Bytes frame) const { return events.on_frame(link, frame); }
    MutableBytes rx_buffer(wire::Stream stream) const { return events.rx_buffer(link, stream); }
    bool on_bulk(wire::Stream stream, Bytes bytes) const { return events.on_bulk(link, stream, bytes); }
    void on_receipt_due(uint64_t /*position*/) const {}
    void on_violation(const char* cause) const { events.on_down(link, FI_ECONNABORTED, cause); }

    bool on_record(wire::Record record, Bytes /*body*/) const {
        if (record.type == wire::Record::Type::acknowledgement)
            events.on_acknowledged(link, record.value);
        return true;
    }

    LinkEvents& events;
    Link& link;
};

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Script script(data, size);
    const size_t read_size = script.byte() + 1;
    Network network(0);
    Victim victim({}, name_of(1));
    const std::shared_ptr<Connection> connection = network.connect(name_of(0));
    auto& [peer, accepted] = *connection;
    peer.send(Packet::Type::frame, victim.greeting(wire::Kind::hello));
    victim.poll();
    victim.act(script.byte());

    EngineSink sink{victim.node().engine().link_events(), *accepted.link};
    tcp::Input input(sink);
    while (!script.done() && accepted.link) {
        victim.node().call([&] {
            const Engine::Entry entry(victim.node().engine());
            const std::array<iovec, 2> places = input.destinations();
            Buffers buffers;
            for (const iovec& place : places)
                REQUIRE(buffers.append(place.iov_base, place.iov_len));
            // A read into no room would look like a hang-up.
            REQUIRE(buffers.size() != 0);
            const Bytes bytes = script.bytes(std::min(read_size, buffers.size()));
            buffers.scatter(0, bytes);
            input.on_read(places, bytes.size());
        });
        victim.poll();
    }
    peer.close();
    victim.expect_requests_to_end();
    return 0;
}
