// Turns a socket's bytes into frames and bulk data for the engine.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/util/engine/link_events.hpp"

namespace weft::tcp {

class Input {
public:
    Input(LinkEvents& events, Link& link) : events_(events), link_(link), buffer_(allocate_bytes(capacity)) {}

    // Where the next read should go: first bulk data's own place, if it has one, then the buffer.
    std::array<iovec, 2> destinations() noexcept;
    // `size` bytes have been read into them. Returns false if the engine has refused something.
    bool on_read(const std::array<iovec, 2>& pieces, size_t size) noexcept;
    // Offers what was refused again.
    bool parse() noexcept;
    bool mid_bulk() const noexcept { return bulk_left_ != 0; }

private:
    static constexpr size_t capacity = (64 << 10) + max_frame;

    bool take_record(Bytes& bytes) noexcept;
    bool stop(int error, const char* cause) noexcept;

    LinkEvents& events_;
    Link& link_;
    OwnedBytes buffer_;
    size_t size_ = 0;
    size_t bulk_left_ = 0;
    wire::Stream stream_{};
    // More bulk data probably follows, and should not be read into the buffer.
    bool in_bulk_ = false;
    bool refused_ = false;
};

} // namespace weft::tcp
