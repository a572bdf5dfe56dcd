// The notes by which an FI_EP_MSG connection is requested and answered. The first byte is the size of each read.
#include "prov/tcp/exchange.hpp"
#include "prov/util/base/error.hpp"
#include "tests/fuzz/fuzz.hpp"

#include <sys/socket.h>

using namespace weft;
using tcp::Exchange;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size == 0)
        return 0;
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
    const Fd peer(ends[0], "make a socket");
    const bool has_key = data[0] % 2 != 0;
    Exchange exchange(Fd(ends[1], "make a socket"), has_key ? "key" : "");
    try {
        for (size_t done = 1, count = 0; done != size; done += count) {
            count = std::min<size_t>(data[0] + 1, size - done);
            REQUIRE(send(peer.get(), data + done, count, 0) == static_cast<ssize_t>(count));
            while (const std::optional<Exchange::Kind> kind = exchange.receive()) {
                REQUIRE(exchange.data().size() <= limits::cm_data_size);
                REQUIRE(exchange.authentic() != has_key);
                exchange.send(kind == Exchange::Kind::hello ? Exchange::Kind::challenge : Exchange::Kind::acceptance,
                              exchange.data());
                REQUIRE(recv(peer.get(), std::array<char, 1024>().data(), 1024, 0) > 0);
            }
        }
    } catch (const Error& error) {
        REQUIRE(error.code() == FI_ECONNABORTED);
    }
    return 0;
}
