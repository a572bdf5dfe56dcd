// An endpoint's link to itself, which no transport carries. Its one channel reads what it has written.
#pragma once

#include "prov/util/engine/link_events.hpp"
#include "prov/util/engine/record.hpp"

namespace weft {

class SelfLink final : public Link, RemoteMemory, Scheduler::Task {
public:
    static constexpr Traits link_traits{
        .route = "itself", .inline_limit = 8 << 10, .eager_limit = 64 << 10, .commit_delivers = true};

    explicit SelfLink(LinkEvents& events) noexcept : Link(link_traits), events_(events) { remote_memory = this; }

    Ends ends() const noexcept override { return {}; }
    std::byte* reserve(size_t size) noexcept override { return begin(wire::Record::Type::frame, size); }
    void commit(size_t size) noexcept override { writing_->size += sizeof(wire::Record) + size; }
    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override { writing_->acknowledged = count; }
    void push(Urgency /*urgency*/) noexcept override { events_.defer(*this); }
    void say_goodbye() noexcept override {}

private:
    struct Batch { // NOLINT(*-member-init)
        size_t size = 0;
        size_t delivered = 0;
        std::optional<uint32_t> acknowledged;
        std::array<std::byte, 2 * (sizeof(wire::Record) + wire::max_frame)> records;
    };

    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override {
        return describe_addresses(buffers);
    }
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    // Gives the engine what has been written.
    bool run() noexcept override;

    size_t room() const noexcept { return writing_->records.size() - writing_->size; }
    std::byte* begin(wire::Record::Type type, size_t size) noexcept;
    bool deliver_records() noexcept;

    LinkEvents& events_;
    // The engine may write while it is being given a frame.
    std::array<Batch, 2> batches_;
    Batch* reading_ = batches_.data();
    Batch* writing_ = &batches_[1];
    size_t fetched_ = 0;
};

} // namespace weft
