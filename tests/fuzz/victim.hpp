// An endpoint with receives posted and memory exposed, for a fuzzer to be the peer of.
#pragma once

#include "tests/engine/node.hpp"
#include "tests/fuzz/fuzz.hpp"

#include <deque>

namespace weft::test {

// Reads a fuzzer's input. Past the end there are zeros, and no bytes.
class Script {
public:
    Script(const uint8_t* data, size_t size) noexcept : rest_(std::as_bytes(std::span(data, size))) {}

    bool done() const noexcept { return rest_.empty(); }
    uint8_t byte() noexcept { return done() ? 0 : static_cast<uint8_t>(bytes(1)[0]); }

    Bytes bytes(size_t size) noexcept {
        size = std::min(size, rest_.size());
        return std::exchange(rest_, rest_.subspan(size)).first(size);
    }

    // A length, and so many bytes.
    Bytes piece() noexcept { return bytes(byte()); }

private:
    Bytes rest_;
};

class Victim {
public:
    // The peer is address 0, and the region has key 0.
    Victim(NodeOptions options, const Name& peer);
    Victim(const Victim&) = delete;
    Victim& operator=(const Victim&) = delete;
    ~Victim();

    Node& node() noexcept { return *node_; }
    // A greeting that the victim will accept if it has no key.
    std::vector<std::byte> greeting(wire::Kind kind) const;
    // Makes a call that `choice` picks, such as a request for the peer to answer.
    void act(uint8_t choice);
    void poll();
    // The peer has hung up, and nobody listens at its name: every request must now end.
    void expect_requests_to_end();

private:
    // Each is a block of its own, so that a sanitizer sees any overrun.
    struct Buffer {
        std::vector<std::byte> bytes;
        bool is_request;
        bool ended = false;
    };

    Name peer_;
    std::deque<Buffer> buffers_;
    std::optional<Node> node_;
};

// Names for shm that no other process has.
Name shm_name(const char* role);

} // namespace weft::test
