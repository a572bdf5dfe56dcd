#include "prov/tcp/output.hpp"

#include "prov/tcp/socket.hpp"

#include <cerrno>
#include <new>
#include <sched.h>
#include <sys/socket.h>
#include <utility>

namespace weft::tcp {

void Output::wait_for_flusher() noexcept {
    // It holds the word for one non-blocking send.
    sched_yield();
}

bool Output::make_room(size_t size) noexcept {
    const size_t held = this->size();
    const size_t needed = held + size + spare;
    if (needed > capacity_) {
        const size_t capacity = std::bit_ceil(std::max<size_t>(needed, 1024));
        OwnedBytes buffer(new (std::nothrow) std::byte[capacity]);
        if (!buffer)
            return false;
        copy_bytes(buffer.get(), buffer_.get() + head_, held);
        buffer_ = std::move(buffer);
        capacity_ = capacity;
    } else {
        std::memmove(buffer_.get(), &buffer_[head_], held);
    }
    head_ = 0;
    tail_ = held;
    return true;
}

void Output::shrink() noexcept {
    if (size() == 0 && capacity_ > 16 << 10) {
        buffer_.reset();
        capacity_ = 0;
    }
}

Output::Unsent Output::surrender() noexcept {
    append_trailers();
    const Bytes bytes(buffer_.get() + head_, size());
    head_ = tail_ = capacity_ = 0;
    error_ = ESHUTDOWN;
    surrendered_ = true;
    return {std::move(buffer_), bytes};
}

void Output::append_trailers() noexcept {
    if ((!acknowledgement_ && !goodbye_) || (capacity_ - tail_ < spare && !make_room(0)))
        return;
    const auto add = [&](Record::Type type, uint32_t value) {
        put(&buffer_[tail_], Record{.type = type, .value = value});
        append(sizeof(Record));
    };
    if (acknowledgement_)
        add(Record::Type::acknowledgement, *std::exchange(acknowledgement_, std::nullopt));
    if (std::exchange(goodbye_, false))
        add(Record::Type::goodbye, 0);
}

// Returns how much of `more` the kernel took.
size_t Output::send(Bytes more) noexcept {
    ++writes_;
    std::array<iovec, 2> pieces{{{buffer_.get() + head_, size()}, {const_cast<std::byte*>(more.data()), more.size()}}};
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    ssize_t sent = 0;
    if (error_ == 0)
        sent = more.empty() ? ::send(socket_, pieces[0].iov_base, size(), MSG_NOSIGNAL)
                            : sendmsg(socket_, &message, MSG_NOSIGNAL);
    if (sent < 0 && !is_transient(errno))
        error_ = errno;
    const size_t taken = error_ != 0 ? size() + more.size() : static_cast<size_t>(std::max<ssize_t>(sent, 0));
    const size_t of_held = std::min(taken, size());
    head_ += of_held;
    if (head_ == tail_)
        head_ = tail_ = 0;
    return taken - of_held;
}

bool Output::write() noexcept {
    append_trailers();
    if (size() != 0)
        send({});
    note_departure();
    return empty();
}

void Output::note_departure() noexcept {
    if (error_ == 0)
        departed_.store(position() - size(), std::memory_order_relaxed);
}

bool Output::write_bulk(Record::Type type, Bytes bytes) noexcept {
    append_trailers();
    std::byte* out = room_for(sizeof(Record) + bytes.size());
    if (!out)
        return false;
    put(out, Record{.type = type, .value = static_cast<uint32_t>(bytes.size())});
    tail_ += sizeof(Record);
    const Bytes rest = bytes.subspan(send(bytes));
    const bool started = size() < sizeof(Record);
    if (started) {
        copy_bytes(&buffer_[tail_], rest.data(), rest.size());
        tail_ += rest.size();
        advance(sizeof(Record) + bytes.size());
    } else if (tail_ -= sizeof(Record); head_ == tail_) {
        head_ = tail_ = 0;
    }
    note_departure();
    return started;
}

} // namespace weft::tcp
