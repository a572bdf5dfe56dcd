// The unix sockets by which shm peers find each other, pass memory, and learn of each other's death.
#pragma once

#include "prov/shm/layout.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/os/fd.hpp"

#include <optional>
#include <span>
#include <string>
#include <sys/types.h>
#include <sys/un.h>
#include <vector>

namespace weft::shm {

// An abstract name, or a file in FI_SHM_SOCKET_DIR.
class SocketAddress {
public:
    SocketAddress(const std::string& directory, const std::string& name);

    // Takes over a dead endpoint's file.
    Fd bind() const;
    // Throws FI_EAGAIN if the listener's backlog is full.
    Fd connect() const;
    void remove_file() const noexcept;

private:
    int try_connect(const Fd& socket) const noexcept;

    sockaddr_un address_{};
    unsigned size_ = 0;
};

// Throws unless the peer is the same user: abstract sockets have no permissions. Returns its process id, which is 0
// if it is in a pid namespace that this process can't see into.
pid_t check_peer(const Fd& socket);

// False if the user has too many descriptors in flight.
[[nodiscard]] bool introduce(const Fd& socket, const Introduction& introduction, std::span<const int> descriptors);

struct Introduced {
    Introduction introduction;
    std::vector<Fd> descriptors;
};

// Nothing if it has yet to come. Throws FI_ECONNRESET if it never will.
std::optional<Introduced> await_introduction(const Fd& socket);

// After the introductions, a socket carries only wake-ups: single bytes, of which some have a descriptor.
void pass_descriptor(const Fd& socket, const Fd& descriptor);

// Whether the peer has closed its end, or does so within the time.
bool has_hung_up(const Fd& socket, milliseconds timeout) noexcept;

enum class Arrival : uint8_t { nothing, bytes, hang_up };

// Reads some. `descriptor` is replaced if one of them has one.
Arrival read_wake_ups(const Fd& socket, Fd& descriptor) noexcept;

} // namespace weft::shm
