#include "prov/shm/socket.hpp"

#include "prov/util/base/error.hpp"

#include <cstring>
#include <poll.h>
#include <sodium/crypto_hash_sha256.h>
#include <sodium/utils.h>
#include <sys/socket.h>
#include <unistd.h>

namespace weft::shm {
namespace {

constexpr size_t max_descriptors = 2;

Fd make_socket() {
    return {socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a unix socket"};
}

// A name may have slashes, and a path has little room.
std::string file_name(const std::string& name) {
    std::array<unsigned char, crypto_hash_sha256_BYTES> hash{};
    crypto_hash_sha256(hash.data(), reinterpret_cast<const unsigned char*>(name.data()), name.size());
    std::array<char, 21> hex{};
    return std::string("/weft-") + sodium_bin2hex(hex.data(), hex.size(), hash.data(), hex.size() / 2);
}

struct DescriptorMessage : msghdr {
    template <class Body>
    explicit DescriptorMessage(Body& body) noexcept : msghdr{}, piece{&body, sizeof body} {
        msg_iov = &piece;
        msg_iovlen = 1;
        msg_control = control.data();
        msg_controllen = control.size();
    }

    void attach(std::span<const int> descriptors) noexcept {
        msg_controllen = CMSG_SPACE(descriptors.size_bytes());
        cmsghdr* rights = CMSG_FIRSTHDR(this);
        *rights = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }

    // Those that have come, followed by -1.
    std::array<int, max_descriptors> received() const noexcept {
        std::array<int, max_descriptors> descriptors{-1, -1};
        if (const cmsghdr* rights = CMSG_FIRSTHDR(this); rights && rights->cmsg_type == SCM_RIGHTS)
            std::memcpy(descriptors.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
        return descriptors;
    }

    iovec piece;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> control{};
};

} // namespace

SocketAddress::SocketAddress(const std::string& directory, const std::string& name) {
    const std::string path = directory.empty() ? std::string(1, '\0') + "weft/" + name : directory + file_name(name);
    require(path.size() < sizeof address_.sun_path, FI_EINVAL, "FI_SHM_SOCKET_DIR is longer than 81 bytes");
    address_.sun_family = AF_UNIX;
    path.copy(address_.sun_path, path.size());
    size_ = static_cast<unsigned>(offsetof(sockaddr_un, sun_path) + path.size());
}

int SocketAddress::try_connect(const Fd& socket) const noexcept {
    return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_) == 0 ? 0 : errno;
}

Fd SocketAddress::bind() const {
    Fd socket = make_socket();
    const auto attempt = [&] { return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address_), size_); };
    const bool is_file = address_.sun_path[0] != '\0';
    if (attempt() == 0)
        return socket;
    if (errno == EADDRINUSE && is_file && try_connect(make_socket()) == ECONNREFUSED)
        remove_file();
    checked(attempt(), is_file ? "bind a socket in FI_SHM_SOCKET_DIR" : "bind the endpoint's name");
    return socket;
}

Fd SocketAddress::connect() const {
    Fd socket = make_socket();
    const int error = try_connect(socket);
    require(error != ECONNREFUSED && error != ENOENT, FI_ECONNREFUSED,
            "no endpoint has that name on this host (containers need one network namespace, or FI_SHM_SOCKET_DIR)");
    errno = error;
    if (error != 0)
        throw_errno("connect");
    return socket;
}

void SocketAddress::remove_file() const noexcept {
    if (address_.sun_path[0] != '\0')
        unlink(address_.sun_path);
}

pid_t check_peer(const Fd& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify a peer");
    require(peer.uid == geteuid(), FI_EACCES, "it belongs to another user");
    return peer.pid;
}

bool introduce(const Fd& socket, const Introduction& introduction, std::span<const int> descriptors) {
    Introduction bytes = introduction;
    DescriptorMessage message(bytes);
    message.attach(descriptors);
    // An empty unix socket takes so short a message whole or not at all.
    if (sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0)
        return true;
    if (errno == ETOOMANYREFS)
        return false;
    require(errno != EPIPE, FI_ECONNRESET, "it hung up");
    throw_errno("pass shared memory");
}

std::optional<Introduced> await_introduction(const Fd& socket) {
    Introduced result{};
    result.descriptors.reserve(max_descriptors);
    DescriptorMessage message(result.introduction);
    const ssize_t size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return {};
    require(size > 0, FI_ECONNRESET, "it hung up");

    std::array<int, max_descriptors> received = message.received();
    try {
        for (int& descriptor : received)
            if (descriptor >= 0)
                result.descriptors.emplace_back(std::exchange(descriptor, -1), "receive shared memory");
    } catch (...) {
        if (received.back() >= 0)
            close(received.back());
        throw;
    }
    require(size == sizeof(Introduction) && result.introduction.magic == Introduction::expected_magic, FI_ECONNABORTED,
            "it is not this version of Weft");
    // The kernel drops the descriptors for which there is no room.
    errno = EMFILE;
    if ((message.msg_flags & MSG_CTRUNC) != 0 && result.descriptors.size() < max_descriptors)
        throw_errno("receive shared memory");
    return result;
}

void pass_descriptor(const Fd& socket, const Fd& descriptor) {
    char byte = 0;
    DescriptorMessage message(byte);
    message.attach(std::array{descriptor.get()});
    checked(sendmsg(socket.get(), &message, MSG_NOSIGNAL), "pass a descriptor");
}

bool has_hung_up(const Fd& socket, milliseconds timeout) noexcept {
    pollfd watched{socket.get(), POLLRDHUP, 0};
    return poll(&watched, 1, static_cast<int>(timeout.count())) > 0;
}

Arrival read_wake_ups(const Fd& socket, Fd& descriptor) noexcept {
    std::array<char, 256> bytes; // NOLINT(*-member-init)
    DescriptorMessage message(bytes);
    const ssize_t size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR) ? Arrival::nothing : Arrival::hang_up;
    for (const int received : message.received()) {
        try {
            if (received >= 0)
                descriptor = Fd(received, "receive a descriptor");
        } catch (const std::exception&) {
            descriptor = {};
        }
    }
    return Arrival::bytes;
}

} // namespace weft::shm
