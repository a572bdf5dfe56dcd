#include "prov/util/engine/channel_writer.hpp"

namespace weft {
namespace {

// One flush sends about this much, so that a fast reader can't keep the sender from its own input.
constexpr size_t flush_limit = 512 << 10;
constexpr size_t frame_cost = 256;

} // namespace

inline WriteStep ChannelWriter::write_next(Channel& channel, size_t& written) noexcept {
    if (channel.sending.rendezvous.empty() && channel.serving.replies.empty()) [[likely]]
        return channel.peer->requests.empty() ? WriteStep::idle : requests_.write_request(channel, written);
    WriteStep step = WriteStep::idle;
    for (int tried = 0; tried != 3 && step == WriteStep::idle; ++tried) {
        channel.turn = (channel.turn + 1) % 3;
        step = channel.turn == 0   ? requests_.write_request(channel, written)
               : channel.turn == 1 ? requests_.write_rendezvous(channel, written)
                                   : target_.write_reply(channel, written);
    }
    return step;
}

ChannelWriter::Backlog ChannelWriter::flush(Channel& channel, Urgency urgency, bool& worked) noexcept {
    Link& link = *channel.link;
    ControlState& controls = channel.controls;
    const auto write_controls = [&] { return controls.queue.empty() || Scheduler::write_controls(channel); };
    WriteStep step = write_controls() ? WriteStep::wrote : WriteStep::link_full;
    size_t written = 0;
    for (; step == WriteStep::wrote && written < flush_limit; written += frame_cost) {
        step = write_next(channel, written);
        controls.needs_push |= step == WriteStep::wrote;
    }
    // A request that lacks credit has just queued a report of that.
    const bool full = step == WriteStep::link_full || !write_controls();
    const bool bypassed = full && requests_.bypass_full_link(channel);
    const bool wrote = std::exchange(controls.needs_push, false);

    // An acknowledgement must not overtake a rejection.
    const bool acknowledging = controls.acks_sent != controls.acks_owed && controls.refusals == 0;
    if (acknowledging)
        link.acknowledge(controls.acks_sent = controls.acks_owed);
    if (wrote || acknowledging) {
        if (!channel.sending.departing.empty())
            link.watch_departure();
        link.push(wrote ? urgency : Urgency::acknowledgement);
    }

    const bool departed = !channel.sending.departing.empty() && transmitter_.complete_departed(channel);
    worked |= wrote || acknowledging || departed || bypassed;
    channel.update_readiness();
    // A fence may have been waiting for the departure.
    if (step == WriteStep::wrote || bypassed || (departed && !full && !channel.peer->requests.empty()))
        return Backlog::ready;
    return full || !channel.sending.departing.empty() ? Backlog::blocked : Backlog::none;
}

} // namespace weft
