// Opening, joining and closing a Node.
#include "fabtests/harness/node.hpp"

#include <algorithm>
#include <cstdlib>

#include <strings.h>

namespace weft::suite {
namespace {

thread_local std::vector<const Node*> open_nodes;

std::string cap_names(uint64_t caps) {
    const std::string names = fi_tostr(&caps, FI_TYPE_CAPS);
    return names.empty() ? text("the capabilities %#llx", static_cast<unsigned long long>(caps)) : names;
}

[[noreturn]] void no_entry(const Setup& setup, Where where) {
    const Info all = advertised();
    if (!all)
        not_advertised("an entry without modes that the suite lacks");
    if ((job().hmem || (setup.caps & FI_HMEM)) && !query(hints_for({.caps = FI_MSG | FI_HMEM})))
        not_advertised("FI_HMEM");
    if (const uint64_t missing = setup.caps & ~FI_HMEM & ~all->caps)
        not_advertised(cap_names(missing));
    if (const uint64_t missing = setup.order & ~all->tx_attr->msg_order)
        not_advertised(fi_tostr(&missing, FI_TYPE_MSG_ORDER));
    if (!query(hints_for({.caps = setup.caps})))
        fail(where, "fi_getinfo shows %s, and refuses a request for them", cap_names(setup.caps).c_str());
    not_advertised("the attributes that this case asks for");
}

} // namespace

void progress() {
    for (const Node* node : open_nodes)
        node->progress();
}

Driving::Driving(const Node& node) : others_{&node} {
    others_.swap(open_nodes);
}

Driving::Driving() {
    others_.swap(open_nodes);
}

Driving::~Driving() {
    others_.swap(open_nodes);
}

Info hints_for(const Setup& setup) {
    Info hints(fi_allocinfo());
    CHECK(hints);
    // With FI_HMEM, a request for no capability would no longer show them all.
    hints->caps = setup.caps | (job().hmem && setup.caps ? FI_HMEM : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = job().type;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = setup.order;
    hints->domain_attr->mr_mode = usual_mr_modes | ((hints->caps & FI_HMEM) && !job().bare_pointers ? FI_MR_HMEM : 0);
    hints->domain_attr->threading = setup.threading;
    if (job().type != FI_EP_DGRAM)
        hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    if (!job().domain.empty())
        hints->domain_attr->name = strdup(job().domain.c_str());
    hints->fabric_attr->prov_name = strdup(job().provider.c_str());
    setup.hints(*hints);
    return hints;
}

Info query(const fi_info* hints, uint32_t version, const char* node, const char* service, uint64_t flags) {
    Info list;
    const int result = fi_getinfo(version ? version : fi_version(), node, service, flags, hints, list.out());
    if (result == -FI_ENODATA)
        return Info();
    check_code(result, 0, "fi_getinfo");
    // Asking for "tcp" also gives the layers on top of it.
    const char* provider = hints ? hints->fabric_attr->prov_name : job().provider.c_str();
    for (const fi_info* entry = list; entry; entry = entry->next)
        if (strcasecmp(entry->fabric_attr->prov_name, provider) == 0 && entry->ep_attr->type == job().type)
            return Info(fi_dupinfo(entry));
    return Info();
}

Info advertised() {
    return query(hints_for({.caps = 0}));
}

std::string name_of(fid* endpoint, Where where) {
    char name[256];
    size_t size = sizeof name;
    check_code(fi_getname(endpoint, name, &size), 0, "fi_getname", where);
    return {name, size};
}

void optional(int64_t result, const char* feature, Where where) {
    if (result == -FI_ENOSYS || result == -FI_EOPNOTSUPP || result == -FI_ENOPROTOOPT)
        not_advertised(feature);
    check_code(result, 0, feature, where);
}

Node::Node(const Setup& setup, Where where)
    : info(query(hints_for(setup), setup.version)), kind(setup.caps & FI_TAGGED ? FI_TAGGED : FI_MSG),
      selective_(setup.selective), tagged_format_(setup.format == FI_CQ_FORMAT_TAGGED) {
    if (!info)
        no_entry(setup, where);
    memory = job().memory[rank() % 2];
    check(memory == Memory::host || (info->caps & FI_HMEM), "the entry has FI_HMEM", where);
    setup.entry(*info);
    open_domain(setup, where);
    open_nodes.push_back(this);
    if (setup.stage == Stage::domain)
        return;
    collective_ = setup.stage >= Stage::named;
    if (collective_ && job().type == FI_EP_MSG) {
        connect(setup);
        return;
    }
    open_endpoint(ep);
    setup.prepare(*this);
    if (setup.stage == Stage::bound)
        return;
    check_code(fi_enable(ep), 0, "fi_enable", where);
    if (setup.stage == Stage::named)
        names = gather(name(), where);
    else if (setup.stage == Stage::joined)
        join(where);
}

void Node::join(Where where) {
    collective_ = true;
    names = gather(name(), where);
    for (const std::string& each : names)
        addrs.push_back(insert(each, where));
    peer = addrs[initiator() && ranks() > 1];
    meet(where);
}

void Node::open_domain(const Setup& setup, Where where) {
    if (job().two_hosts && (info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) == FI_LOCAL_COMM)
        not_advertised("FI_REMOTE_COMM");
    check_code(fi_fabric(info->fabric_attr, fabric.out(), nullptr), 0, "fi_fabric", where);
    fi_eq_attr eq_attr{.wait_obj = FI_WAIT_UNSPEC};
    if (job().type == FI_EP_MSG || (setup.caps & (FI_COLLECTIVE | FI_MULTICAST)))
        check_code(fi_eq_open(fabric, &eq_attr, eq.out(), nullptr), 0, "fi_eq_open", where);
    check_code(fi_domain(fabric, info, domain.out(), nullptr), 0, "fi_domain", where);
    fi_av_attr av_attr = setup.av;
    if (job().type != FI_EP_MSG)
        check_code(fi_av_open(domain, &av_attr, av.out(), nullptr), 0, "fi_av_open", where);
    fi_cq_attr cq_attr{.size = setup.cq_size, .format = setup.format, .wait_obj = setup.wait};
    const int result = fi_cq_open(domain, &cq_attr, cq.out(), this);
    if (setup.wait != FI_WAIT_NONE)
        optional(result == -FI_EINVAL ? -FI_ENOSYS : result, "a completion queue with this wait object", where);
    check_code(result, 0, "fi_cq_open", where);
    queues_.push_back(cq);
}

void Node::open_endpoint(Fid<fid_ep>& endpoint, fi_info* entry) {
    OK(fi_endpoint(domain, entry ? entry : info, endpoint.out(), this));
    if (eq)
        OK(fi_ep_bind(endpoint, &eq->fid, 0));
    if (av)
        OK(fi_ep_bind(endpoint, &av->fid, 0));
    if (cq)
        OK(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV | (selective_ ? FI_SELECTIVE_COMPLETION : 0)));
}

std::string Node::listen() {
    OK(fi_passive_ep(fabric, info, pep.out(), nullptr));
    OK(fi_pep_bind(pep, &eq->fid, 0));
    OK(fi_listen(pep));
    return name_of(&pep->fid);
}

// Rank 1 listens and rank 0 connects.
void Node::connect(const Setup& setup) {
    CHECK_EQ(ranks(), 2);
    names = gather(initiator() ? "" : listen());
    addrs.assign(2, FI_ADDR_UNSPEC);
    if (initiator()) {
        open_endpoint(ep);
        setup.prepare(*this);
        OK(fi_connect(ep, names[1].data(), nullptr, 0));
    } else {
        const Event request = next_event(eq);
        CHECK(request.type == FI_CONNREQ && !request.error);
        const Info entry(static_cast<fi_info*>(request.context));
        open_endpoint(ep, entry);
        setup.prepare(*this);
        OK(fi_accept(ep, nullptr, 0));
    }
    const Event event = next_event(eq);
    CHECK_EQ(event.error, 0);
    CHECK(event.type == FI_CONNECTED && event.fid == &ep->fid);
    meet();
}

Node::~Node() {
    if (collective_) {
        meet();
        progress();
        if (const size_t strays = open_nodes.size() == 1 ? discard_completions() : 0)
            fail({}, "%zu completions that no operation accounts for", strays);
        meet_idle();
    }
    close();
}

void Node::close() {
    collective_ = false;
    std::erase(open_nodes, this);
    queues_.clear();
    ep.close();
    pep.close();
    for (; !adopted_.empty(); adopted_.pop_back())
        OK(fi_close(adopted_.back()));
    cq.close();
    av.close();
    domain.close();
    eq.close();
    fabric.close();
}

fid_cntr* Node::counter(uint64_t events, fi_cntr_attr attr) {
    fid_cntr* cntr = nullptr;
    optional(fi_cntr_open(domain, &attr, &cntr, nullptr), "a counter with these attributes");
    adopt(&cntr->fid);
    if (events)
        optional(fi_ep_bind(ep, &cntr->fid, events), "a counter on an endpoint");
    return cntr;
}

fid_cq* Node::queue(fi_cq_attr attr) {
    fid_cq* extra = nullptr;
    optional(fi_cq_open(domain, &attr, &extra, nullptr), "a completion queue with these attributes");
    adopt(&extra->fid);
    queues_.push_back(extra);
    return extra;
}

// String addresses go in as they are, not through an array of pointers: that is what providers and MPIs do.
fi_addr_t Node::insert(const std::string& name, Where where) const {
    fi_addr_t addr = FI_ADDR_NOTAVAIL;
    check_code(fi_av_insert(av, name.data(), 1, &addr, 0, nullptr), 1, "fi_av_insert", where);
    return addr;
}

uint64_t Node::cq_data(uint64_t value) const {
    const size_t size = info->domain_attr->cq_data_size;
    if (size == 0)
        not_advertised("remote CQ data");
    return size >= sizeof value ? value : value & ((uint64_t{1} << 8 * size) - 1);
}

} // namespace weft::suite
