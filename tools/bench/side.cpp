#include "tools/bench/side.hpp"

namespace weft::bench {

using namespace tools;

namespace {

constexpr size_t largest_inject = 64;

Info find_provider(const Case& c) {
    const Info hints = make_hints();
    hints->caps = FI_TAGGED | (c.directed ? FI_DIRECTED_RECV : 0) | (c.uses_device() ? FI_HMEM : 0);
    if (c.is_one_sided())
        hints->caps |= c.test == Test::fetch_add ? FI_ATOMIC : FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    // A tcp endpoint has no place for the secret in auto's default names.
    hints->addr_format = c.idle_tcp ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC;
    hints->tx_attr->op_flags = c.delivery ? FI_DELIVERY_COMPLETE : 0;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = c.thread_safe || c.auto_progress ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = c.auto_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode =
        FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | (c.uses_device() ? FI_MR_HMEM : 0);
    hints->fabric_attr->prov_name = strdup(c.provider.c_str());
    return get_info(*hints);
}

} // namespace

Side::Group::Group(const Case& c, size_t count)
    : info(find_provider(c)), fabric(open_fabric(*info)), domain(open_domain(*fabric, *info)),
      av(open_av(*domain, c.active + c.idle)) {
    while (endpoints.size() < count) {
        auto cq = open_cq(*domain, 2 * c.burst() + 2, FI_CQ_FORMAT_TAGGED, c.blocking ? FI_WAIT_UNSPEC : FI_WAIT_NONE);
        auto ep = open_endpoint(*domain, *info, av->fid, *cq);
        endpoints.push_back({std::move(cq), std::move(ep)});
    }
}

std::vector<Name> Side::Group::names() const {
    std::vector<Name> result;
    result.reserve(endpoints.size());
    for (const Endpoint& endpoint : endpoints)
        result.push_back(name_of(endpoint.ep->fid));
    return result;
}

Side::Side(Pair& pair, const Case& c)
    : active_(c, pair.rank() == 0 ? c.active : 1), inject_size_(std::min(largest_inject, info().tx_attr->inject_size)),
      directed_(c.directed) {
    for (const Endpoint& endpoint : active_.endpoints)
        polled_.push_back(endpoint.cq.get());
    lanes_ = join(active_, pair.exchange(active_.names()));
    greet(lanes_, pair.rank() == 0);
    if (c.idle > 0)
        connect_idle_peers(pair, c);
    deepen_queues(c);
    blocking_ = c.blocking != 0;
}

void Side::block() {
    fid_cq& cq = *first_lane().cq;
    while (pending_ > 0)
        take(cq, fi_cq_sread(&cq, entries_.data(), entries_.size(), nullptr, -1));
}

// A lane from each of the group's endpoints to each of the peers.
std::vector<Lane> Side::join(Group& group, const std::vector<Name>& peers) {
    std::vector<Lane> lanes;
    for (const Name& name : peers) {
        const fi_addr_t peer = insert_name(*group.av, name);
        for (const Endpoint& endpoint : group.endpoints)
            lanes.push_back({endpoint.ep.get(), endpoint.cq.get(), peer});
    }
    return lanes;
}

void Side::greet(const std::vector<Lane>& lanes, bool first) {
    static constexpr uint64_t greeting = 0x77656674;
    for (const Lane& lane : lanes) {
        scratch_ = 0;
        receive(lane, &scratch_, sizeof scratch_, greeting_tag);
        if (!first)
            wait();
        send(lane, &greeting, sizeof greeting, greeting_tag);
        wait();
        if (scratch_ != greeting)
            throw std::runtime_error("wrong data in the first message");
    }
}

// Each process plays the idle peers of the other's first endpoint.
void Side::connect_idle_peers(Pair& pair, const Case& c) {
    const auto progress = [&] { poll(); };
    pair.barrier(progress);
    Case theirs = c;
    if (c.idle_tcp)
        theirs.provider = "tcp";
    idle_ = std::make_unique<Group>(theirs, c.idle);
    const auto outward = join(*idle_, pair.exchange(std::vector{active_.names().front()}));
    std::vector<Lane> inward;
    for (const Name& name : pair.exchange(idle_->names()))
        inward.push_back({first_lane().ep, first_lane().cq, insert_name(*active_.av, name)});

    const size_t always = polled_.size();
    for (const int caller : {0, 1}) {
        if (caller != pair.rank()) {
            greet(inward, false);
        } else {
            // Polling them all would take quadratic time. Only the last one may still owe an acknowledgement.
            for (const Lane& lane : outward) {
                polled_.push_back(lane.cq);
                greet({lane}, true);
                if (polled_.size() > always + 1)
                    polled_.erase(polled_.end() - 2);
            }
        }
        pair.barrier(progress);
        polled_.resize(always);
    }
}

void Side::deepen_queues(const Case& c) {
    uint64_t tag = first_unmatched_tag;
    for (size_t i = 0; i < c.posted; ++i)
        post_receive(first_lane(), &scratch_, sizeof scratch_, tag++);
    for (size_t i = 0; i < c.unexpected; ++i)
        send(first_lane(), &scratch_, sizeof scratch_, tag++);
}

void Side::check_lengths() const {
    if (missing_bytes_ != 0)
        throw std::runtime_error("a receive completed with the wrong length");
}

} // namespace weft::bench
