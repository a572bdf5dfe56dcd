#include "prov/verbs/directory.hpp"

#include "prov/util/base/error.hpp"
#include "prov/verbs/provider.hpp"
#include "src/log.hpp"

namespace weft::verbs {
namespace {

// A name may pass to a new endpoint, and nothing tells the senders. So they ask again, while they go on sending.
constexpr milliseconds shelf_life(1000);

bool same_path(const ibv_ah_attr& a, const ibv_ah_attr& b) noexcept {
    return a.dlid == b.dlid && a.sl == b.sl && std::ranges::equal(a.grh.dgid.raw, b.grh.dgid.raw);
}

// Whether a question went unanswered because one side lacked resources, and not because nobody is there.
bool is_breakdown(const CmEvent& event) noexcept {
    // IB_SIDR_REJECT: an endpoint got the look-up, and dropped it unanswered.
    constexpr int rejected = 2;
    // librdmacm gives a failed call's result for a status.
    constexpr int library_failed = -1;
    return event.status == (event.type == RDMA_CM_EVENT_UNREACHABLE ? rejected : library_failed);
}

} // namespace

Nameplate::Nameplate(const SockAddr& address) : id_(channel_.bind(this, RDMA_PS_UDP, address)) {
    require(id_->verbs, FI_EADDRNOTAVAIL, "the endpoint's address is not an RDMA device's");
}

void Nameplate::start() {
    CmChannel::listen(*id_);
    reader_.emplace("weft-names", channel_.descriptor(), [this] { channel_.dispatch(); });
}

void Nameplate::on_event(CmEvent& event) noexcept {
    if (rdma_conn_param answer{.qp_num = id_->qp->qp_num}; event.request)
        cm.accept(event.request.get(), &answer);
}

std::optional<Directory::Route> Directory::find(const Name& name) {
    const auto [place, is_new] = entries_.try_emplace(name);
    Entry& entry = place->second;
    const auto age = coarse_now() - entry.asked_at;
    if (is_new || (entry.route.handle && !entry.question && age >= shelf_life))
        ask(entry, name);
    else if (entry.question && age >= milliseconds(channel_.timeout_ms()))
        entry.finish();
    if (entry.route.handle)
        return entry.route;
    if (entry.question)
        channel_.dispatch();
    if (entry.route.handle || entry.question)
        return entry.route.handle ? std::optional(entry.route) : std::nullopt;
    const int error = entry.error;
    entries_.erase(place);
    require(error == 0, error, "the datagram's destination could not be looked up");
    WEFT_LOG(&provider, FI_LOG_WARN, FI_LOG_EP_DATA, "dropped a datagram: no endpoint answers at %s",
             to_sockaddr(name).str().c_str());
    return Route();
}

void Directory::ask(Entry& entry, const Name& name) {
    entry.directory = this;
    entry.asked_at = coarse_now();
    Owned<rdma_cm_id> id = channel_.make_id(&entry, RDMA_PS_UDP);
    channel_.resolve(*id, source_, to_sockaddr(name));
    entry.question = std::move(id);
    asking_.push_back(entry);
}

void Directory::Entry::on_event(CmEvent& event) noexcept {
    try {
        if (directory->channel_.continue_look_up(*question, event))
            return;
        if (event.type == RDMA_CM_EVENT_ESTABLISHED)
            learn(event.parameters.ud);
        else if (is_breakdown(event))
            error = FI_EIO;
    } catch (const std::exception&) {
        error = log_exception(&provider, FI_LOG_EP_DATA);
    }
    finish();
}

void Directory::Entry::learn(rdma_ud_param& answer) {
    ibv_ah* handle = route.handle;
    if (!handle || !same_path(path, answer.ah_attr)) {
        Owned<ibv_ah> made(
            created(ibv.create_ah(directory->device_.domain(), &answer.ah_attr), "create an address handle"));
        handle = directory->handles_.emplace_back(std::move(made)).get();
        path = answer.ah_attr;
    }
    route = {handle, answer.qp_num, answer.qkey};
}

void Directory::Entry::finish() noexcept {
    question.reset();
    List<Entry>::remove(*this);
}

} // namespace weft::verbs
