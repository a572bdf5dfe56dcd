#include "tools/bench/buffers.hpp"
#include "tools/bench/loops.hpp"
#include "tools/common/descriptor.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

namespace weft::bench {

using tools::check_system;
using tools::Descriptor;

namespace {

// A ring of stamped cells in each direction. The reader returns large cells one by one, and lines twice a lap.
template <size_t cell_size, size_t cell_count>
class RingPipe {
    struct alignas(64) Cell {
        std::atomic<uint64_t> stamp;
        alignas(cell_size < 64 ? 8 : 64) std::array<std::byte, cell_size> payload;
    };
    struct Ring {
        alignas(128) std::atomic<uint64_t> consumed;
        alignas(128) std::array<Cell, cell_count> cells;
    };

public:
    static constexpr size_t memory_size = 2 * sizeof(Ring);

    RingPipe(const Mapping& memory, int rank)
        : out_(reinterpret_cast<Ring*>(memory.data())[rank]), in_(reinterpret_cast<Ring*>(memory.data())[1 - rank]) {}

    void send(const std::byte* data, size_t size) {
        do {
            while (sent_ == limit_)
                limit_ = out_.consumed.load(std::memory_order_acquire) + cell_count;
            Cell& cell = out_.cells[sent_ % cell_count];
            const size_t part = std::min(size, cell_size);
            copy(cell.payload.data(), data, part);
            cell.stamp.store(++sent_, std::memory_order_release);
            data += part;
            size -= part;
        } while (size > 0);
    }

    void flush() {}

    void receive(std::byte* data, size_t size) {
        do {
            const Cell& cell = in_.cells[received_++ % cell_count];
            while (cell.stamp.load(std::memory_order_acquire) != received_) {
            }
            const size_t part = std::min(size, cell_size);
            copy(data, cell.payload.data(), part);
            if (cell_size > 64 || received_ % (cell_count / 2) == 0)
                in_.consumed.store(received_, std::memory_order_release);
            data += part;
            size -= part;
        } while (size > 0);
    }

private:
    // Keeps the compiler from replacing libc's copy with a slower inline one.
    static inline void* (*volatile const copy)(void*, const void*, size_t) = std::memcpy;

    Ring& out_;
    Ring& in_;
    uint64_t sent_ = 0;
    uint64_t limit_ = cell_count;
    uint64_t received_ = 0;
};

constexpr size_t line_payload = 56;
using LinePipe = RingPipe<line_payload, 256>;
using BulkPipe = RingPipe<32768, 8>;

// A loopback TCP connection that merges small sends and reads many messages at once.
class SocketPipe {
public:
    SocketPipe(const Descriptor& listener, int rank) : socket_(rank == 0 ? dial(listener) : answer(listener)) {
        const int on = 1;
        check_system(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    }

    static Descriptor listen_on_loopback() {
        Descriptor listener(socket(AF_INET, SOCK_STREAM, 0), "socket");
        const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        check_system(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
        check_system(listen(listener.get(), 1), "listen");
        return listener;
    }

    void send(const std::byte* data, size_t size) {
        if (output_.size() + size > buffer_size)
            flush();
        if (size >= buffer_size)
            write_all(data, size);
        else
            output_.insert(output_.end(), data, data + size);
    }

    void flush() {
        write_all(output_.data(), output_.size());
        output_.clear();
    }

    void receive(std::byte* data, size_t size) {
        while (size > 0) {
            size_t part = 0;
            if (unread_.empty() && size >= buffer_size) {
                part = read_some(data, size, size);
            } else {
                if (unread_.empty())
                    unread_ = {input_.data(), read_some(input_.data(), input_.size(), size)};
                part = std::min(size, unread_.size());
                std::memcpy(data, unread_.data(), part);
                unread_ = unread_.subspan(part);
            }
            data += part;
            size -= part;
        }
    }

private:
    static constexpr size_t buffer_size = 65536;

    static Descriptor dial(const Descriptor& listener) {
        sockaddr address{};
        socklen_t size = sizeof address;
        check_system(getsockname(listener.get(), &address, &size), "getsockname");
        Descriptor connection(socket(AF_INET, SOCK_STREAM, 0), "socket");
        check_system(connect(connection.get(), &address, size), "connect");
        return connection;
    }

    static Descriptor answer(const Descriptor& listener) {
        return {accept(listener.get(), nullptr, nullptr), "accept"};
    }

    // Asking poll leaves the socket unlocked, which a stream gains by. A small message is sooner found by trying.
    size_t spin(const char* call, short event, bool ask_first, auto transfer) {
        pollfd ready{socket_.get(), event};
        for (;;) {
            const ssize_t count = transfer();
            if (count == 0)
                throw std::runtime_error("the other process closed the connection");
            if (count > 0 || errno != EAGAIN)
                return check_system(count, call);
            while (ask_first && poll(&ready, 1, 0) == 0) {
            }
        }
    }

    void write_all(const std::byte* data, size_t size) {
        for (size_t done = 0; done < size;)
            done += spin("send", POLLOUT, true,
                         [&] { return ::send(socket_.get(), data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL); });
    }

    size_t read_some(std::byte* data, size_t room, size_t wanted) {
        return spin("recv", POLLIN, wanted > 1024, [&] { return recv(socket_.get(), data, room, MSG_DONTWAIT); });
    }

    Descriptor socket_;
    std::vector<std::byte> output_;
    std::vector<std::byte> input_{buffer_size};
    std::span<std::byte> unread_;
};

template <class Pipe>
Result run_pipe(Pair& pair, const Case& c, Pipe pipe) {
    Buffers source(c);
    Buffers sink(c, c.shift);
    source.fill(pair.rank());
    sink.fill(pair.rank());
    // A ping-pong is a window of one message, with a reply as large.
    const bool stream = c.test != Test::latency;
    const size_t burst = stream ? c.burst() : 1;
    const size_t reply_size = stream ? 1 : c.size;

    const auto lead = [&](size_t iterations) {
        while (iterations-- > 0) {
            for (size_t i = 0; i < burst; ++i)
                pipe.send(source.next(), c.size);
            pipe.flush();
            pipe.receive(sink.next(), reply_size);
        }
    };
    const auto follow = [&](size_t iterations) {
        while (iterations-- > 0) {
            for (size_t i = 0; i < burst; ++i)
                pipe.receive(sink.next(), c.size);
            pipe.send(source.next(), reply_size);
            pipe.flush();
        }
    };
    const double seconds =
        pair.time([&](size_t n) { pair.rank() == 0 ? lead(n) : follow(n); }, [] {}, [&] { sink.restart(); });
    if (pair.rank() == 1)
        sink.expect(0);
    return {c.figure(seconds), {"none"}};
}

template <class Pipe>
Result measure_ring(const Case& c, const Plan& plan) {
    const Mapping memory(Pipe::memory_size, MAP_SHARED);
    return Pair::run(plan, [&](Pair& pair) { return run_pipe(pair, c, Pipe(memory, pair.rank())); });
}

} // namespace

Result measure_bare(const Case& c, const Plan& plan) {
    if (c.provider == "shm")
        return c.size <= line_payload ? measure_ring<LinePipe>(c, plan) : measure_ring<BulkPipe>(c, plan);
    const Descriptor listener = SocketPipe::listen_on_loopback();
    return Pair::run(plan, [&](Pair& pair) { return run_pipe(pair, c, SocketPipe(listener, pair.rank())); });
}

} // namespace weft::bench
