// Large payloads: the sender registers its buffers, and the receiver reads them into its own.
#include "prov/verbs/transport.hpp"

namespace weft::verbs {
namespace {

struct PinnedSend final : SendRegistration {
    Pins pins;
};

size_t piece_at(const Buffers& buffers, size_t offset) noexcept {
    size_t index = 0;
    for (; offset >= buffers.pieces()[index].iov_len; ++index)
        offset -= buffers.pieces()[index].iov_len;
    return index;
}

} // namespace

std::unique_ptr<SendRegistration> VerbsLink::register_send(const Buffers& buffers) noexcept {
    std::unique_ptr<PinnedSend> registration(new (std::nothrow) PinnedSend);
    if (!registration || !group_->device().pin(buffers, IBV_ACCESS_REMOTE_READ, registration->pins))
        return nullptr;
    const auto* pin = registration->pins.begin();
    for (const iovec& piece : buffers.pieces()) {
        const auto address = reinterpret_cast<uintptr_t>(piece.iov_base);
        if (*pin && !registration->iov.append({address, piece.iov_len, pin->region()->rkey}))
            return nullptr;
        ++pin;
    }
    return registration;
}

bool VerbsLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    std::unique_ptr<Fetch> fetch(stage_ == Stage::open ? new (std::nothrow) Fetch{{}, from, to} : nullptr);
    if (!fetch || !group_->device().pin(to, group_->device().read_target_access(), fetch->pins))
        return false;
    if (!unasked_)
        unasked_ = fetch.get();
    fetches_.push_back(*fetch.release());
    start_reads();
    return true;
}

// Each read has one piece on either side, which is all that iWARP allows.
void VerbsLink::start_reads() noexcept {
    seal();
    while (unasked_ && stage_ == Stage::open && sends_->room() > kept_requests) {
        Fetch& fetch = *unasked_;
        const fi_rma_iov from = fetch.from.at(fetch.asked);
        const MutableBytes to = fetch.to.at(fetch.asked);
        const size_t size = std::min({from.len, to.size(), max_read_});
        const uint32_t key = fetch.pins[piece_at(fetch.to, fetch.asked)].region()->lkey;
        sends_->rdma(IBV_WR_RDMA_READ, {reinterpret_cast<uintptr_t>(to.data()), static_cast<uint32_t>(size), key},
                     from.addr, static_cast<uint32_t>(from.key));
        fetch.asked += size;
        if (fetch.asked == fetch.to.size()) {
            fetch.last = sends_->issued();
            unasked_ = &fetch == &fetches_.back() ? nullptr : static_cast<Fetch*>(fetch.next);
        }
    }
    flush();
}

void VerbsLink::finish_fetches() noexcept {
    while (!fetches_.empty() && fetches_.front().last <= sends_->completed()) {
        const std::unique_ptr<Fetch> done(&fetches_.pop_front());
        transport_.events().on_fetched(*this, true);
    }
    if (unasked_)
        start_reads();
}

} // namespace weft::verbs
