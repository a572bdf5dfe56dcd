// The first bytes and descriptors on a shm socket. A byte says who dials. Each message is then a byte that picks up to
// three descriptors, and a piece.
#include "prov/shm/provider.hpp"
#include "prov/shm/socket.hpp"
#include "prov/util/os/mapping.hpp"
#include "tests/fuzz/victim.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

using namespace weft;
using namespace weft::test;

namespace {

Fd make_descriptor(unsigned kind) {
    if (kind == 0 || kind == 1)
        return make_sealed_memory("fuzz", kind == 0 ? shm::segment_size : sizeof(shm::LinkMemory));
    if (kind == 2)
        return {socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"};
    Fd unsealed(memfd_create("fuzz", MFD_CLOEXEC), "make memory");
    REQUIRE(ftruncate(unsealed.get(), shm::segment_size) == 0);
    return unsealed;
}

void send_message(const Fd& socket, unsigned choice, Bytes bytes) {
    std::array<Fd, 3> descriptors;
    std::array<int, 3> numbers{};
    const size_t count = choice % 4;
    for (size_t i = 0; i < count; ++i)
        numbers[i] = (descriptors[i] = make_descriptor((choice >> (2 + 2 * i)) % 4)).get();
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof numbers)> control{};
    put(put(control.data(), cmsghdr{CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}), numbers);
    iovec piece{const_cast<std::byte*>(bytes.data()), bytes.size()};
    const msghdr message{nullptr, 0, &piece, 1, control.data(), CMSG_SPACE(count * sizeof(int)), 0};
    // The victim may have hung up.
    sendmsg(socket.get(), &message, MSG_NOSIGNAL);
}

int open_descriptors() {
    int count = 0;
    for (int descriptor = 0; descriptor < 32; ++descriptor)
        count += fcntl(descriptor, F_GETFD) >= 0 ? 1 : 0;
    return count;
}

void play(Script script) {
    reset_host(0);
    Victim victim({.provider = &shm::provider, .name = shm_name("victim")}, shm_name("peer"));
    Fd socket;
    if (script.byte() % 2 != 0) {
        const Fd listener = shm::SocketAddress("", shm_name("peer").c_str()).bind();
        REQUIRE(listen(listener.get(), 1) == 0);
        victim.act(0x1a);
        socket = Fd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept");
    } else {
        socket = shm::SocketAddress("", shm_name("victim").c_str()).connect();
    }
    for (int i = 0; i < 4 && !script.done(); ++i) {
        const uint8_t choice = script.byte();
        send_message(socket, choice, script.piece());
        victim.poll();
    }
    socket = {};
    victim.expect_requests_to_end();
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const int before = open_descriptors();
    play({data, size});
    REQUIRE(open_descriptors() == before);
    return 0;
}
