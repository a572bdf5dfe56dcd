// What a transport gives the engine: reliable, ordered links that carry frames and bulk data. It neither matches nor
// completes. It reports to the engine's on_...() calls, and only from poll(), tick() or a Reactor handler.
#pragma once

#include "prov/util/base/buffers.hpp"
#include "prov/util/engine/wire.hpp"
#include "prov/util/os/clock.hpp"
#include "prov/util/state/addressing.hpp"

#include <concepts>
#include <memory>

namespace weft {

struct Channel;

// When committed frames must leave.
enum class Urgency : uint8_t {
    // The program has promised more. They may wait for it, as long as they leave unaided soon.
    more,
    // There is only an acknowledgement, which may wait for a send if the program usually makes one at once.
    acknowledgement,
    // At once, unless they continue a burst of sends.
    prompt,
    now,
};

// Lets the peer read a send's buffers for as long as it lives.
struct SendRegistration {
    virtual ~SendRegistration() = default;
    wire::RmaIov iov;
};

// For a peer that reads memory by its addresses alone. Null if there is no memory.
inline std::unique_ptr<SendRegistration> describe_addresses(const Buffers& buffers, uint64_t key = 0) noexcept {
    std::unique_ptr<SendRegistration> registration(new (std::nothrow) SendRegistration);
    for (const iovec& piece : registration ? buffers.pieces() : std::span<const iovec>())
        static_cast<void>(registration->iov.append({reinterpret_cast<uintptr_t>(piece.iov_base), piece.iov_len, key}));
    return registration;
}

// One end of a connection. The engine owns it, and destroys it only outside the transport's calls.
class Link {
public:
    struct Traits {
        // Payloads up to this size, at least limits::inject_size and at most wire::max_frame, may travel in a frame.
        size_t inline_limit;
        // Larger messages are offered first.
        size_t eager_limit;
        // Whether a committed frame is with the peer already.
        bool commit_delivers;
        // Whether may_access() can ever be true.
        bool device_rma = false;
    };

    enum class Start : uint8_t { started, busy, refused };

    explicit Link(const Traits& link_traits) noexcept : traits(link_traits) {}
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    virtual ~Link() = default;

    // Whether a link that has just been dialled can take frames. If not, on_connected() follows.
    virtual bool connected() const noexcept { return true; }
    // Who is at the other end, for the log.
    virtual std::array<char, 64> origin() const noexcept = 0;

    // Whether a link that has been accepted came in by this name, which is not the one that the endpoint gives out.
    virtual bool came_in_by(const Name& /*name*/) const noexcept { return false; }

    // Whether a payload should travel inside its frame now. It is true up to limits::inject_size at least.
    virtual bool sends_whole(size_t size) noexcept { return size <= traits.inline_limit; }
    // Room for one frame, or null if the link is full. commit() of the same size must come next.
    virtual std::byte* reserve(size_t size) noexcept = 0;
    virtual void commit(size_t size) noexcept = 0;
    // Sends the start of `bytes`, which are part of `total`, in order with frames. Returns how many it took, after
    // which it doesn't refer to them; 0 if the link is full. The peer may get them in other pieces.
    virtual size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total) noexcept = 0;
    // Tells the peer a count, after the frames so far. It is never refused, and a later count may replace it.
    virtual void acknowledge(uint32_t count) noexcept = 0;
    // Follows each batch of the calls above.
    virtual void push(Urgency urgency) noexcept = 0;

    // What was sent up to some position() would reach the peer even if this process died, once departed() is there.
    virtual uint64_t position() const noexcept { return 0; }
    virtual uint64_t departed() const noexcept { return 0; }
    // Comes before a push() if somebody will wait for departed() to get as far as that.
    virtual void watch_departure() noexcept {}

    // Marks the coming end of the link as orderly. Nothing is sent after it.
    virtual void say_goodbye() noexcept = 0;

    // One-sided copies are optional. This is asked of each message that would otherwise go as bulk data.
    virtual bool prefers_offer(size_t /*size*/) noexcept { return false; }
    // Null means that the peer must pull.
    virtual std::unique_ptr<SendRegistration> register_send(const Buffers& /*buffers*/) noexcept { return nullptr; }
    // Starts to read exposed memory into all of `to`. Each read that starts gets an on_fetched(), in order.
    virtual bool fetch(const wire::RmaIov& /*from*/, const Buffers& /*to*/) noexcept { return false; }
    // Reads exposed memory at once, for a pull that the peer is too busy to answer. It fails if anything has come
    // from the peer meanwhile, because the peer may then have finished and reused the memory.
    virtual bool steal(const wire::RmaIov::Segment& /*from*/, MutableBytes /*to*/) noexcept { return false; }

    // RMA by the device is optional too. This tells whether the peer has granted it, and asks the peer if not.
    virtual bool may_access(const wire::RmaIov::Segment& /*remote*/, bool /*read*/) noexcept { return false; }
    // Follows a may_access() that was true. Accesses run in order, and may overtake frames. Each that starts ends in
    // on_accessed(), or with all the later ones in on_accesses_undone().
    virtual Start access(const wire::RmaIov::Segment& /*remote*/, const Buffers& /*local*/, bool /*read*/) noexcept {
        return Start::refused;
    }

    const Traits& traits;
    Channel* channel = nullptr;
};

// A link with room for a message of tiny_size that it can take without a call.
template <class T>
concept SlottedLink = requires(T link, size_t size, void (*fill)(std::byte*)) {
    { link.has_free_slot() } -> std::same_as<bool>;
    link.send_in_slot(size, fill);
};

// How many polls may pass between looks at the Reactor, which cost a system call. It is also looked at on every tick
// of the coarse clock.
struct PollBudget {
    // Polls in a row that find nothing.
    unsigned idle;
    unsigned total;
};

// The calls that are made rarely. Each transport also has the poll() of the concept below.
class Dialler {
public:
    // Binds `wanted`, or a name of its choice where that leaves one, and returns it. A later call replaces the first.
    virtual Name listen(const Name& wanted) = 0;
    // Never blocks. `attempt` counts the links to this peer that were dropped in their handshake. Throws an Error, with
    // FI_EAGAIN to be called again later.
    virtual std::unique_ptr<Link> dial(const Name& peer, unsigned attempt) = 0;

protected:
    ~Dialler() = default;
};

template <class T>
concept Transport = std::derived_from<T, Dialler> && requires(T transport, Time now) {
    // Flushes, then reads the busy links. Returns whether anything happened.
    { transport.poll() } -> std::same_as<bool>;
    // Called when the coarse clock has moved.
    transport.tick(now);
    { transport.poll_budget() } -> std::same_as<PollBudget>;
    // Called before the first arm(). If links exist by then, the first sleep is a short one.
    transport.allow_sleep();
    // Makes new input, and room on a link that was full, wake the Reactor. Returns false if there is some already.
    { transport.arm() } -> std::same_as<bool>;
    // Every link has said goodbye: stop listening, and wait a second at most for what is still to leave.
    transport.drain();
};

} // namespace weft
