// One TCP connection. The first send after a poll is written at once. The rest of its burst, and acknowledgements, are
// held for the next poll or send if the link has earned that.
#pragma once

#include "prov/tcp/hold_balance.hpp"
#include "prov/tcp/input.hpp"
#include "prov/tcp/output.hpp"
#include "prov/tcp/probe.hpp"
#include "prov/tcp/socket.hpp"
#include "prov/tcp/uring.hpp"

namespace weft::tcp {

class TcpTransport;

struct HeldTag;
struct StalledTag;
struct SuspectTag;

class TcpLink final : public Link,
                      public ListNode<>,
                      public ListNode<HeldTag>,
                      public ListNode<StalledTag>,
                      public ListNode<SuspectTag>,
                      Reactor::Handler,
                      Feed::Reader {
public:
    static constexpr Traits link_traits{
        .route = "tcp", .inline_limit = inline_limit, .eager_limit = 1 << 20, .commit_delivers = false};

    enum class Stage : uint8_t { connecting, connected };

    // `probe` is null for a link that has been accepted.
    TcpLink(TcpTransport& transport, Fd socket, Stage stage, std::unique_ptr<DialProbe> probe);
    ~TcpLink() override;

    bool connected() const noexcept override { return stage_ == Stage::connected; }
    Ends ends() const noexcept override { return {local_address(socket_), peer_address(socket_)}; }

    // The output stays locked from a reserve() that succeeds until its commit().
    std::byte* reserve(size_t size) noexcept override {
        output_.lock();
        std::byte* out =
            output_.size() < Output::merge_limit || write_if_room() ? output_.room_for(sizeof(Record) + size) : nullptr;
        if (out) [[likely]]
            return put(out, Record{.type = Record::Type::frame, .value = static_cast<uint32_t>(size)});
        wait_for_room();
        output_.unlock();
        return nullptr;
    }

    void commit(size_t size) noexcept override {
        output_.append(sizeof(Record) + size);
        output_.unlock();
    }

    size_t send_bulk(wire::Stream stream, Bytes bytes, const Region* region, size_t total,
                     bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override;
    void push(Urgency urgency) noexcept override;
    uint64_t position() const noexcept override { return output_.position(); }
    uint64_t departed() const noexcept override { return output_.departed(); }
    void say_goodbye() noexcept override;

    // Returns whether anything had come.
    bool read(bool ask_first = false) noexcept;
    // The same, when there is no sign of input. Trying finds a small message soonest, but locks the socket against
    // the kernel, which slows a stream.
    bool poll() noexcept { return read(streaming_); }
    // Returns whether anything was held.
    bool flush() noexcept;
    // The program has polled.
    void note_poll() noexcept;
    // Returns whether the link needs another check.
    bool check(Time now, milliseconds timeout) noexcept;
    // For closing: discards input, writes what it can, and returns how many bytes are not yet safe.
    size_t drain() noexcept;

private:
    void on_ready(uint32_t events) noexcept override;
    void on_fed() noexcept override;
    void update_watch();
    ssize_t receive(std::array<iovec, 2>& pieces) noexcept;
    void finish_connect() noexcept;
    void report_end(int error) noexcept;
    // These need the output's lock.
    bool write() noexcept;
    bool write_if_room() noexcept { return !waiting_for_room_ && write(); }
    void wait_for_room() noexcept;
    void hold_or_write(HoldBalance& balance) noexcept;
    bool hold() noexcept;

    TcpTransport& transport_;
    LinkEvents& events_;
    Fd socket_;
    // Null under epoll.
    std::unique_ptr<Feed> feed_;
    Output output_;
    Input input_;
    Reactor::Watch watch_;
    Stage stage_;
    bool waiting_for_room_ = false;
    bool streaming_ = false;
    bool said_goodbye_ = false;
    // The poll after which the program last sent.
    uint64_t burst_ = 0;
    HoldBalance sends_;
    HoldBalance acknowledgements_;
    LivenessCheck liveness_;
    // Until the dial has been answered.
    std::unique_ptr<DialProbe> probe_;
};

} // namespace weft::tcp
