// The bytes that a link has yet to give the kernel. The link's thread and the Flusher take turns through one word.
#pragma once

#include "prov/tcp/record.hpp"
#include "prov/util/base/list.hpp"

#include <atomic>
#include <optional>

namespace weft::tcp {

struct OpenTag;

class Output : public ListNode<>, public ListNode<OpenTag> {
public:
    struct Unsent {
        OwnedBytes buffer;
        Bytes bytes;
    };

    // Held records are written once there are this many bytes. With one more frame they still fit 256 KiB.
    static constexpr size_t merge_limit = 236 << 10;

    explicit Output(int socket) noexcept : socket_(socket) {}

    void lock() noexcept {
        while (!try_lock())
            wait_for_flusher();
    }
    bool try_lock() noexcept { return !owned_.test_and_set(std::memory_order_acquire); }
    void unlock() noexcept { owned_.clear(std::memory_order_release); }

    // These need no lock.
    int socket() const noexcept { return socket_; }
    // Whether Linger has the socket, and may be discarding its input.
    bool surrendered() const noexcept { return surrendered_.load(); }
    uint64_t position() const noexcept { return position_.load(std::memory_order_relaxed); }
    uint64_t departed() const noexcept { return departed_.load(std::memory_order_relaxed); }

    // Brings departed() up to date with a write that the Flusher may be in the middle of.
    void await_flusher() noexcept {
        if (departed() == position())
            return;
        lock();
        unlock();
    }

    // Room for a record, or null if there is no memory. append() makes it count.
    std::byte* room_for(size_t size) noexcept {
        return capacity_ - tail_ >= size + spare || make_room(size) ? &buffer_[tail_] : nullptr;
    }

    void append(size_t size) noexcept {
        tail_ += size;
        advance(size);
    }

    void acknowledge(uint32_t count) noexcept { acknowledgement_ = count; }
    void say_goodbye() noexcept { goodbye_ = true; }
    // Writes what is held and then a record of bulk data, and holds whatever part of that the socket has no room for.
    // Returns false if none of the record was written, and then holds none of it.
    bool write_bulk(Record::Type type, Bytes bytes) noexcept;
    // Returns whether nothing is left.
    bool write() noexcept;

    size_t size() const noexcept { return tail_ - head_; }
    bool empty() const noexcept { return size() == 0 && !acknowledgement_ && !goodbye_; }
    // Once a write has failed, everything is discarded and nothing more departs.
    int error() const noexcept { return error_; }
    // Gives a large buffer back.
    void shrink() noexcept;
    // Gives up what is held. Nothing departs afterwards.
    Unsent surrender() noexcept;

    // The Flusher's own.
    uint64_t writes() const noexcept { return writes_; }
    bool enlisted = false;
    // It has written what the link was holding. The link resets this.
    bool was_flushed = false;
    uint64_t writes_at_last_visit = 0;
    unsigned idle_visits = 0;

private:
    // Always enough for an acknowledgement and a goodbye.
    static constexpr size_t spare = 2 * sizeof(Record);

    static void wait_for_flusher() noexcept;
    void advance(size_t size) noexcept { position_.store(position() + size, std::memory_order_relaxed); }
    bool make_room(size_t size) noexcept;
    void append_trailers() noexcept;
    size_t send(Bytes more) noexcept;
    void note_departure() noexcept;

    std::atomic_flag owned_;
    std::atomic<bool> surrendered_{false};
    int socket_;
    int error_ = 0;
    OwnedBytes buffer_;
    size_t capacity_ = 0;
    size_t head_ = 0;
    size_t tail_ = 0;
    std::atomic<uint64_t> position_{0};
    std::atomic<uint64_t> departed_{0};
    std::optional<uint32_t> acknowledgement_;
    bool goodbye_ = false;
    uint64_t writes_ = 0;
};

} // namespace weft::tcp
