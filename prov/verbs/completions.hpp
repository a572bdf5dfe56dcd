// A completion queue, and the channel through which it wakes a Reactor.
#pragma once

#include "prov/util/os/reactor.hpp"
#include "prov/verbs/device.hpp"

namespace weft::verbs {

class Completions final : Reactor::Handler {
public:
    using Batch = std::array<ibv_wc, 32>;

    Completions(Device& device, size_t size);

    // In between, completions and the device's events wake the Reactor.
    void join(Reactor& reactor);
    void leave_reactor() noexcept;

    ibv_cq* get() const noexcept { return queue_.get(); }

    // Returns a part of `batch`.
    std::span<const ibv_wc> poll(Batch& batch) noexcept {
        const int count = ibv_poll_cq(get(), static_cast<int>(batch.size()), batch.data());
        broken_ |= count < 0;
        return {batch.data(), static_cast<size_t>(std::max(count, 0))};
    }

    // The next completion will wake the Reactor. Those that have come already won't, so poll once more.
    void arm() noexcept { broken_ |= ibv_req_notify_cq(get(), 0) != 0; }
    bool broken() const noexcept { return broken_ || device_.has_failed(); }

private:
    void on_ready(uint32_t events) noexcept override;

    Device& device_;
    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> queue_;
    Fd wakeups_;
    Fd device_events_;
    std::optional<Reactor::Watch> wakeup_watch_;
    std::optional<Reactor::Watch> device_watch_;
    bool broken_ = false;
};

} // namespace weft::verbs
