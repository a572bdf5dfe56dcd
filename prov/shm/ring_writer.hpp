// The writing end of a ring of slots. It reads the reader's count only when it must: that line is the reader's.
#pragma once

#include "prov/shm/copier.hpp"
#include "prov/shm/layout.hpp"
#include "prov/util/base/bytes.hpp"

namespace weft::shm {

class RingWriter {
public:
    void attach(Slot* slots, const std::atomic<uint32_t>& consumed) noexcept {
        slots_ = slots;
        consumed_ = &consumed;
    }

    uint32_t written() const noexcept { return written_; }
    const Slot& at(uint32_t position) const noexcept { return slots_[position % ring_slots]; }

    [[gnu::always_inline]] bool has_known_room() const noexcept { return written_ != limit_; }

    // Returns whether there is room. A count that is out of range frees nothing.
    bool find_room() noexcept {
        const uint32_t consumed = consumed_->load(std::memory_order_acquire);
        if (written_ - consumed >= ring_slots)
            return false;
        limit_ = consumed + ring_slots;
        return true;
    }

    // Whether a frame may take several slots. The rest of the ring is kept for a reader that is away.
    bool is_half_empty() noexcept {
        constexpr uint32_t half = ring_slots / 2;
        if (limit_ - written_ < half && written_ - looked_at_ >= half / 2) {
            looked_at_ = written_;
            find_room();
        }
        return limit_ - written_ >= half;
    }

    // The stores to a slot are kept together: the reader is asking for its line, and takes it in any pause.
    template <class Fill>
    [[gnu::always_inline]] void write(Content content, size_t size, Fill fill) noexcept {
        Slot& slot = slots_[written_ % ring_slots];
        const uint64_t word = Slot::make_word(++written_, content, size);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        fill(slot.payload.data());
        slot.word.store(word, std::memory_order_release);
    }

    // These copy whole payloads of slots from `frame`, whatever its size.
    [[gnu::always_inline]] void write_frame(const std::byte* frame, size_t size) noexcept {
        write(Content::frame_in_slot, size, [&](std::byte* out) { copy_payload(out, frame); });
    }

    void write_frame_in_slots(const std::byte* frame, size_t size) noexcept {
        const uint32_t count = slots_for(size);
        for (uint32_t part = count; part-- != 0;) {
            Slot& slot = slots_[(written_ + part) % ring_slots];
            const Content content = part == 0 ? Content::frame_in_slots : Content::continuation;
            copy_payload(slot.payload.data(), frame + part * slot_payload);
            slot.word.store(Slot::make_word(written_ + part + 1, content, size), std::memory_order_release);
        }
        written_ += count;
    }

    // In a burst, stores that wait for their slots' lines would otherwise fill the store buffer.
    [[gnu::always_inline]] void prepare_later_slot() const noexcept { prefetch_for_write(&at(written_ + 8)); }

private:
    // A word at a time, as it was written. A wider load would wait for every earlier store, the last slot's included.
    [[gnu::always_inline]] static void copy_payload(std::byte* out, const std::byte* from) noexcept {
#pragma GCC unroll 7
        for (size_t at = 0; at != slot_payload; at += sizeof(uint64_t))
            put(out + at, read_once<uint64_t>(from + at));
    }

    Slot* slots_ = nullptr;
    uint32_t written_ = 0;
    uint32_t limit_ = ring_slots;
    const std::atomic<uint32_t>* consumed_ = nullptr;
    // The position at which is_half_empty() last read the count.
    uint32_t looked_at_ = 0;
};

} // namespace weft::shm
