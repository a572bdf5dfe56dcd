// All that a transport sees of the engine. Whatever a peer sends enters here: each frame's fixed part is copied once,
// checked, and handed to the part that it is for.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/engine/channel_closer.hpp"
#include "prov/util/engine/epoll_throttle.hpp"
#include "prov/util/engine/link_release.hpp"
#include "prov/util/engine/transport.hpp"

namespace weft {

class LinkEvents {
public:
    struct Parts {
        Scheduler& scheduler;
        Transmitter& transmitter;
        Receiver& receiver;
        Reactor& reactor;
        EpollThrottle& throttle;
        FlowControl& flow;
        RegionAccess& regions;
        Stager& stager;
        IpcCopier& ipc;
        Target& target;
        DeliveryCheck& delivery_check;
        LinkRelease& link_release;
        ChannelSelector& selector;
        EarlyMessages& early;
        Connector& connector;
        ChannelCloser& closer;
        const bool& submitting;
    };

    // A region, for a transport that would let a peer's device reach it. It is valid until the poll returns.
    struct Grantable {
        const Region* region;
        // If so, accesses must pass through the engine.
        bool counted;
    };

    explicit LinkEvents(const Parts& parts) noexcept : parts_(parts) {}

    const fi_provider* provider() const noexcept { return parts_.scheduler.provider(); }
    Reactor& reactor() const noexcept { return parts_.reactor; }
    // Whether the current poll is made by a send, and not for the program.
    bool is_submitting() const noexcept { return parts_.submitting; }
    // Whether somebody may be asleep on the strength of the last arm().
    bool is_armed() const noexcept { return parts_.scheduler.is_armed(); }
    // There is work that a sleeper has not armed for.
    void wake_sleepers() const noexcept { parts_.scheduler.wake_sleepers(); }
    // The next poll will look at the Reactor, and ask for poll_budget() again.
    void poll_fds_next() const noexcept { parts_.throttle.look_next_time(); }
    void defer(Scheduler::Task& task) const noexcept { parts_.scheduler.defer(task); }

    void on_accepted(std::unique_ptr<Link> link) const { parts_.connector.accept(std::move(link)); }
    void on_connected(Link& link) const noexcept;

    // The frame is borrowed, and may be in memory that the peer can write. False means "not now, for want of memory,
    // or because the link is ending": stop reading, and give the same frame again at the next poll.
    bool on_frame(Link& link, Bytes frame) const noexcept;
    // Whether a frame had better wait for the next poll. A link may ask, if nothing can make it lose unread input.
    bool should_wait(const Link& link, Bytes frame) const noexcept {
        return link.channel_ && parts_.receiver.should_wait(*link.channel_, frame);
    }
    // The common case of on_frame(), for a poll loop to inline if its commits deliver. On false, call on_frame().
    [[gnu::always_inline]] bool try_message(Link& link, Bytes frame) const noexcept {
        Channel* channel = link.ready_channel_;
        if (frame.size() < sizeof(wire::Message) || !channel)
            return false;
        const auto word = read_once<uint64_t>(frame.data());
        if (!wire::is_plain_message(word))
            return false;
        const wire::Header header = wire::Header::of(word);
        parts_.transmitter.on_piggybacked_ack(*channel, header.extra);
        if (!parts_.receiver.try_match(
                *channel, header.flags, read_once<uint64_t>(&frame[offsetof(wire::Message, tag)]),
                read_once<uint64_t>(&frame[offsetof(wire::Message, data)]), frame.subspan(sizeof(wire::Message))))
            return false;
        if ((header.flags & wire::wants_ack) != 0)
            parts_.scheduler.owe_ack(*channel);
        return true;
    }

    // Where the next bytes of a stream may be put before on_bulk() is called with them. It is host memory, and
    // may be short or empty. Any other call to the engine ends its validity.
    MutableBytes rx_buffer(Link& link, wire::Stream stream) const noexcept;
    bool on_bulk(Link& link, wire::Stream stream, Bytes bytes) const noexcept;
    void on_acknowledged(Link& link, uint32_t count) const noexcept;

    // In place of a frame or payload that the peer has withdrawn by its DirectRma.
    static void on_withdrawn(Link& link) noexcept;

    // For RemoteMemory.
    void on_fetched(Link& link, bool succeeded) const noexcept;
    void on_accessed(Link& link) const noexcept { parts_.transmitter.on_accessed(*link.channel_); }
    void on_accesses_undone(Link& link) const noexcept { parts_.transmitter.on_accesses_undone(*link.channel_); }
    RegionTable& region_table() const noexcept { return parts_.regions.table(); }
    const std::string& auth_key() const noexcept { return parts_.regions.auth_key(); }
    // Its region is null if there is none, or the link has yet to be established.
    Grantable find_region(const Link& link, uint64_t key) const noexcept;
    // The registration of the region that holds an operation's buffers, or empty. Let go of it before the operation
    // completes, because the region can't be closed meanwhile.
    Use<DeviceMr> use_device_mr(const Buffers& buffers) const noexcept { return parts_.regions.use_device_mr(buffers); }

    // Everything that had come has been read. FI_ESHUTDOWN follows the peer's goodbye, FI_ECONNRESET a hang-up.
    // FI_EAGAIN ends a dial that the peer was too busy to accept, and has it repeated however often that happens.
    void on_down(Link& link, int error, const char* cause) const noexcept;
    // The peer has been out of reach for too long, but the link goes on trying. Operations fail meanwhile.
    void on_unreachable(Link& link, int error, const char* cause) const noexcept;
    void on_reachable(Link& link) const noexcept;
    // Whether the link is about to be destroyed.
    static bool is_ending(const Link& link) noexcept;

private:
    void dispatch(Handshake& handshake, wire::Header header, Bytes frame) const;
    void dispatch(Channel& channel, wire::Header header, Bytes frame) const;
    void dispatch_request(Channel& channel, wire::Header header, Bytes frame) const;
    void dispatch_control(Channel& channel, const wire::Control& control) const noexcept;
    void on_abort(Channel& channel, const wire::Control& control) const noexcept;

    Parts parts_;
};

} // namespace weft
