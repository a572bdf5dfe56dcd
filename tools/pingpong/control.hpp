// The TCP connection beside the fabric. Its messages are those of libfabric's fi_pingpong, so that either end can be
// that program.
#pragma once

#include "tools/common/descriptor.hpp"
#include "tools/pingpong/options.hpp"

#include <string_view>

namespace weft::pingpong {

struct Address {
    uint32_t format;
    tools::Name name;
};

class Control {
public:
    // Waits for a client, or connects to the server.
    explicit Control(const Options& options);

    void send_address(const Address& address);
    Address receive_address();

    // Both ends meet before each size, and compare their counts after it.
    void synchronize();
    void confirm_count(size_t count);

    bool hung_up() const;

private:
    void write(const void* data, size_t size);
    void read(void* data, size_t size);
    // The client sends `question`, and the server `answer`. Each checks what it gets.
    void converse(std::string_view question, std::string_view answer);

    bool server_;
    tools::Descriptor socket_;
};

} // namespace weft::pingpong
