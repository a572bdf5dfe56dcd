// An endpoint's link to itself, which no transport carries. Its one channel reads what it has written.
#pragma once

#include "prov/util/engine/transport.hpp"

#include <optional>

namespace weft {

class Engine;

class SelfLink final : public Link {
public:
    static constexpr Traits link_traits{.inline_limit = 8 << 10, .eager_limit = 64 << 10, .commit_delivers = true};

    explicit SelfLink(Engine& engine) noexcept : Link(link_traits), engine_(engine) {} // NOLINT(*-member-init)

    std::array<char, 64> origin() const noexcept override { return {"this endpoint"}; }
    std::byte* reserve(size_t size) noexcept override { return begin({Content::frame, static_cast<uint32_t>(size)}); }
    void commit(size_t size) noexcept override { writing_->size += sizeof(Record) + size; }
    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total) noexcept override;
    void acknowledge(uint32_t count) noexcept override { writing_->acknowledged = count; }
    void push(Urgency urgency) noexcept override;
    void say_goodbye() noexcept override {}
    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override { return describe_addresses(buffers); }
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;

    // Gives the engine what has been written. Returns whether there was anything.
    bool deliver() noexcept;

private:
    enum class Content : uint32_t { frame, request_bulk, reply_bulk };

    struct Record {
        Content content;
        uint32_t size;
    };

    struct Batch { // NOLINT(*-member-init)
        size_t size = 0;
        size_t delivered = 0;
        std::optional<uint32_t> acknowledged;
        std::array<std::byte, 2 * (sizeof(Record) + wire::max_frame)> records;
    };

    size_t room() const noexcept { return writing_->records.size() - writing_->size; }
    std::byte* begin(Record record) noexcept;
    bool deliver_records() noexcept;

    Engine& engine_;
    // The engine may write while it is being given a frame.
    std::array<Batch, 2> batches_;
    Batch* reading_ = batches_.data();
    Batch* writing_ = &batches_[1];
    size_t fetched_ = 0;
};

} // namespace weft
