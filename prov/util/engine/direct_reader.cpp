#include "prov/util/engine/direct_reader.hpp"

namespace weft {
namespace {

bool read_now(Channel& channel, const Operation& operation, size_t unseen) noexcept {
    const wire::Header& header = operation.header;
    return header.kind == wire::Kind::read && header.iov_count == 1 && header.context == 0 && operation.size != 0 &&
           operation.local.size() == operation.size && operation.remote.all().front().len == operation.size &&
           channel.state == Channel::State::open &&
           channel.link->remote_memory->read_region_now(operation.remote.all().front(), operation.local, unseen);
}

} // namespace

bool DirectReader::try_now(Channel& channel, const Operation& operation) noexcept {
    const List<Operation>& awaiting = channel.sending.awaiting_reply;
    return !awaiting.empty() && awaiting.back().read_directly && read_now(channel, operation, 0);
}

bool DirectReader::take_over() noexcept {
    bool any = false;
    waits_ = 0;
    while (!waiting_.empty()) {
        Channel& channel = waiting_.pop_front();
        // In order, as the target would. Once it has seen a read it may have gone on to later writes.
        size_t left = channel.sending.awaiting_reply_count;
        for (Operation& operation : channel.sending.awaiting_reply) {
            const size_t unseen = left--;
            if (operation.read_directly)
                continue;
            if (!read_now(channel, operation, unseen))
                break;
            operation.read_directly = any = true;
            Transmitter::report_early(operation, nullptr);
        }
    }
    return any;
}

} // namespace weft
