#include "prov/verbs/rdma_reader.hpp"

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

RdmaReader::~RdmaReader() {
    while (!fetches_.empty())
        forget_oldest();
}

std::unique_ptr<SendRegistration> RdmaReader::register_send(const Buffers& buffers) noexcept {
    std::unique_ptr<PinnedSend> registration(new (std::nothrow) PinnedSend);
    if (!registration || !device_.pin(buffers, IBV_ACCESS_REMOTE_READ, registration->pins))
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

bool RdmaReader::add(const wire::RmaIov& from, const Buffers& to) noexcept {
    std::unique_ptr<Fetch> fetch(new (std::nothrow) Fetch{{}, from, to});
    if (!fetch || !device_.pin(to, device_.read_target_access(), fetch->pins))
        return false;
    if (!unstaged_)
        unstaged_ = fetch.get();
    fetches_.push_back(*fetch.release());
    return true;
}

// Each read has one piece on either side, which is all that iWARP allows.
void RdmaReader::stage_reads(unsigned reserved) noexcept {
    while (unstaged_ && sends_.room() > reserved) {
        Fetch& fetch = *unstaged_;
        const fi_rma_iov from = fetch.from.at(fetch.staged);
        const MutableBytes to = fetch.to.at(fetch.staged);
        const size_t size = std::min({from.len, to.size(), max_read_});
        const uint32_t key = fetch.pins[piece_at(fetch.to, fetch.staged)].region()->lkey;
        sends_.rdma(IBV_WR_RDMA_READ, {reinterpret_cast<uintptr_t>(to.data()), static_cast<uint32_t>(size), key},
                     from.addr, static_cast<uint32_t>(from.key));
        fetch.staged += size;
        if (fetch.staged == fetch.to.size()) {
            fetch.last = sends_.issued();
            unstaged_ = &fetch == &fetches_.back() ? nullptr : static_cast<Fetch*>(fetch.next);
        }
    }
}

bool RdmaReader::take_finished() noexcept {
    if (fetches_.empty() || fetches_.front().last > sends_.completed())
        return false;
    forget_oldest();
    return true;
}

} // namespace weft::verbs
