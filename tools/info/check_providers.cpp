#include "tools/info/check.hpp"

#include "tools/info/print.hpp"
#include "tools/info/search.hpp"

#include <chrono>
#include <thread>

namespace weft::tools::info {
namespace {

using Status = Finding::Status;

constexpr std::string_view greeting = "Is anybody there?";
constexpr std::chrono::seconds patience{5};

// An endpoint in a domain of its own, with room for one message.
class Side {
public:
    Side(fid_fabric& fabric, fi_info& info)
        : domain_(open_domain(fabric, info)), av_(open_av(*domain_, 1)), cq_(open_cq(*domain_, 0, FI_CQ_FORMAT_MSG)),
          ep_(open_endpoint(*domain_, info, av_->fid, *cq_)) {
        if (info.domain_attr->mr_mode & FI_MR_LOCAL)
            mr_ = register_memory(*domain_, info, *ep_, buffer_.data(), buffer_.size(), FI_SEND | FI_RECV);
    }

    fi_addr_t meet(Side& other) { return insert_name(*av_, name_of(other.ep_->fid)); }

    void receive() {
        check(fi_recv(ep_.get(), buffer_.data(), buffer_.size(), descriptor(), FI_ADDR_UNSPEC, &context_), "fi_recv");
    }

    // Returns false if it must be tried again.
    bool send(fi_addr_t peer) {
        greeting.copy(buffer_.data(), greeting.size());
        const ssize_t result = fi_send(ep_.get(), buffer_.data(), greeting.size(), descriptor(), peer, &context_);
        check(result == -FI_EAGAIN ? 0 : result, "fi_send");
        return result == 0;
    }

    // Makes progress, and returns whether the one operation has completed.
    bool poll() {
        const ssize_t result = fi_cq_read(cq_.get(), &completion_, 1);
        if (result < 0 && result != -FI_EAGAIN)
            throw_cq_error(*cq_, result);
        return completion_.op_context == &context_;
    }

    std::string_view received() const { return {buffer_.data(), std::min(completion_.len, buffer_.size())}; }

private:
    void* descriptor() { return mr_ ? fi_mr_desc(mr_.get()) : nullptr; }

    std::array<char, 64> buffer_{};
    fi_context2 context_{};
    fi_cq_msg_entry completion_{};
    Fid<fid_domain> domain_;
    Fid<fid_av> av_;
    Fid<fid_cq> cq_;
    Fid<fid_mr> mr_;
    Fid<fid_ep> ep_;
};

void exchange_message(fi_info& info) {
    const Fid<fid_fabric> fabric = open_fabric(info);
    Side sender(*fabric, info);
    Side receiver(*fabric, info);
    const fi_addr_t peer = sender.meet(receiver);
    receiver.meet(sender);
    receiver.receive();

    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (bool posted = false;; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
        posted = posted || sender.send(peer);
        const bool sent = sender.poll();
        if (receiver.poll() && sent)
            break;
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error("no message arrived within " + std::to_string(patience.count()) + " s");
    }
    if (receiver.received() != greeting)
        throw std::runtime_error("the message arrived damaged");
}

// An entry of auto describes the RDMA device that it would use, and otherwise its interface.
std::string describe_remote_route(const fi_info& entry) {
    const char* device = entry.nic && entry.nic->device_attr ? entry.nic->device_attr->name : nullptr;
    if (std::string_view(entry.fabric_attr->prov_name) != "auto" || !device)
        return "";
    return std::string_view(device) == entry.domain_attr->name ? "; remote peers get tcp"
                                                               : std::string("; remote peers get verbs on ") + device;
}

Finding check_provider(const Options& options, const std::string& name) {
    const Info hints(fi_dupinfo(options.hints.get()));
    if (!hints)
        throw std::bad_alloc();
    set_name(hints->fabric_attr->prov_name, name);
    hints->caps |= FI_MSG;
    hints->mode &= FI_CONTEXT | FI_CONTEXT2;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

    const Answer answer = search(options, hints.get());
    if (answer.error) {
        std::string_view reason = answer.reasons.empty() ? fi_strerror(-answer.error) : answer.reasons[0].c_str();
        reason.remove_prefix(reason.starts_with(name + ": ") ? name.size() + 2 : 0);
        return {name, answer.error == -FI_ENODATA ? Status::unavailable : Status::failed, std::string(reason)};
    }
    fi_info* entry = answer.entries.get();
    while (entry && entry->ep_attr->type == FI_EP_MSG)
        entry = entry->next;
    if (!entry)
        return {name, Status::unavailable, "offers only FI_EP_MSG, which `fi_pingpong -e msg` can check"};

    const std::string where = describe(&entry->ep_attr->type, FI_TYPE_EP_TYPE) + " on " + entry->domain_attr->name;
    try {
        exchange_message(*entry);
        return {name, Status::ok, "a message went through " + where + describe_remote_route(*entry)};
    } catch (const std::runtime_error& error) {
        return {name, Status::failed, where + ": " + error.what(), "run again with FI_LOG_LEVEL=info for the cause"};
    }
}

} // namespace

std::vector<Finding> check_providers(const Options& options) {
    if (const char* name = options.hints->fabric_attr->prov_name)
        return {check_provider(options, name)};
    std::vector<Finding> findings;
    const Answer providers = search(options, nullptr, FI_PROV_ATTR_ONLY);
    for (const fi_info* each = providers.entries.get(); each; each = each->next)
        if (const std::string name = each->fabric_attr->prov_name; !name.starts_with("ofi_hook_"))
            findings.push_back(check_provider(options, name));
    return findings;
}

} // namespace weft::tools::info
