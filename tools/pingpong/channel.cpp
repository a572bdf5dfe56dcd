#include "tools/pingpong/channel.hpp"

#include <chrono>
#include <cstring>
#include <rdma/fi_tagged.h>

namespace weft::pingpong {

using namespace tools;

namespace {

constexpr uint64_t tag = 1234;
constexpr int connect_timeout_ms = 30000;

// Ends a wait that nothing else would: the other end has died, or a datagram was lost.
class Watchdog {
public:
    Watchdog(const Control& control, bool lossy) : control_(control), lossy_(lossy) {}

    void tick() {
        if (++ticks_ % 4096 != 0)
            return;
        const bool gone = control_.hung_up();
        if (!gone && !lossy_)
            return;
        // What the other end sent before it left may still be on its way.
        const auto now = std::chrono::steady_clock::now();
        deadline_ = std::min(deadline_, now + std::chrono::seconds(3));
        if (now > deadline_)
            throw std::runtime_error(gone ? "the other end has gone" : "a datagram was lost");
    }

private:
    const Control& control_;
    bool lossy_;
    unsigned ticks_ = 0;
    std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
};

} // namespace

Channel::Channel(const Options& options, Control& control, size_t capacity)
    : options_(options), control_(control), capacity_(capacity),
      gpu_(options.gpu ? std::make_unique<Gpu>(*options.gpu) : nullptr) {
    if (options.is_server()) {
        find_provider(nullptr);
        if (options.type == FI_EP_MSG) {
            accept_connection();
        } else {
            open_connectionless();
            peer_ = insert_name(*av_, control.receive_address().name);
        }
    } else {
        const Address server = control.receive_address();
        find_provider(&server);
        if (options.type == FI_EP_MSG) {
            make_connection(server);
        } else {
            open_connectionless();
            peer_ = insert_name(*av_, server.name);
        }
    }
}

void Channel::find_provider(const Address* server) {
    const Info hints = make_hints();
    hints->caps = options_.tagged ? FI_TAGGED : FI_MSG;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = options_.type;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (gpu_) {
        hints->caps |= FI_HMEM;
        hints->domain_attr->mr_mode |= FI_MR_HMEM;
    }
    if (!options_.domain.empty())
        set_name(hints->domain_attr->name, options_.domain);
    if (!options_.fabric.empty())
        set_name(hints->fabric_attr->name, options_.fabric);
    if (!options_.provider.empty())
        set_name(hints->fabric_attr->prov_name, options_.provider);
    if (server) {
        hints->addr_format = server->format;
        hints->dest_addr = std::malloc(server->name.size);
        if (!hints->dest_addr)
            throw std::bad_alloc();
        std::memcpy(hints->dest_addr, server->name.bytes.data(), server->name.size);
        hints->dest_addrlen = server->name.size;
    }
    info_ = get_info(*hints, options_.source.empty() ? nullptr : options_.source.c_str());
    fabric_ = open_fabric(*info_);
    if (options_.type == FI_EP_MSG) {
        fi_eq_attr attr{.wait_obj = FI_WAIT_UNSPEC};
        eq_ = open_fid<fid_eq>("fi_eq_open", [&](auto out) { return fi_eq_open(fabric_.get(), &attr, out, nullptr); });
    }
}

void Channel::open_endpoint() {
    capacity_ = std::min(capacity_, info_->ep_attr->max_msg_size);
    memory_.resize(2 * capacity_);
    domain_ = open_domain(*fabric_, *info_);
    if (!eq_)
        av_ = open_av(*domain_, 1);
    cq_ = open_cq(*domain_, 16, FI_CQ_FORMAT_MSG);
    ep_ = tools::open_endpoint(*domain_, *info_, eq_ ? eq_->fid : av_->fid, *cq_);
    if (gpu_) {
        device_memory_ = gpu_->allocate(memory_.size());
        mr_ = register_memory(*domain_, *info_, *ep_, gpu_->region({outgoing(), memory_.size()}, FI_SEND | FI_RECV, 1));
    } else if (info_->domain_attr->mr_mode & FI_MR_LOCAL) {
        mr_ = register_memory(*domain_, *info_, *ep_, memory_.data(), memory_.size(), FI_SEND | FI_RECV);
    }
    descriptor_ = mr_ ? fi_mr_desc(mr_.get()) : nullptr;
    post_receive();
}

void Channel::open_connectionless() {
    open_endpoint();
    control_.send_address({info_->addr_format, name_of(ep_->fid)});
}

void Channel::accept_connection() {
    listener_ = open_fid<fid_pep>("fi_passive_ep",
                                  [&](auto out) { return fi_passive_ep(fabric_.get(), info_.get(), out, nullptr); });
    check(fi_pep_bind(listener_.get(), &eq_->fid, 0), "fi_pep_bind");
    check(fi_listen(listener_.get()), "fi_listen");
    control_.send_address({info_->addr_format, name_of(listener_->fid)});
    listener_info_ = std::exchange(info_, await_event(FI_CONNREQ));
    open_endpoint();
    check(fi_accept(ep_.get(), nullptr, 0), "fi_accept");
    await_event(FI_CONNECTED);
}

void Channel::make_connection(const Address& server) {
    open_endpoint();
    check(fi_connect(ep_.get(), server.name.bytes.data(), nullptr, 0), "fi_connect");
    await_event(FI_CONNECTED);
}

// Returns the description that comes with a connection request.
Info Channel::await_event(uint32_t expected) {
    uint32_t event = 0;
    fi_eq_cm_entry entry{};
    const ssize_t result = fi_eq_sread(eq_.get(), &event, &entry, sizeof entry, connect_timeout_ms, 0);
    fi_eq_err_entry error{};
    if (result == -FI_EAVAIL && fi_eq_readerr(eq_.get(), &error, 0) > 0)
        throw_fabric_error("connecting", -error.err);
    check(result == -FI_EAGAIN ? -FI_ETIMEDOUT : result, "connecting");
    if (event != expected)
        throw std::runtime_error("connecting: an unexpected event arrived");
    return Info(event == FI_CONNREQ ? entry.info : nullptr);
}

void Channel::poll() {
    fi_cq_msg_entry entry{};
    const ssize_t count = fi_cq_read(cq_.get(), &entry, 1);
    if (count == -FI_EAGAIN)
        return;
    if (count < 0)
        throw_cq_error(*cq_, count);
    if (entry.op_context == &receive_context_) {
        receiving_ = false;
        received_ = entry.len;
    } else {
        sending_ = false;
    }
}

void Channel::retry(const char* call, auto operation) {
    ssize_t result = 0;
    for (Watchdog watchdog(control_, false); (result = operation()) == -FI_EAGAIN; watchdog.tick())
        poll();
    check(result, call);
}

void Channel::wait_until_clear(const bool& pending) {
    Watchdog watchdog(control_, options_.type == FI_EP_DGRAM);
    while (pending) {
        poll();
        watchdog.tick();
    }
}

void Channel::send(size_t size) {
    fid_ep* ep = ep_.get();
    if (size <= info_->tx_attr->inject_size && !gpu_) {
        retry("fi_inject", [&] {
            return options_.tagged ? fi_tinject(ep, outgoing(), size, peer_, tag)
                                   : fi_inject(ep, outgoing(), size, peer_);
        });
        return;
    }
    retry("fi_send", [&] {
        return options_.tagged ? fi_tsend(ep, outgoing(), size, descriptor_, peer_, tag, &send_context_)
                               : fi_send(ep, outgoing(), size, descriptor_, peer_, &send_context_);
    });
    sending_ = true;
    wait_until_clear(sending_);
}

void Channel::send_last(size_t size) {
    const iovec data{outgoing(), size};
    const fi_msg plain{&data, &descriptor_, 1, peer_, &send_context_};
    const fi_msg_tagged tagged{&data, &descriptor_, 1, peer_, tag, 0, &send_context_};
    const uint64_t flags = FI_COMPLETION | (options_.type == FI_EP_DGRAM ? 0 : FI_TRANSMIT_COMPLETE);
    retry("fi_sendmsg", [&] {
        return options_.tagged ? fi_tsendmsg(ep_.get(), &tagged, flags) : fi_sendmsg(ep_.get(), &plain, flags);
    });
    sending_ = true;
    wait_until_clear(sending_);
}

void Channel::post_receive() {
    fid_ep* ep = ep_.get();
    retry("fi_recv", [&] {
        return options_.tagged
                   ? fi_trecv(ep, incoming(), capacity_, descriptor_, FI_ADDR_UNSPEC, tag, 0, &receive_context_)
                   : fi_recv(ep, incoming(), capacity_, descriptor_, FI_ADDR_UNSPEC, &receive_context_);
    });
    receiving_ = true;
}

size_t Channel::receive() {
    wait_until_clear(receiving_);
    return received_;
}

std::span<const char> Channel::contents() {
    const std::span message(memory_.data() + capacity_, received_);
    if (gpu_)
        gpu_->copy(message.data(), incoming(), message.size());
    return message;
}

} // namespace weft::pingpong
