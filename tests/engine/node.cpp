#include "tests/engine/node.hpp"

#include "prov/util/api/engine_endpoint.hpp"

#include <arpa/inet.h>
#include <sys/eventfd.h>

namespace weft::test {
namespace {

// The library's own lasting allocations must not be billed to the first node.
[[gnu::constructor]] void prepare_library() {
    setenv("FI_LOG_LEVEL", "none", 0);
    static const Fd keeps_the_registry(eventfd(0, EFD_CLOEXEC), "open a descriptor");
}

} // namespace

Name name_of(size_t number) {
    const sockaddr_in address{AF_INET, htons(static_cast<uint16_t>(1000 + number)), {htonl(INADDR_LOOPBACK)}, {}};
    return {reinterpret_cast<const char*>(&address), sizeof address};
}

Node::Node(size_t number, size_t peers, const NodeOptions& options) {
    setenv("FI_UNEXPECTED_BYTES", std::to_string(options.unexpected_bytes).c_str(), 1);
    setenv("FI_UNEXPECTED_MESSAGES", std::to_string(options.unexpected_messages).c_str(), 1);
    Name name = options.name.empty() ? name_of(number) : options.name;
    std::string key = options.key;
    fi_fabric_attr fabric_attr{.api_version = api_version};
    fi_domain_attr domain_attr{.threading = options.locked ? FI_THREAD_SAFE : FI_THREAD_DOMAIN};
    fi_tx_attr tx_attr{.size = options.queue_size};
    fi_ep_attr ep_attr{.type = FI_EP_RDM,
                       .tx_ctx_cnt = options.contexts,
                       .rx_ctx_cnt = options.contexts,
                       .auth_key_size = key.size(),
                       .auth_key = reinterpret_cast<uint8_t*>(key.data())};
    fi_info info{.caps = (limits::tx_caps | limits::rx_caps) & ~limits::on_request_caps,
                 .src_addrlen = name.size(),
                 .src_addr = name.data(),
                 .tx_attr = &tx_attr,
                 .ep_attr = &ep_attr,
                 .domain_attr = &domain_attr};
    fi_av_attr av_attr{.type = FI_AV_TABLE};
    fi_cq_attr cq_attr{.format = FI_CQ_FORMAT_TAGGED};
    fi_eq_attr eq_attr{};

    const auto opened = [&](int result, auto* const& object) {
        EXPECT(result == 0);
        own(object->fid);
    };
    fid_fabric* fabric = nullptr;
    opened(call(options.provider->fabric, &fabric_attr, &fabric, nullptr), fabric);
    opened(call(fi_domain, fabric, &info, &domain, nullptr), domain);
    opened(call(fi_av_open, domain, &av_attr, &av, nullptr), av);
    opened(call(fi_cq_open, domain, &cq_attr, &cq, nullptr), cq);
    opened(call(fi_eq_open, fabric, &eq_attr, &eq, nullptr), eq);
    sends = options.counts_sends ? open_counter() : nullptr;
    opened(call(options.contexts != 0 ? fi_scalable_ep : fi_endpoint, domain, &info, &ep, nullptr), ep);
    EXPECT(call(fi_ep_bind, ep, &av->fid, 0) == 0 && call(fi_ep_bind, ep, &eq->fid, 0) == 0);
    EXPECT(call(fi_ep_bind, ep, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    EXPECT((!sends || call(fi_ep_bind, ep, &sends->fid, FI_SEND) == 0) && call(fi_enable, ep) == 0);
    for (size_t peer = 0; peer < peers; ++peer)
        EXPECT(insert(name_of(peer)) == peer);
}

Node::~Node() {
    // The endpoint may refer to objects that were opened after it, and groups and contexts refer to the endpoint.
    std::stable_partition(owned_.begin(), owned_.end(), [](const fid* object) {
        return object->fclass != FI_CLASS_EP && object->fclass != FI_CLASS_SEP && object->fclass != FI_CLASS_MC &&
               object->fclass != FI_CLASS_TX_CTX && object->fclass != FI_CLASS_RX_CTX;
    });
    for (; !owned_.empty(); owned_.pop_back())
        EXPECT(call(fi_close, owned_.back()) == 0);
    EXPECT(account.bytes == 0);
}

fi_addr_t Node::insert(const Name& name) {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    EXPECT(call(fi_av_insert, av, name.data(), 1, &address, 0, nullptr) == 1);
    return address;
}

uint64_t Node::expose(MutableBytes memory, uint64_t key) {
    fid_mr* region = nullptr;
    EXPECT(call(fi_mr_reg, domain, memory.data(), memory.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &region,
                nullptr) == 0);
    own(region->fid);
    return key;
}

fid_cntr* Node::open_counter() {
    fi_cntr_attr attr{};
    fid_cntr* counter = nullptr;
    EXPECT(call(fi_cntr_open, domain, &attr, &counter, nullptr) == 0);
    own(counter->fid);
    return counter;
}

fid_mc* Node::join(size_t members) {
    fi_av_set_attr attr{.end_addr = members - 1, .stride = 1};
    fid_av_set* set = nullptr;
    fid_mc* group = nullptr;
    EXPECT(call(fi_av_set, av, &attr, &set, nullptr) == 0);
    EXPECT(call(fi_join_collective, ep, FI_ADDR_NOTAVAIL, set, 0, &group, nullptr) == 0);
    EXPECT(call(fi_close, &set->fid) == 0);
    own(group->fid);
    return group;
}

std::optional<int> Node::join_result() {
    uint32_t event = 0;
    fi_eq_entry entry{};
    const ssize_t result = call(fi_eq_read, eq, &event, &entry, sizeof entry, 0);
    if (result == -FI_EAGAIN)
        return {};
    fi_eq_err_entry failure{};
    EXPECT(result == -FI_EAVAIL ? call(fi_eq_readerr, eq, &failure, 0) > 0 : event == FI_JOIN_COMPLETE);
    return failure.err;
}

std::vector<Outcome> Node::poll() {
    std::vector<Outcome> ended;
    call([&] { engine().progress(); });
    for (Cq& queue = object_of<Cq>(cq);;) {
        Outcome outcome{};
        if (fi_cq_tagged_entry entry{}; queue.CompletionQueue::read(&entry, 1, &outcome.src_addr) == 1)
            std::memcpy(static_cast<void*>(&outcome), &entry, sizeof entry);
        else if (call(fi_cq_readerr, cq, &outcome, 0) != 1)
            return ended;
        if (outcome.err_data)
            outcome.cause = static_cast<const char*>(outcome.err_data);
        ended.push_back(std::move(outcome));
    }
}

bool Node::arm() {
    return call([&] { return engine().arm(); });
}

Engine& Node::engine() const noexcept {
    return static_cast<EngineEndpoint&>(object_of<Endpoint>(ep)).engine();
}

void run_until_idle(std::initializer_list<Node*> nodes) {
    const Network& network = Network::current();
    for (size_t round = 0, quiet = 0; quiet < 2; ++round) {
        EXPECT(round < 100000);
        const uint64_t before = network.activity;
        bool idle = true;
        for (Node* node : nodes) {
            idle &= node->arm();
            std::ranges::move(node->poll(), std::back_inserter(node->outcomes));
        }
        quiet = idle && network.activity == before ? quiet + 1 : 0;
        if (quiet != 0)
            pass_time(milliseconds(410));
    }
}

} // namespace weft::test
