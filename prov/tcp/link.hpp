// One end of a byte stream, over connections that its Reconnector may replace. The first send after a poll is written
// at once. The rest of its burst, and acknowledgements, are held for the next poll or send if the link has earned that.
#pragma once

#include "prov/tcp/closing_stream.hpp"
#include "prov/tcp/hold_balance.hpp"
#include "prov/tcp/input.hpp"
#include "prov/tcp/rail_set.hpp"
#include "prov/tcp/receipt_timer.hpp"
#include "prov/tcp/reconnector.hpp"
#include "prov/tcp/uring.hpp"
#include "prov/util/engine/link_events.hpp"

namespace weft::tcp {

class TcpTransport;

struct BorrowerTag;
struct HeldTag;
struct OpenTag;
struct StalledTag;
struct SuspectTag;

class TcpLink final : public Link,
                      public ListNode<>,
                      public ListNode<BorrowerTag>,
                      public ListNode<HeldTag>,
                      public ListNode<OpenTag>,
                      public ListNode<StalledTag>,
                      public ListNode<SuspectTag>,
                      Reactor::Handler,
                      Feed::Reader,
                      RegionTable::Borrower {
public:
    static constexpr Traits link_traits{
        .route = "tcp", .inline_limit = inline_limit, .eager_limit = 1 << 20, .commit_delivers = false};

    // An adopted link is an FI_EP_MSG connection, and is never resumed.
    enum class Origin : uint8_t { dialling, dialled, accepted, adopted };

    // `probe` is for a link that this end dials.
    TcpLink(TcpTransport& transport, Fd socket, Origin origin, std::unique_ptr<DialProbe> probe = nullptr);
    ~TcpLink() override;

    bool hold_back() noexcept override;
    Ends ends() const noexcept override;
    size_t describe_rails(std::span<RailState> states) const noexcept override {
        return reconnector_ ? reconnector_->describe_rails(states) : 0;
    }
    void on_established(const wire::Mac& secret, bool dialled) noexcept override;

    // The output stays locked from a reserve() that succeeds until its commit().
    std::byte* reserve(size_t size) noexcept override {
        output_.lock();
        std::byte* out = output_.unwritten(0) < Output::merge_limit || write_if_room()
                             ? output_.room_for(sizeof(Record) + size)
                             : nullptr;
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

    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override {
        return send(stream, {bytes, stable}, total);
    }
    size_t send_from_region(Bytes bytes, size_t total, uint64_t key) noexcept override;
    bool is_long() noexcept override;
    void acknowledge(uint32_t count) noexcept override;
    void push(Urgency urgency) noexcept override;
    uint64_t position() const noexcept override { return output_.position(); }
    uint64_t departed() const noexcept override { return output_.departed(); }
    void watch_departure() noexcept override {
        if (borrows_) [[unlikely]]
            await_receipts();
    }
    bool release_buffers() noexcept override;
    void say_goodbye() noexcept override;
    void keep_delivering() noexcept override { may_linger_ = !is_connecting(); }
    void stop_transfers() noexcept override;

    // For the transport. These return whether anything has happened.
    bool read(bool ask_first = false) noexcept;
    // The same, when there is no sign of input. Trying finds a small message soonest, but locks the socket against
    // the kernel, which slows a stream.
    bool poll() noexcept { return read(streaming_); }
    // Follows retry_soon(), outside the calls of the Uring.
    bool retry() noexcept;
    bool flush() noexcept;
    bool review_borrowed() noexcept;
    Time next_review() const noexcept { return receipt_timer_.deadline(); }
    // The program has polled.
    void note_poll() noexcept;
    // Returns whether the link needs another check.
    bool check(Time now, milliseconds timeout) noexcept;
    // For closing: discards input, writes what it can, and returns how many bytes are not yet safe.
    size_t drain() noexcept;
    Reconnector* reconnector() const noexcept { return reconnector_.get(); }

    // For the Flusher. The second needs the output's lock.
    Output& output() noexcept { return output_; }
    void linger_at_exit() noexcept;

    // For the Reconnector.
    RailSet& rails() noexcept { return rails_; }
    uint64_t received() const noexcept { return input_.position(); }
    bool has_ended() const noexcept { return stage_ == Stage::ended || may_linger_ || output_.surrendered(); }
    // Reads what has come, which may end the link, and resets all its connections.
    void disconnect() noexcept;
    // Between disconnect() and attach(). Returns false if the peer's position is impossible.
    bool rewind(const Join::Claims& theirs) noexcept;
    // Returns false if there is no memory.
    bool attach(Fd socket) noexcept;
    void end(int error, const char* cause) noexcept;

    // For the Input.
    bool on_frame(Bytes frame) noexcept { return events_.on_frame(*this, frame); }
    MutableBytes rx_buffer(wire::Stream stream) noexcept { return events_.rx_buffer(*this, stream); }
    bool on_bulk(wire::Stream stream, Bytes bytes) noexcept;
    void on_receipt_due(uint64_t position) noexcept;
    bool on_record(Record record, Bytes body) noexcept;
    void on_violation(const char* cause) noexcept { end(FI_ECONNABORTED, cause); }

private:
    enum class Stage : uint8_t {
        connecting,
        connected,
        // The socket is for another link, or has failed. Input is not read until retry() has dealt with it.
        joining,
        broken,
        ended,
    };

    enum class Read : uint8_t { nothing, some, more, refused };

    // It takes frames meanwhile, which the Flusher writes if the program makes no further call.
    bool is_connecting() const noexcept { return stage_ == Stage::connecting; }
    bool lingers() const noexcept { return may_linger_ && stage_ != Stage::ended && !output_.surrendered(); }
    void on_ready(uint32_t events) noexcept override;
    void on_fed() noexcept override;
    bool give_back(uint64_t key) noexcept override;
    size_t send(wire::Stream stream, BulkSource source, size_t total) noexcept;
    void update_watches() noexcept;
    void finish_connect() noexcept;
    void announce_listener() noexcept;
    Read read_once() noexcept;
    ssize_t receive(size_t rail, std::array<iovec, 2>& pieces) noexcept;
    // Returns false if the engine has refused something.
    bool read_rest() noexcept;
    void send_receipt() noexcept;
    bool on_receipt(uint32_t value) noexcept;
    bool on_addresses(Record::Type type, Bytes body) noexcept;
    void on_socket_ended(int error) noexcept;
    void hand_over() noexcept;
    void drop_feed() noexcept;
    void await_receipts() noexcept;
    // These need the output's lock.
    bool write() noexcept;
    void write_timed() noexcept;
    bool write_if_room() noexcept { return (blocked_ & 1) == 0 && write(); }
    void note_backlog() noexcept;
    void wait_for_room() noexcept;
    void hold_or_write(HoldBalance& balance) noexcept;
    bool hold() noexcept;
    bool is_broken() const noexcept;
    ClosingStream::Remains surrender(std::array<Fd, max_rails> sockets) noexcept;

    TcpTransport& transport_;
    LinkEvents& events_;
    Output output_;
    RailSet rails_;
    // The lead's. Null under epoll.
    std::unique_ptr<Feed> feed_;
    Input<TcpLink> input_;
    Stage stage_;
    // The rails that are watched for room. A link with no connection has its lead here.
    RailMask blocked_ = 0;
    // The rail that is watched for input.
    size_t watched_turn_ = 0;
    // The position of the last receipt, sent or waiting, and of the last that was sure to leave.
    uint64_t receipted_ = 0;
    uint64_t reported_ = 0;
    // The sum of both streams' positions at the last check.
    uint64_t checked_position_ = 0;
    bool owes_receipt_ = false;
    bool streaming_ = false;
    // This side is ending the link, and its output must still arrive.
    bool may_linger_ = false;
    // Whether the output may have borrowed payloads, and whether a send is waiting for them.
    bool borrows_ = false;
    bool awaits_receipts_ = false;
    // Whether the link has ever been one of its domain's borrowers.
    bool has_borrowed_regions_ = false;
    // Since the timer was last started.
    bool has_borrowed_more_ = false;
    // Why the link is broken.
    int error_ = 0;
    HoldBalance sends_;
    HoldBalance acknowledgements_;
    ReceiptTimer receipt_timer_;
    // Until the dial has been welcomed.
    std::unique_ptr<DialProbe> probe_;
    // Where the peer listens, if that is on the host that the first connection leads to.
    std::optional<SockAddr> listener_;
    // Null until the link is established.
    std::unique_ptr<Reconnector> reconnector_;
};

} // namespace weft::tcp
