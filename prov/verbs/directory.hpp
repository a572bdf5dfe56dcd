// How a datagram endpoint's name, an IP address and a port, becomes a queue pair. The connection manager's service
// look-up asks the name's owner.
#pragma once

#include "prov/util/state/addressing.hpp"
#include "prov/verbs/cm_channel.hpp"
#include "prov/verbs/device.hpp"

#include <unordered_map>

namespace weft::verbs {

// Owns a name, and answers for it from a thread, so that a sender never waits for this program to make a call.
class Nameplate final : CmHandler {
public:
    explicit Nameplate(const SockAddr& address);
    Nameplate(const Nameplate&) = delete;
    Nameplate& operator=(const Nameplate&) = delete;

    rdma_cm_id& id() const noexcept { return *id_; }
    // Once id() has its queue pair.
    void start();

private:
    void on_event(CmEvent& event) noexcept override;

    CmChannel channel_;
    Owned<rdma_cm_id> id_;
    std::optional<ReaderThread> reader_;
};

class Directory {
public:
    struct Route {
        ibv_ah* handle = nullptr;
        uint32_t queue_pair = 0;
        uint32_t key = 0;
    };

    Directory(Device& device, Reactor& reactor, const SockAddr& source)
        : device_(device), channel_(reactor), source_(source) {}

    // Nothing while the first look-up is under way. If nobody answers it, the next call gives a route with no handle.
    std::optional<Route> find(const Name& name);
    // Whether the Reactor will have answers.
    bool is_asking() const noexcept { return !asking_.empty(); }

private:
    struct Entry final : CmHandler, ListNode<> {
        void on_event(CmEvent& event) noexcept override;
        void learn(rdma_ud_param& answer);
        void finish() noexcept;

        Directory* directory = nullptr;
        Route route;
        ibv_ah_attr path{};
        Owned<rdma_cm_id> question;
        Time asked_at;
        // A failure on this host, which the program must hear of.
        int error = 0;
    };

    void ask(Entry& entry, const Name& name);

    Device& device_;
    CmChannel channel_;
    SockAddr source_;
    // One that has been replaced may still be in use by a send.
    std::vector<Owned<ibv_ah>> handles_;
    List<Entry> asking_;
    std::unordered_map<Name, Entry> entries_;
};

} // namespace weft::verbs
