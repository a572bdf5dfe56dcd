// The sending half of a link: it puts records into a Retention, and writes that to the rails' sockets. The link's
// thread, the Flusher and a thread that closes a region take turns through one word.
#pragma once

#include "prov/tcp/retention.hpp"
#include "prov/util/base/list.hpp"

#include <atomic>
#include <optional>

namespace weft::tcp {

// A set of rails, with a bit for each.
using RailMask = uint32_t;

// Bulk data, and how long it stays valid. With neither of the last two, that is only for one call.
struct BulkSource {
    Bytes bytes;
    // Until it has departed.
    bool stable = false;
    // Until copy_region() of this key.
    std::optional<uint64_t> region;
};

class Output : public ListNode<> {
public:
    // Held records are written once there are this many bytes. With one more frame they still fit a block.
    static constexpr size_t merge_limit = 236 << 10;

    // Without `retains`, bytes are forgotten once they are written.
    explicit Output(bool retains) noexcept : retains_(retains) {}

    void lock() noexcept {
        while (!try_lock())
            wait_for_flusher();
    }
    bool try_lock() noexcept { return !owned_.test_and_set(std::memory_order_acquire); }
    void unlock() noexcept { owned_.clear(std::memory_order_release); }

    // These need no lock.
    bool retains() const noexcept { return retains_; }
    // Whether Linger has the sockets, and may be discarding their input.
    bool surrendered() const noexcept { return surrendered_.load(); }
    uint64_t position() const noexcept { return position_.load(std::memory_order_relaxed); }
    // All before this is with the kernel, and refers to none of the program's memory.
    uint64_t departed() const noexcept { return departed_.load(std::memory_order_relaxed); }

    // Brings departed() up to date with a write that the Flusher may be in the middle of.
    void await_flusher() noexcept {
        if (departed() == position())
            return;
        lock();
        unlock();
    }

    // Room for a record, or null if it is_full() or there is no memory. append() makes it count.
    std::byte* room_for(size_t size) noexcept {
        return (!receipt_ && retention_.has_room(size)) || make_room(size) ? retention_.room() : nullptr;
    }

    void append(size_t size) noexcept {
        retention_.append(size);
        position_.store(position() + size, std::memory_order_relaxed);
    }

    // Returns false if it is_full() or there is no memory.
    bool append_record(Record::Type type, Bytes body) noexcept;
    // Appends a record with the start of the source, and writes to the rails outside `skipped`. Returns how many bytes
    // it took.
    size_t write_bulk(Record::Type type, const BulkSource& source, size_t rail, RailMask skipped) noexcept;
    void acknowledge(uint32_t count) noexcept { acknowledgement_ = count; }
    void say_goodbye() noexcept { goodbye_ = true; }
    // A receipt will precede the next record. An urgent one also leaves alone.
    void note_received(uint64_t position, bool urgent) noexcept;
    // The last position that note_received() was given.
    uint64_t received() const noexcept { return received_; }
    // Takes the peer's receipt. Returns false if it covers bytes that were never written.
    bool on_receipt(uint32_t value) noexcept;
    // Returns whether nothing is left.
    bool write(RailMask skipped = 0) noexcept;

    // The sockets are the caller's.
    void add_rail(int socket) noexcept { sockets_[rails_++] = socket; }
    void drop_rails() noexcept;
    // Comes between drop_rails() and add_rail(). Returns false if the peer can't be at that position.
    bool rewind(uint64_t position) noexcept;

    size_t unwritten() const noexcept { return retention_.unwritten(); }
    size_t unwritten(size_t rail) const noexcept { return retention_.unwritten(rail); }
    // The rails that have something left to write.
    RailMask backlog() const noexcept;
    bool empty() const noexcept { return unwritten() == 0 && !acknowledgement_ && !goodbye_ && !receipt_is_urgent_; }
    bool has_receipt() const noexcept { return receipt_; }
    // Whether it takes nothing more until a receipt has come.
    bool is_full() const noexcept { return retention_.size() >= limit(); }
    // Once a write has failed, nothing is written until the rails have been replaced.
    int error() const noexcept { return error_; }
    bool can_write() const noexcept { return rails_ != 0 && error_ == 0; }

    size_t borrowed() const noexcept { return retention_.borrowed(); }
    // These copy borrowed payloads, so that they depart without a receipt. They return false if memory has run out.
    bool copy_written() noexcept { return copy_before(retention_.written()); }
    bool copy_all() noexcept { return copy_before(position()); }
    void copy_abandoned() noexcept { retention_.copy_abandoned(); }
    bool copy_region(uint64_t key) noexcept { return retention_.copy_region(key); }
    void shrink() noexcept { retention_.shrink(); }
    // Gives up the stream. Nothing departs afterwards.
    Retention surrender() noexcept;

    // The Flusher's own.
    uint64_t writes() const noexcept { return writes_; }
    bool enlisted = false;
    // It has written what the link was holding. The link resets this.
    bool was_flushed = false;
    uint64_t writes_at_last_visit = 0;
    unsigned idle_visits = 0;

private:
    static void wait_for_flusher() noexcept;
    size_t limit() const noexcept;
    bool make_room(size_t size) noexcept;
    bool append_short(Record::Type type, uint32_t value) noexcept;
    bool append_receipt() noexcept;
    void append_trailers() noexcept;
    void write_rails(RailMask skipped) noexcept;
    bool copy_before(uint64_t position) noexcept;
    void note_departure() noexcept;

    std::atomic_flag owned_;
    std::atomic<bool> surrendered_{false};
    const bool retains_;
    bool receipt_ = false;
    bool receipt_is_urgent_ = false;
    bool goodbye_ = false;
    std::optional<uint32_t> acknowledgement_;
    int error_ = 0;
    std::atomic<uint64_t> position_{0};
    std::atomic<uint64_t> departed_{0};
    uint64_t received_ = 0;
    uint64_t writes_ = 0;
    size_t rails_ = 0;
    std::array<int, max_rails> sockets_{};
    Retention retention_;
};

} // namespace weft::tcp
