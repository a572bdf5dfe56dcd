// An FI_EP_DGRAM endpoint, apart from its transport. It has no engine: a send is one packet and completes at once, and
// a packet takes the oldest posted receive.
#pragma once

#include "prov/util/api/contexts.hpp"

namespace weft {

// The tables of fi_msg and fi_tagged for such an endpoint, and for a receive context that several share.
MessageOps datagram_ops() noexcept;

class DatagramEndpoint : public Endpoint, public Pollable {
public:
    // Keeps the endpoint receiving from a multicast group. It is destroyed with the lock held.
    struct MulticastMembership {
        virtual ~MulticastMembership() = default;
    };

    ~DatagramEndpoint() override;

    int bind(::fid& other, uint64_t flags) final;
    int set_name(void* address, size_t size) final;
    int get_name(void* address, size_t* size) final;
    int join(const void* address, uint64_t flags, fid_mc** group, void* context) final;
    bool progress() noexcept final;
    bool arm() noexcept override;

protected:
    DatagramEndpoint(Domain& domain, const fi_info& info, size_t max_payload, void* context);

    // The transport's part, which is called with the lock held.
    // Binds `wanted`, or a name of its choice where that leaves one, and returns it. A later call replaces the first.
    virtual Name bind_name(const Name& wanted) = 0;
    // Returns false if there is no room now. It doesn't refer to the payload afterwards.
    virtual bool send_to(const Name& destination, const Buffers& payload) = 0;
    // Calls deliver() for what has come. Returns whether there was anything.
    virtual bool poll() noexcept = 0;
    // Whether packets are to make fd() readable. They are not while no receive could take them.
    virtual void listen(bool wanted) noexcept = 0;
    // Throws unless `group` is a multicast address. The result may be null for one who only sends.
    virtual std::unique_ptr<MulticastMembership> enter(const Name& group, bool receives) = 0;

    // Where the next packet goes, or nothing if no receive is posted.
    std::optional<Buffers> rx_buffer() noexcept;
    // A packet of `size` bytes has been put there, as far as it fits.
    void deliver(size_t size, std::string_view source) noexcept;
    // Call first in the most derived destructor. Afterwards nobody calls the transport's part.
    void stop() noexcept;

private:
    class Group;

    // The last destination, which spares a look at the address vector.
    struct Route {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        uint64_t generation = 0;
        Name name;
    };

    void enable() final;
    ssize_t start_transmit(const Request& request) final;
    std::optional<size_t> size_limit(int option) const noexcept final;
    void on_posted() noexcept final { listen(true); }
    const Name& name_of(fi_addr_t address);
    void ensure_name();
    List<Receive>& posted() const noexcept { return rx_.match_queues->queues(FI_MSG).posted.all(); }
    Eq* event_queue() const noexcept { return resources_.event_queue(domain()); }

    uint64_t caps_;
    size_t max_payload_;
    Name wanted_name_;
    Name name_;
    Resources resources_;
    MatchQueues match_queues_;
    RxContext rx_{&match_queues_};
    TxContext tx_;
    Route route_;
    Peer last_sender_;
    std::map<fi_addr_t, Name> groups_;
    fi_addr_t next_group_;
};

} // namespace weft
