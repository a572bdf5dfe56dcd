#include "prov/verbs/striper.hpp"

namespace weft::verbs {
namespace {

constexpr unsigned bits_of_rkey = 32;
constexpr size_t stripe_alignment = 4096;

class PinnedSend final : public SendRegistration {
public:
    explicit PinnedSend(size_t& count) noexcept : count_(count) { ++count_; }
    PinnedSend(const PinnedSend&) = delete;
    PinnedSend& operator=(const PinnedSend&) = delete;
    ~PinnedSend() override { --count_; }

    bool pin(size_t rail, const LinkGroup& group, const Buffers& buffers, Use<DeviceMr> region_mr) noexcept {
        Side& side = sides_[rail];
        side.device = group.shared_device();
        side.pinned = side.pins.pin(*side.device, buffers, IBV_ACCESS_REMOTE_READ, std::move(region_mr));
        return side.pinned;
    }

    // A region has an address of its own on its device, and a segment has room for only one.
    bool uses_region(size_t rail) const noexcept { return sides_[rail].pins.uses_region(); }

    fi_rma_iov segment(size_t piece, const void* data, size_t size) const noexcept {
        fi_rma_iov both{};
        for (size_t rail = 0; rail != sides_.size(); ++rail) {
            if (!sides_[rail].pinned)
                continue;
            const fi_rma_iov own = sides_[rail].pins.remote(piece, data, size);
            both = {own.addr, own.len, both.key | own.key << (bits_of_rkey * rail)};
        }
        return both;
    }

private:
    struct Side {
        // The pins may outlive the rail.
        std::shared_ptr<Device> device;
        PinnedBuffers pins;
        bool pinned = false;
    };

    size_t& count_;
    std::array<Side, 2> sides_;
};

// Nothing if the sender has no registration for this rail.
std::optional<wire::RmaIov> with_rkeys_of(size_t rail, const wire::RmaIov& both) noexcept {
    wire::RmaIov iov;
    for (const fi_rma_iov& segment : both.all()) {
        const auto rkey = static_cast<uint32_t>(segment.key >> (bits_of_rkey * rail));
        if (rkey == 0 || !iov.append({segment.addr, segment.len, rkey}))
            return {};
    }
    return iov;
}

} // namespace

std::unique_ptr<SendRegistration> Striper::register_send(const Buffers& buffers, Use<DeviceMr> region_mr,
                                                         bool stripe) noexcept {
    const size_t lead = rails_[0] ? 0 : 1;
    std::unique_ptr<PinnedSend> registration(is_open(lead) ? new (std::nothrow) PinnedSend(registrations_) : nullptr);
    if (!registration || !registration->pin(lead, rails_[lead]->group(), buffers, std::move(region_mr)))
        return nullptr;
    if (stripe && lead == 0 && is_open(1) && !registration->uses_region(0))
        registration->pin(1, rails_[1]->group(), buffers, {});
    for (size_t index = 0; index != buffers.pieces().size(); ++index) {
        const auto [data, size] = buffers.pieces()[index];
        if (size != 0 && !registration->iov.append(registration->segment(index, data, size)))
            return nullptr;
    }
    return registration;
}

bool Striper::fetch(const wire::RmaIov& from, const Buffers& to, Use<DeviceMr> region_mr) noexcept {
    if (!fetches_.reserve(1))
        return false;
    std::array<std::unique_ptr<RdmaReader::Fetch>, 2> parts;
    for (size_t rail = 0; rail != parts.size() && (!parts[0] || to.size() >= least_size); ++rail)
        if (const std::optional<wire::RmaIov> source = is_open(rail) ? with_rkeys_of(rail, from) : std::nullopt)
            parts[rail] = rails_[rail]->rdma_reader().prepare(*source, to, std::exchange(region_mr, {}));
    if (!parts[0] && !parts[1])
        return false;
    if (parts[0] && parts[1])
        parts[0]->end = parts[1]->staged = to.size() / 2 / stripe_alignment * stripe_alignment;
    fetches_.push() = {{parts[0] != nullptr, parts[1] != nullptr}, false};
    for (size_t rail = 0; rail != parts.size(); ++rail) {
        if (parts[rail]) {
            rails_[rail]->rdma_reader().add(std::move(parts[rail]));
            rails_[rail]->start_reads();
        }
    }
    return true;
}

// A rail finishes its parts in order.
void Striper::collect(size_t rail) noexcept {
    if (!rails_[rail]->has_opened())
        return;
    RdmaReader& reader = rails_[rail]->rdma_reader();
    for (size_t index = 0; reader.take_finished(); fetches_[index].reading[rail] = false)
        while (!fetches_[index].reading[rail])
            ++index;
    if (reader.has_unstaged())
        rails_[rail]->start_reads();
}

void Striper::on_rail_lost(size_t rail) noexcept {
    for (size_t index = 0; index != fetches_.size(); ++index)
        fetches_[index].failed |= std::exchange(fetches_[index].reading[rail], false);
}

std::optional<bool> Striper::take_finished() noexcept {
    if (fetches_.empty() || fetches_.front().reading[0] || fetches_.front().reading[1])
        return {};
    const bool succeeded = !fetches_.front().failed;
    fetches_.pop();
    return succeeded;
}

} // namespace weft::verbs
