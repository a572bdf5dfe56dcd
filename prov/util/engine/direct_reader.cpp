#include "prov/util/engine/direct_reader.hpp"

namespace weft {
namespace {

bool is_plain_read(const Channel& channel, const Operation& operation) noexcept {
    const wire::Header& header = operation.header;
    return header.kind == wire::Kind::read && header.iov_count == 1 && header.context == 0 && operation.size != 0 &&
           operation.local.size() == operation.size && operation.remote.all().front().len == operation.size &&
           channel.state == Channel::State::open && !operation.local.on_gpu();
}

} // namespace

bool DirectReader::try_now(Channel& channel, const Operation& operation) noexcept {
    const List<Operation>& awaiting = channel.sending.awaiting_reply;
    return !awaiting.empty() && awaiting.back().read_directly && is_plain_read(channel, operation) &&
           channel.link->remote_memory->read_region_now(operation.remote.all().front(), operation.local);
}

void DirectReader::on_sent(Channel& channel, Operation& operation) noexcept {
    if (!channel.link->traits.direct_reads || operation.header.kind != wire::Kind::read)
        return;
    operation.read_number = ++channel.sending.reads_sent;
    waiting_.include(channel);
    waits_ = 0;
    // Nothing else would wake a sleeper, if the target is away.
    scheduler_.wake_sleepers();
}

bool DirectReader::take_over() noexcept {
    bool any = false;
    waits_ = 0;
    while (!waiting_.empty()) {
        Channel& channel = waiting_.pop_front();
        // In order, as the target would.
        for (Operation& operation : channel.sending.awaiting_reply) {
            if (operation.read_directly)
                continue;
            if (!is_plain_read(channel, operation) ||
                !channel.link->remote_memory->withdraw_read(operation.remote.all().front(), operation.local,
                                                            operation.read_number, channel.sending.reads_sent))
                break;
            operation.read_directly = any = true;
            Transmitter::report_early(operation, nullptr);
        }
    }
    return any;
}

} // namespace weft
