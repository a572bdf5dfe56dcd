// One process's endpoints in a measurement, and the calls that the timed loops make on them.
#pragma once

#include "tools/bench/case.hpp"
#include "tools/bench/pair.hpp"
#include "tools/common/fabric.hpp"

#include <rdma/fi_tagged.h>

namespace weft::bench {

// One of our endpoints and one of the other process's.
struct Lane {
    fid_ep* ep;
    fid_cq* cq;
    fi_addr_t peer;
};

// The low bits of a tag say what a message is for. The rest is laid out as MPI libraries do it: a communicator
// number, and protocol bits that every receive ignores.
enum Tag : uint64_t { data_tag = 1, reply_tag, greeting_tag, first_unmatched_tag };
inline constexpr uint64_t communicator_bits = uint64_t{7} << 32;
inline constexpr uint64_t protocol_bits = uint64_t{3} << 52;

class Side {
public:
    // Opens the endpoints that the case asks for, and sends a message each way on every lane.
    Side(Pair& pair, const Case& c);

    const fi_info& info() const { return *active_.info; }
    fid_domain& domain() const { return *active_.domain; }

    // The active lanes, in turn.
    const Lane& next_lane() {
        const Lane& lane = lanes_[turn_];
        turn_ = turn_ + 1 == lanes_.size() ? 0 : turn_ + 1;
        return lane;
    }
    const Lane& first_lane() const { return lanes_.front(); }
    void rewind() { turn_ = 0; }

    // Posts an operation that will have a completion.
    void post(const char* call, auto operation) {
        retry(call, operation);
        ++pending_;
    }

    // Only device memory has a descriptor, and it cannot be injected.
    void send(const Lane& lane, const void* data, size_t size, uint64_t tag, void* desc = nullptr) {
        tag |= communicator_bits;
        if (size <= inject_size_ && !desc)
            retry("fi_tinject", [&] { return fi_tinject(lane.ep, data, size, lane.peer, tag); });
        else
            post("fi_tsend", [&] { return fi_tsend(lane.ep, data, size, desc, lane.peer, tag, nullptr); });
    }

    void send_many(const Lane lane, const void* data, size_t size, uint64_t tag, size_t count, void* desc) {
        while (size <= inject_size_ && !desc && count != 0 &&
               fi_tinject(lane.ep, data, size, lane.peer, tag | communicator_bits) == 0)
            --count;
        while (count-- != 0)
            send(lane, data, size, tag, desc);
    }

    void receive(const Lane& lane, void* data, size_t size, uint64_t tag, void* desc = nullptr) {
        post_receive(lane, data, size, tag, desc);
        ++pending_;
        missing_bytes_ += size;
    }

    void poll(fid_cq& cq) { take(cq, fi_cq_read(&cq, entries_.data(), entries_.size())); }

    void take(fid_cq& cq, ssize_t count) {
        if (count == -FI_EAGAIN)
            return;
        if (count < 0)
            tools::throw_cq_error(cq, count);
        pending_ -= count;
        for (const auto& entry : std::span(entries_.data(), count))
            missing_bytes_ -= entry.flags & FI_RECV ? entry.len : 0;
    }

    void poll() {
        for (fid_cq* cq : polled_)
            poll(*cq);
    }

    // Waits for every completion that is due.
    void wait() {
        if (blocking_)
            block();
        while (pending_ > 0)
            poll();
    }

    // The same, when they are all due on one lane.
    void wait(const Lane& lane) {
        if (blocking_)
            block();
        while (pending_ > 0)
            poll(*lane.cq);
    }

    // Throws unless every receive reported its full length.
    void check_lengths() const;

private:
    struct Endpoint {
        tools::Fid<fid_cq> cq;
        tools::Fid<fid_ep> ep;
    };

    // Endpoints in a domain of their own, so that polling one group never drives another.
    struct Group {
        Group(const Case& c, size_t count);
        std::vector<tools::Name> names() const;

        tools::Info info;
        tools::Fid<fid_fabric> fabric;
        tools::Fid<fid_domain> domain;
        tools::Fid<fid_av> av;
        std::vector<Endpoint> endpoints;
    };

    void retry(const char* call, auto operation) {
        ssize_t result = 0;
        while ((result = operation()) == -FI_EAGAIN)
            poll();
        tools::check(result, call);
    }

    void post_receive(const Lane& lane, void* data, size_t size, uint64_t tag, void* desc = nullptr) {
        const fi_addr_t source = directed_ ? lane.peer : FI_ADDR_UNSPEC;
        retry("fi_trecv", [&] {
            return fi_trecv(lane.ep, data, size, desc, source, tag | communicator_bits, protocol_bits, nullptr);
        });
    }

    static std::vector<Lane> join(Group& group, const std::vector<tools::Name>& peers);
    void greet(const std::vector<Lane>& lanes, bool first);
    void connect_idle_peers(Pair& pair, const Case& c);
    void deepen_queues(const Case& c);
    void block();

    uint64_t scratch_ = 0;
    Group active_;
    std::unique_ptr<Group> idle_;
    std::vector<Lane> lanes_;
    std::vector<fid_cq*> polled_;
    size_t turn_ = 0;
    size_t inject_size_;
    bool directed_;
    bool blocking_ = false;
    ssize_t pending_ = 0;
    size_t missing_bytes_ = 0;
    std::array<fi_cq_tagged_entry, 64> entries_{};
};

} // namespace weft::bench
