// An endpoint of any type, joined to the other end's.
#pragma once

#include "tools/common/gpu.hpp"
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

    // Sets what `send` transmits from now on: `write` fills in its first `size` bytes.
    void compose(size_t size, auto write) {
        write(std::span(memory_.data(), size));
        if (gpu_)
            gpu_->copy(outgoing(), memory_.data(), size);
    }
    void send(size_t size);
    // Sends, and waits until the message has reached the other end.
    void send_last(size_t size);

    // Waits for the next message, and gives its size.
    size_t receive();
    // That message's bytes, which are valid until `post_receive`.
    std::span<const char> contents();
    void post_receive();

private:
    char* outgoing() { return gpu_ ? static_cast<char*>(device_memory_.get()) : memory_.data(); }
    char* incoming() { return outgoing() + capacity_; }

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
    std::vector<char> memory_; // the buffers, or where the CPU writes and reads those of a GPU
    std::unique_ptr<tools::Gpu> gpu_;
    tools::Gpu::Allocation device_memory_;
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
