#include "tests/fuzz/victim.hpp"

#include "prov/shm/name.hpp"

#include <unistd.h>

namespace weft::test {
namespace {

constexpr size_t max_buffers = 64;

} // namespace

Victim::Victim(NodeOptions options, const Name& peer) : peer_(peer) {
    options.unexpected_bytes = 100000;
    options.unexpected_messages = 8;
    node_.emplace(0, 0, options);
    node_->insert(peer);
    node_->expose(buffers_.emplace_back(Buffer{std::vector<std::byte>(5000), false}).bytes, 0);
    for (const uint8_t choice : std::initializer_list<uint8_t>{0x10, 0x21, 0x22})
        act(choice);
}

Victim::~Victim() {
    node_.reset();
}

std::vector<std::byte> Victim::greeting(wire::Kind kind) const {
    const auto name_size = static_cast<uint16_t>(kind == wire::Kind::hello ? peer_.size() : 0);
    const wire::Greeting fixed{{kind}, wire::version, name_size, 0, 1, 20000, 100};
    std::vector<std::byte> frame(sizeof fixed + name_size);
    copy_bytes(put(frame.data(), fixed), peer_.data(), name_size);
    return frame;
}

void Victim::act(uint8_t choice) {
    if (buffers_.size() == max_buffers)
        return;
    const size_t size = std::array<size_t, 4>{0, 16, 5000, 70000}[choice / 16 % 4];
    const unsigned call = choice % 16;
    Buffer& buffer = buffers_.emplace_back(Buffer{std::vector<std::byte>(size), call >= 5});
    const iovec piece{buffer.bytes.data(), size};
    const fi_msg_tagged message{&piece, nullptr, 1, 0, 0, UINT64_MAX, &buffer, 0};
    fid_ep* ep = node_->ep;
    const ssize_t result = node_->call([&]() -> ssize_t {
        switch (call) {
        case 0:
            return fi_recv(ep, piece.iov_base, size, nullptr, FI_ADDR_UNSPEC, &buffer);
        case 1:
            return fi_trecv(ep, piece.iov_base, size, nullptr, 0, 1, 0, &buffer);
        case 2:
            return fi_trecv(ep, piece.iov_base, size, nullptr, FI_ADDR_UNSPEC, 2, 4, &buffer);
        case 3:
            return fi_trecvmsg(ep, &message, FI_MULTI_RECV);
        case 4:
            return fi_trecvmsg(ep, &message, FI_PEEK | (size != 0 ? FI_CLAIM : FI_DISCARD));
        case 5:
            return fi_read(ep, piece.iov_base, size, nullptr, 0, 0, 0, &buffer);
        case 6:
            return fi_write(ep, piece.iov_base, size, nullptr, 0, 0, 0, &buffer);
        case 7:
            return fi_fetch_atomic(ep, nullptr, size / 8, nullptr, piece.iov_base, nullptr, 0, 0, 0, FI_UINT64,
                                   FI_ATOMIC_READ, &buffer);
        default:
            return fi_tsendmsg(ep, &message, call == 8 ? FI_MATCH_COMPLETE : call == 9 ? FI_DELIVERY_COMPLETE : 0);
        }
    });
    if (result != 0)
        buffers_.pop_back();
}

void Victim::poll() {
    // Unlike a poll, this always looks at the descriptors.
    node_->arm();
    for (const Outcome& outcome : node_->poll()) {
        if (auto* buffer = static_cast<Buffer*>(outcome.op_context); buffer && buffer->is_request) {
            REQUIRE(!std::exchange(buffer->ended, true));
            buffer->bytes = std::vector<std::byte>();
        }
    }
}

void Victim::expect_requests_to_end() {
    const auto waiting = [](const Buffer& buffer) { return buffer.is_request && !buffer.ended; };
    poll();
    for (int round = 0; std::ranges::any_of(buffers_, waiting); ++round) {
        REQUIRE(round < 100);
        pass_time(milliseconds(410));
        poll();
    }
}

Name shm_name(const char* role) {
    return shm::canonical_name("fuzz-" + std::to_string(getpid()) + role) + '\0';
}

} // namespace weft::test
