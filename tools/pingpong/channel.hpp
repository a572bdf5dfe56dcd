// An endpoint of any type, joined to the other end's.
#pragma once

#include "tools/pingpong/control.hpp"

#include <span>
#include <vector>

namespace weft::pingpong {

class Channel {
public:
    // `capacity` is the largest message that will be wanted.
    Channel(const Options& options, Control& control, size_t capacity);

    const fi_info& info() const { return *info_; }
    // Less than the capacity asked for, if the endpoint's messages are smaller.
    size_t capacity() const { return capacity_; }

    // What `send` transmits. It may be written again once `send` returns.
    char* outgoing() { return memory_.data(); }
    void send(size_t size);
    // Sends, and waits until the message has reached the other end.
    void send_last(size_t size);

    // Waits for the next message, which is valid until `post_receive`.
    std::span<const char> receive();
    void post_receive();

private:
    char* incoming() { return memory_.data() + capacity_; }

    void find_provider(const Address* server);
    void open_endpoint();
    void open_connectionless();
    void accept_connection();
    void make_connection(const Address& server);
    tools::Info await_event(uint32_t expected);

    void poll();
    void retry(const char* call, auto operation);
    void wait_until_clear(const bool& pending);

    const Options& options_;
    Control& control_;
    size_t capacity_;
    std::vector<char> memory_;
    fi_context2 send_context_{};
    fi_context2 receive_context_{};

    tools::Info listener_info_;
    tools::Info info_;
    tools::Fid<fid_fabric> fabric_;
    tools::Fid<fid_eq> eq_;
    tools::Fid<fid_pep> listener_;
    tools::Fid<fid_domain> domain_;
    tools::Fid<fid_av> av_;
    tools::Fid<fid_cq> cq_;
    tools::Fid<fid_mr> mr_;
    tools::Fid<fid_ep> ep_;
    void* descriptor_ = nullptr;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;

    bool sending_ = false;
    bool receiving_ = false;
    size_t received_ = 0;
};

} // namespace weft::pingpong
