#include "prov/verbs/regions.hpp"

#include "prov/util/os/random.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

class VerbsMrBackend final : public MrBackend {
public:
    VerbsMrBackend(std::shared_ptr<Device> device, OverLimit over_limit) noexcept
        : device_(std::move(device)), over_limit_(over_limit) {}

    std::unique_ptr<DeviceMr> register_memory(Bytes memory, uint64_t access) override {
        const unsigned remote = ((access & FI_REMOTE_READ) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
                                ((access & FI_REMOTE_WRITE) != 0 ? IBV_ACCESS_REMOTE_WRITE : 0);
        const unsigned local = (access & FI_REMOTE_WRITE) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0;
        // A device soon uses an rkey again. At a random address, a stale grant still can't reach the new region.
        // The low bits stay, as the device needs them to match within its largest page.
        constexpr uint64_t random_bits = 0x3fff'ffff'c000'0000;
        const uint64_t address = reinterpret_cast<uintptr_t>(memory.data()) + (random_value<uint64_t>() & random_bits);
        if (Owned<ibv_mr> region = device_->register_region(memory, address, remote | local))
            return std::make_unique<VerbsMr>(*device_, std::move(region), memory, address, remote | local);
        if (lacks_locked_memory() && over_limit_ == OverLimit::refuse)
            throw_verbs_errno("register a region");
        if (lacks_locked_memory())
            notice(&provider, FI_LOG_MR, "RMA to a region of %zu bytes will be copied; see RLIMIT_MEMLOCK (ulimit -l)",
                   memory.size());
        else
            WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_MR, "RMA to a region of %zu bytes will be copied: %s",
                     memory.size(), fi_strerror(errno));
        return nullptr;
    }

private:
    std::shared_ptr<Device> device_;
    OverLimit over_limit_;
};

} // namespace

bool registers_regions(const fi_info& info) noexcept {
    return (info.caps & FI_RMA) != 0 && info.domain_attr && (info.domain_attr->mr_mode & FI_MR_ALLOCATED) != 0 &&
           info.tx_attr && (info.tx_attr->msg_order & limits::order_lost_on_device) == 0;
}

// iWARP can connect a queue pair only through the connection manager, and can't tell which access a target refused.
std::unique_ptr<MrBackend> mr_backend_for(std::shared_ptr<Device> device, OverLimit over_limit) {
    return device->is_iwarp() ? nullptr : std::make_unique<VerbsMrBackend>(std::move(device), over_limit);
}

} // namespace weft::verbs
