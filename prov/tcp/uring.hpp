// The seam between tcp's two back ends. Without a Uring, a link reads its socket when epoll says so. With one, the
// kernel reads all the sockets ahead into shared buffers, and a link takes those bytes before any from its socket.
// Writing is the same under both.
#pragma once

#include "prov/util/os/fd.hpp"

#include <memory>
#include <optional>
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>
#include <span>
#include <sys/uio.h>

namespace weft::tcp {

// What has been read ahead from one socket. Destroy it before the socket is closed, and before its Uring.
class Feed {
public:
    class Reader {
    public:
        // Bytes are waiting, or replaces_epoll() has changed. It must destroy no Feed.
        virtual void on_fed() noexcept = 0;

    protected:
        ~Reader() = default;
    };

    virtual ~Feed() = default;

    // Like readv(2), with errno. Nothing means that the next bytes are still in the socket, which may then be read
    // directly: the kernel reads ahead only during the calls of the Uring and in this destructor.
    virtual std::optional<ssize_t> take(std::span<const iovec> pieces) noexcept = 0;
};

class Uring {
public:
    // Null unless FI_TCP_IO_URING is set and the host allows io_uring.
    static std::unique_ptr<Uring> open(const fi_provider* provider) noexcept;

    virtual ~Uring() = default;

    // A ring serves the thread that opened it. It ends once another uses it, and epoll takes over for good.
    virtual bool running() const noexcept = 0;
    // Whether epoll needn't watch for input. It must once anybody sleeps, even though the ring still does the reading.
    virtual bool replaces_epoll() const noexcept = 0;
    // Null if there is no memory.
    virtual std::unique_ptr<Feed> feed(const Fd& socket, Feed::Reader& reader) noexcept = 0;
    // Makes no system call unless there is work. While `hurried`, it looks for work only now and then.
    virtual bool poll(bool hurried) noexcept = 0;
    // Before sleeping. Returns false if a poll has work that no socket would show.
    virtual bool arm() noexcept = 0;
};

} // namespace weft::tcp
