#include "prov/verbs/rdma_reader.hpp"

namespace weft::verbs {
namespace {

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

std::unique_ptr<RdmaReader::Fetch> RdmaReader::prepare(const wire::RmaIov& from, const Buffers& to,
                                                       Use<DeviceMr> region_mr) noexcept {
    std::unique_ptr<Fetch> fetch(new (std::nothrow) Fetch{{}, from, to, to.size()});
    if (fetch && !fetch->pins.pin(device_, to, device_.read_target_access(), std::move(region_mr)))
        return nullptr;
    return fetch;
}

void RdmaReader::add(std::unique_ptr<Fetch> fetch) noexcept {
    if (!unstaged_)
        unstaged_ = fetch.get();
    fetches_.push_back(*fetch.release());
}

// Each read has one piece on either side, which is all that iWARP allows.
void RdmaReader::stage_reads(unsigned reserved) noexcept {
    while (unstaged_ && sends_.room() > reserved) {
        Fetch& fetch = *unstaged_;
        const fi_rma_iov from = fetch.from.at(fetch.staged);
        const MutableBytes to = fetch.to.at(fetch.staged);
        const size_t size = std::min({from.len, to.size(), fetch.end - fetch.staged, max_read_});
        sends_.rdma(IBV_WR_RDMA_READ, fetch.pins.local(piece_at(fetch.to, fetch.staged), to.data(), size), from.addr,
                    static_cast<uint32_t>(from.key));
        fetch.staged += size;
        if (fetch.staged == fetch.end) {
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
