// The io_uring back end: one multishot receive per socket, all drawing on one ring of provided buffers.
//
// IORING_SETUP_DEFER_TASKRUN (Linux 6.1) carries the design. The kernel then runs receives only inside our
// io_uring_enter, so it never interrupts the host's own system calls to do so, and between our calls no bytes are on
// their way from a socket to a buffer. The price is that only one thread may enter.
#include "prov/tcp/uring.hpp"

#include "config.h"
#include "prov/util/base/bytes.hpp"
#include "prov/util/base/error.hpp"
#include "prov/util/base/list.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"

#if WEFT_WITH_LIBURING
#include <array>
#include <liburing.h>

namespace weft::tcp {
namespace {

constexpr unsigned buffer_count = 256;
constexpr size_t buffer_size = 8 << 10;
constexpr unsigned submission_slots = 64;
constexpr unsigned completion_slots = 2 * buffer_count;
constexpr uint16_t buffer_group = 0;
constexpr unsigned polls_while_hurried = 16;

// liburing returns negative errors.
void check(int result, const char* action) {
    errno = -result;
    checked(result, action);
}

// The kernel's queues. A forked child has neither their memory nor their descriptor.
class Queues {
public:
    Queues() {
        io_uring_params wanted{.cq_entries = completion_slots,
                               .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                        IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL};
        check(io_uring_queue_init_params(submission_slots, &ring, &wanted), "set up io_uring");
        try {
            fd_ = Fd(ring.ring_fd, "set up io_uring");
            check(io_uring_ring_dontfork(&ring), "set up io_uring");
        } catch (...) {
            unmap();
            throw;
        }
    }

    Queues(const Queues&) = delete;
    Queues& operator=(const Queues&) = delete;

    ~Queues() {
        if (!inherited())
            unmap();
    }

    bool inherited() const noexcept { return fork_guard_.inherited(); }

    io_uring ring{};

private:
    void unmap() noexcept {
        // The descriptor is the Fd's to close.
        ring.ring_fd = -1;
        io_uring_queue_exit(&ring);
    }

    Fd fd_;
    ForkGuard fork_guard_;
};

// The part of a buffer that has been filled, and not yet taken.
struct Chunk : ListNode<> {
    Bytes bytes;
};

// The kernel wants the list of free buffers on a page boundary, and pages are up to 64 KiB.
struct alignas(64 << 10) Memory {
    std::array<io_uring_buf, buffer_count> offered;
    std::array<std::array<std::byte, buffer_size>, buffer_count> buffers;
};

class KernelUring;
struct ReadyTag;
struct UnarmedTag;

class SocketFeed final : public Feed, public ListNode<>, public ListNode<ReadyTag>, public ListNode<UnarmedTag> {
public:
    SocketFeed(KernelUring& ring, int socket, Reader& reader) noexcept
        : uring_(ring), socket_(socket), reader_(reader) {}
    ~SocketFeed() override;

    std::optional<ssize_t> take(std::span<const iovec> pieces) noexcept override;

private:
    friend class KernelUring;

    KernelUring& uring_;
    int socket_;
    Reader& reader_;
    List<Chunk> chunks_;
    // Whether the kernel has a request that points here.
    bool receiving_ = false;
    // What follows the chunks: 0 for the end of the stream, or an error.
    std::optional<int> end_;
};

class KernelUring final : public Uring {
public:
    explicit KernelUring(const fi_provider* provider)
        : provider_(provider), memory_(std::make_unique_for_overwrite<Memory>()), queues_(std::in_place) {
        memory_->offered = {};
        io_uring_buf_reg offer{
            .ring_addr = reinterpret_cast<uintptr_t>(offered()), .ring_entries = buffer_count, .bgid = buffer_group};
        check(io_uring_register_buf_ring(ring(), &offer, 0), "give io_uring its buffers");
        for (Chunk& chunk : chunks_)
            recycle(chunk);
    }

    bool running() const noexcept override { return queues_.has_value(); }
    bool replaces_epoll() const noexcept override { return running() && !slept_on_; }

    std::unique_ptr<Feed> feed(const Fd& socket, Feed::Reader& reader) noexcept override {
        std::unique_ptr<SocketFeed> feed(new (std::nothrow) SocketFeed(*this, socket.get(), reader));
        if (feed) {
            feeds_.push_back(*feed);
            unarmed_.push_back(*feed);
        }
        return feed;
    }

    bool poll(bool hurried) noexcept override {
        if (hurried && ++skipped_ < polls_while_hurried)
            return false;
        skipped_ = 0;
        if (usable() && has_work()) {
            submit_receives();
            enter(0);
        }
        return serve();
    }

    // Input stays in its socket until we enter, so the sockets make exact doorbells. The ring has none as good:
    // deferred work doesn't wake those who poll its descriptor, and a registered eventfd may ring an RCU grace period
    // late.
    bool arm() noexcept override {
        skipped_ = polls_while_hurried;
        if (!std::exchange(slept_on_, true))
            tell_readers();
        return ready_.empty();
    }

    void recycle(Chunk& chunk) noexcept {
        const auto id = static_cast<uint16_t>(&chunk - chunks_.data());
        if (!running())
            return;
        io_uring_buf_ring_add(offered(), memory_->buffers[id].data(), buffer_size, id,
                              io_uring_buf_ring_mask(buffer_count), 0);
        io_uring_buf_ring_advance(offered(), 1);
    }

    // The request holds the socket open, and must be gone before its feed is.
    void forget(SocketFeed& feed) noexcept {
        if (io_uring_sqe* cancel = feed.receiving_ && usable() ? next_slot() : nullptr) {
            io_uring_prep_cancel(cancel, &feed, 0);
            io_uring_sqe_set_data(cancel, nullptr);
        }
        while (feed.receiving_ && running())
            enter(1);
        while (!feed.chunks_.empty())
            recycle(feed.chunks_.pop_front());
        List<SocketFeed>::remove(feed);
        List<SocketFeed, ReadyTag>::exclude(feed);
        List<SocketFeed, UnarmedTag>::exclude(feed);
    }

private:
    io_uring* ring() noexcept { return &queues_->ring; }
    io_uring_buf_ring* offered() noexcept { return reinterpret_cast<io_uring_buf_ring*>(memory_->offered.data()); }

    bool usable() noexcept {
        if (running() && queues_->inherited()) [[unlikely]] {
            queues_.reset();
            while (!ready_.empty())
                ready_.pop_front();
        }
        return running();
    }

    bool kernel_says(unsigned flags) noexcept { return (IO_URING_READ_ONCE(*ring()->sq.kflags) & flags) != 0; }

    bool has_work() noexcept {
        return !unarmed_.empty() || kernel_says(IORING_SQ_TASKRUN) || io_uring_cq_ready(ring()) != 0 ||
               io_uring_sq_ready(ring()) != 0;
    }

    void tell_readers() noexcept {
        for (SocketFeed& feed : feeds_)
            ready_.include(feed);
    }

    // Null if the ring has ended.
    io_uring_sqe* next_slot() noexcept {
        while (running() && io_uring_sq_space_left(ring()) == 0)
            enter(0);
        return running() ? io_uring_get_sqe(ring()) : nullptr;
    }

    // One batch at a time: a receive that finds no buffer is back on the list at once.
    void submit_receives() noexcept {
        while (!unarmed_.empty() && io_uring_sq_space_left(ring()) != 0) {
            SocketFeed& feed = unarmed_.pop_front();
            io_uring_sqe* receive = io_uring_get_sqe(ring());
            io_uring_prep_recv_multishot(receive, feed.socket_, nullptr, 0, 0);
            io_uring_sqe_set_flags(receive, IOSQE_BUFFER_SELECT);
            receive->buf_group = buffer_group;
            io_uring_sqe_set_data(receive, &feed);
            feed.receiving_ = true;
        }
    }

    // Afterwards all that the kernel has read is with the feeds, even what had overflowed the completion queue.
    void enter(unsigned wanted) noexcept {
        int result = wanted != 0 ? io_uring_submit_and_wait(ring(), wanted) : io_uring_submit_and_get_events(ring());
        const auto passing = [&] { return result >= 0 || result == -EINTR || result == -EAGAIN || result == -EBUSY; };
        for (reap(); passing() && kernel_says(IORING_SQ_CQ_OVERFLOW); reap())
            result = io_uring_get_events(ring());
        if (!passing())
            end(-result);
    }

    void reap() noexcept {
        unsigned head = 0;
        unsigned count = 0;
        io_uring_cqe* completion = nullptr;
        io_uring_for_each_cqe(ring(), head, completion) {
            if (auto* feed = static_cast<SocketFeed*>(io_uring_cqe_get_data(completion)))
                on_received(*feed, completion->res, completion->flags);
            ++count;
        }
        io_uring_cq_advance(ring(), count);
    }

    void on_received(SocketFeed& feed, int result, unsigned flags) noexcept {
        if ((flags & IORING_CQE_F_BUFFER) != 0) {
            const unsigned id = flags >> IORING_CQE_BUFFER_SHIFT;
            chunks_[id].bytes = {memory_->buffers[id].data(), static_cast<size_t>(std::max(result, 0))};
            ++buffers_used_;
            result > 0 ? feed.chunks_.push_back(chunks_[id]) : recycle(chunks_[id]);
        }
        // Without buffers the reader goes to the socket itself. A request is cancelled when its thread exits.
        if (result <= 0 && result != -ENOBUFS && result != -ECANCELED && result != -ENOMEM)
            feed.end_ = -result;
        ready_.include(feed);
        feed.receiving_ = (flags & IORING_CQE_F_MORE) != 0;
        if (!feed.receiving_ && !feed.end_)
            unarmed_.include(feed);
    }

    bool serve() noexcept {
        if (ready_.empty())
            return false;
        for (SocketFeed& feed : ready_) {
            feed.reader_.on_fed();
            if (feed.chunks_.empty() && !feed.end_)
                List<SocketFeed, ReadyTag>::remove(feed);
        }
        return true;
    }

    void end(int error) noexcept {
        WEFT_LOG(provider_, FI_LOG_INFO, FI_LOG_EP_DATA, "epoll takes over from io_uring: %s",
                 error == EEXIST ? "a second thread uses the endpoint" : fi_strerror(error));
        // The kernel cancels in its own time. With the buffers withdrawn, it can read nothing until then.
        io_uring_smp_store_release(&offered()->tail, buffers_used_);
        queues_.reset();
        tell_readers();
    }

    const fi_provider* provider_;
    std::unique_ptr<Memory> memory_;
    std::optional<Queues> queues_;
    std::array<Chunk, buffer_count> chunks_;
    // The kernel's place in the list of free buffers.
    uint16_t buffers_used_ = 0;
    unsigned skipped_ = 0;
    bool slept_on_ = false;
    List<SocketFeed> feeds_;
    List<SocketFeed, ReadyTag> ready_;
    List<SocketFeed, UnarmedTag> unarmed_;
};

SocketFeed::~SocketFeed() {
    uring_.forget(*this);
}

std::optional<ssize_t> SocketFeed::take(std::span<const iovec> pieces) noexcept {
    if (chunks_.empty()) {
        if (!end_)
            return {};
        errno = *end_;
        return *end_ == 0 ? 0 : -1;
    }
    ssize_t taken = 0;
    for (const iovec& piece : pieces) {
        for (MutableBytes room(static_cast<std::byte*>(piece.iov_base), piece.iov_len);
             !room.empty() && !chunks_.empty();) {
            Bytes& bytes = chunks_.front().bytes;
            const size_t size = std::min(room.size(), bytes.size());
            copy_bytes(room.data(), bytes.data(), size);
            room = room.subspan(size);
            bytes = bytes.subspan(size);
            taken += static_cast<ssize_t>(size);
            if (bytes.empty())
                uring_.recycle(chunks_.pop_front());
        }
    }
    return taken;
}

} // namespace
} // namespace weft::tcp
#endif

std::unique_ptr<weft::tcp::Uring> weft::tcp::Uring::open(const fi_provider* provider) noexcept {
    if (!settings::tcp_io_uring.get())
        return nullptr;
    try {
#if WEFT_WITH_LIBURING
        auto ring = std::make_unique<KernelUring>(provider);
        WEFT_LOG(provider, FI_LOG_INFO, FI_LOG_EP_CTRL, "reading sockets with io_uring");
        return ring;
#else
        refuse(FI_ENOSYS, "this build has no liburing");
#endif
    } catch (const std::exception& error) {
        WEFT_LOG(provider, FI_LOG_WARN, FI_LOG_EP_CTRL, "using epoll despite FI_TCP_IO_URING: %s", error.what());
        return nullptr;
    }
}
