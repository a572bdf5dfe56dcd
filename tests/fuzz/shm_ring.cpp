// The memory that a shm peer shares, after a proper handshake. The peer publishes slots and scribbles anywhere.
// It rewrites slots while they are read in two ways: from a thread, and, repeatably, by having the victim's own RMA
// and atomics do it, for which the ring is a memory region too.
#include "prov/shm/provider.hpp"
#include "prov/shm/socket.hpp"
#include "prov/util/os/mapping.hpp"
#include "tests/fuzz/victim.hpp"

#include <sys/socket.h>
#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

class RingPeer {
public:
    void connect() {
        socket = shm::SocketAddress("", shm_name("victim").c_str()).connect();
        const std::array descriptors{segment_.get(), memory_.get()};
        require(shm::introduce(socket, {shm::Introduction::expected_magic, 0, 0, 0}, descriptors), FI_EAGAIN,
                "too many descriptors are in flight");
    }

    shm::LinkMemory& shared() const { return *reinterpret_cast<shm::LinkMemory*>(rings_.data()); }
    MutableBytes ring() const { return std::as_writable_bytes(std::span(shared().rings[0])); }
    shm::Slot& slot(uint32_t back) const { return shared().rings[0][(written_ - back) % shm::ring_slots]; }

    void publish(shm::Content content, Bytes bytes, size_t size) {
        if (content == shm::Content::frame_in_slot) {
            copy_bytes(slot(0).payload.data(), bytes.data(), std::min(bytes.size(), slot(0).payload.size()));
        } else {
            const uint32_t offset = written_ % shm::ring_slots * 256;
            copy_bytes(cells_.data() + shm::page + offset, bytes.data(), bytes.size());
            put(slot(0).payload.data(), offset);
        }
        slot(0).word = size << 40 | static_cast<uint64_t>(content) << 32 | (written_ + 1);
        ++written_;
        // Any byte on the socket makes the victim look at a link that has gone cold.
        send(socket.get(), "", 1, MSG_NOSIGNAL);
    }

    // Into one of the last slots, or into one of the words with which either side tells its state.
    void scribble(uint8_t place, uint8_t offset, Bytes bytes) const {
        const size_t end = place / 4 % 2;
        shm::Side& side = shared().sides[end];
        const std::array<void*, 4> states{&side.state, &shared().rma_locks[end], &shared().handovers[end],
                                          &shared().gates[end]};
        const std::array<void*, 4> lines{&slot(place / 8), states[place / 64], &side.consumed, &side.acknowledged};
        offset %= sizeof(shm::Slot);
        copy_bytes(static_cast<std::byte*>(lines[place % 4]) + offset, bytes.data(),
                   std::min(bytes.size(), sizeof(shm::Slot) - offset));
    }

    Fd socket;

private:
    Fd segment_ = make_sealed_memory("fuzz", shm::segment_size);
    Fd memory_ = make_sealed_memory("fuzz", sizeof(shm::LinkMemory));
    Mapping cells_{segment_, 0, shm::segment_size, Mapping::Access::read_write};
    Mapping rings_{memory_, 0, sizeof(shm::LinkMemory), Mapping::Access::read_write};
    uint32_t written_ = 0;
};

void poll_while_flipping(Victim& victim, shm::Slot& slot, uint8_t offset, uint8_t bits) {
    std::atomic_ref target(reinterpret_cast<uint8_t*>(&slot)[offset % sizeof slot]);
    const std::jthread flipper([&](const std::stop_token& token) {
        while (!token.stop_requested())
            target ^= bits;
    });
    victim.poll();
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Script script(data, size);
    reset_host(0);
    RingPeer peer;
    Victim victim({.provider = &shm::provider, .name = shm_name("victim")}, shm_name("peer"));
    victim.node().expose(peer.ring(), 1);
    peer.connect();
    const std::vector<std::byte> hello = victim.greeting(wire::Kind::hello);
    peer.publish(shm::Content::frame, hello, hello.size());
    victim.poll();
    REQUIRE(peer.shared().sides[1].consumed == 1);

    for (int races = 0; !script.done();) {
        const uint8_t command = script.byte();
        const uint8_t first = script.byte();
        if (command % 8 < 4) {
            const Bytes bytes = script.bytes(first);
            peer.publish(static_cast<shm::Content>(command % 8 + 1), bytes, bytes.size() << (command / 32));
        } else if (command % 8 == 4) {
            const uint8_t offset = script.byte();
            peer.scribble(first, offset, script.piece());
        } else if (command % 8 == 5) {
            victim.act(first);
        } else if (command % 8 == 6) {
            pass_time(milliseconds(first));
        } else if (++races <= 2) {
            poll_while_flipping(victim, peer.slot(1), first, script.byte());
        }
        if ((command & 16) == 0)
            victim.poll();
    }
    peer.socket = {};
    victim.expect_requests_to_end();
    return 0;
}
