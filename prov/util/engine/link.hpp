// What a transport gives the engine: a reliable, ordered link that carries frames and bulk data. It neither matches
// nor completes, and sees only host memory. It reports to LinkEvents, and only from its transport's poll(), tick() or a
// Reactor handler.
#pragma once

#include "prov/util/engine/direct_rma.hpp"
#include "prov/util/engine/remote_memory.hpp"
#include "prov/util/state/addressing.hpp"

#include <concepts>

namespace weft {

struct Channel;
class Handshake;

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

// One end of a connection. The engine owns it, and destroys it only outside the transport's calls.
class Link {
public:
    struct Traits {
        // For the log.
        const char* route;
        // Payloads up to this size, which is at least limits::inject_size, may travel in a frame.
        size_t inline_limit;
        // Larger messages go by rendezvous.
        size_t eager_limit;
        // Whether a committed frame is with the peer already.
        bool commit_delivers;
        // Whether RemoteMemory::may_access() can ever be true.
        bool device_rma = false;
        // Whether a link that has just been dialled has room for early messages beside its handshake.
        bool takes_early_messages = true;
    };

    // A link within the host has only a process id.
    struct Ends {
        SockAddr local;
        SockAddr remote;
        pid_t process = 0;
    };

    // One of a link's connections, or an interface that has stopped reaching the peer. It refers into the link.
    struct RailState {
        const SockAddr* local;
        const SockAddr* remote;
        std::string_view interface;
        bool failed;
    };
    static constexpr size_t max_rail_states = 16;

    explicit Link(const Traits& link_traits) noexcept : traits(link_traits) {}
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    virtual ~Link() = default;

    // Whether a link that has just been dialled can take frames. If not, on_connected() follows.
    virtual bool connected() const noexcept { return true; }
    // For a dial that takes frames while it is still connecting: whether none has left. If so, none does until the
    // link next polls.
    virtual bool hold_back() noexcept { return false; }
    virtual Ends ends() const noexcept = 0;
    // Fills the start of `states`, and returns how many it has filled. It makes no system call.
    virtual size_t describe_rails(std::span<RailState> /*states*/) const noexcept { return 0; }
    // The handshake has succeeded. Only the two ends know `secret`, unless there was no key to prove.
    virtual void on_established(const wire::Mac& /*secret*/, bool /*dialled*/) noexcept {}

    // Whether a payload should travel inside its frame now. It is true up to limits::inject_size at least.
    virtual bool sends_whole(size_t size) noexcept { return size <= traits.inline_limit; }
    // Asked of a message above the eager limit: whether a round trip would cost more than buffering it might.
    virtual bool is_long() noexcept { return false; }
    // Room for one frame, or null if the link is full. commit() of the same size must come next.
    virtual std::byte* reserve(size_t size) noexcept = 0;
    virtual void commit(size_t size) noexcept = 0;
    // Sends the start of `bytes`, which are part of `total`, in order with frames. Returns how many it took, or 0 if
    // the link is full. The peer may get them in other pieces. The link refers to them afterwards only if they are
    // `stable`: valid until departed() has passed them, or the peer's engine has acknowledged them.
    virtual size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept = 0;
    // The same for part of a reply, which lies in the region with this key. The link may refer to it as a
    // RegionTable::Borrower, but only the kernel may read it: a region can outlive its memory.
    virtual size_t send_from_region(Bytes bytes, size_t total, uint64_t /*key*/) noexcept {
        return send_bulk(wire::Stream::reply, bytes, total, false);
    }
    // Tells the peer a count, after the frames so far. It is never refused, and a later count may replace it.
    virtual void acknowledge(uint32_t count) noexcept = 0;
    // Follows each batch of the calls above.
    virtual void push(Urgency urgency) noexcept = 0;

    // What was sent up to some position() would reach the peer even if this process died, once departed() is there.
    virtual uint64_t position() const noexcept { return 0; }
    virtual uint64_t departed() const noexcept { return 0; }
    // Comes before a push() if somebody will wait for departed() to get as far as that.
    virtual void watch_departure() noexcept {}
    // Stops referring to stable bytes, by copying them. If it can't, the link is torn down.
    virtual bool release_buffers() noexcept { return true; }

    // Marks the coming end of the link as orderly. Nothing is sent after it.
    virtual void say_goodbye() noexcept = 0;
    // This side is about to end a sound link with no goodbye. What has been committed must still arrive.
    virtual void keep_delivering() noexcept {}
    // Comes before the link's end. Neither it nor a device touches the buffers of unfinished transfers afterwards.
    virtual void stop_transfers() noexcept {}

    const Traits& traits;
    // Each is null unless the link can reach the peer's memory in that way.
    RemoteMemory* remote_memory = nullptr;
    DirectRma* direct_rma = nullptr;

private:
    friend struct Channel;
    friend class Handshake;
    friend class LinkEvents;

    // The channel, while its next frame may be a message.
    Channel* ready_channel_ = nullptr;
    // One of these owns the link, unless its transport still does.
    Channel* channel_ = nullptr;
    Handshake* handshake_ = nullptr;
};

// A link with room for a message of tiny_size that it can take without a call.
template <class T>
concept SlottedLink = requires(T link, size_t size, void (*fill)(std::byte*)) {
    { link.has_free_slot() } -> std::same_as<bool>;
    link.send_in_slot(size, fill);
};

// Sends a frame of `size` bytes, which `fill` writes. Returns false if the link is full.
template <class LinkType, class Fill>
[[gnu::always_inline]] inline bool send_frame(LinkType& link, size_t size, Fill fill) noexcept {
    std::byte* out = link.reserve(size);
    if (!out) [[unlikely]]
        return false;
    fill(out);
    link.commit(size);
    return true;
}

inline bool send_control(Link& link, const wire::Control& control) noexcept {
    return send_frame(link, sizeof control, [&](std::byte* out) { put(out, control); });
}

// Who is at the other end, for the log. It needs no allocation.
std::array<char, 64> describe_origin(const Link& link) noexcept;

} // namespace weft
