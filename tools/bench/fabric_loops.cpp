#include "tools/bench/buffers.hpp"
#include "tools/bench/loops.hpp"
#include "tools/bench/side.hpp"

#include <filesystem>
#include <fstream>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <unistd.h>

namespace weft::bench {

namespace {

Result make_result(double value, const Side& side) {
    Result result{value};
    std::snprintf(result.provider.data(), result.provider.size(), "%s", side.info().fabric_attr->prov_name);
    return result;
}

// What the two kinds of loop share. Process 0 is the sender or initiator.
class Loop {
protected:
    Loop(Pair& pair, const Case& c)
        : pair_(pair), case_(c),
          gpu_(c.uses_device() ? std::make_unique<tools::Gpu>(c.two_gpus ? pair.rank() : 0) : nullptr),
          source_(c, 0, c.source_on_device() ? gpu_.get() : nullptr),
          sink_(c, c.shift, c.sink_on_device() ? gpu_.get() : nullptr), side_(pair, c),
          source_desc_(descriptor(source_, FI_SEND | FI_WRITE)), sink_desc_(descriptor(sink_, FI_RECV | FI_READ)) {
        source_.fill(pair.rank());
        sink_.fill(pair.rank());
    }

    fid_mr* register_buffers(const Buffers& buffers, uint64_t access) {
        const iovec memory{buffers.data(), buffers.extent()};
        fid_ep& ep = *side_.first_lane().ep;
        // A region of host memory, of which there is at most one, has key 1.
        regions_.push_back(
            buffers.gpu()
                ? tools::register_memory(side_.domain(), side_.info(), ep,
                                         buffers.gpu()->region(memory, access, 2 + regions_.size()))
                : tools::register_memory(side_.domain(), side_.info(), ep, memory.iov_base, memory.iov_len, access));
        return regions_.back().get();
    }

    void* descriptor(const Buffers& buffers, uint64_t access) {
        return buffers.gpu() ? fi_mr_desc(register_buffers(buffers, access)) : nullptr;
    }

    bool leads() const { return pair_.rank() == 0; }

    void compute() const {
        if (case_.busy == 0 || !leads())
            return;
        for (const auto end = Clock::now() + std::chrono::microseconds(case_.busy); Clock::now() < end;) {
        }
    }

    Result time(const std::function<void(size_t)>& batch, const Pair::Progress& warmed) {
        const double seconds = pair_.time(
            batch, [&] { leads() || !case_.away ? side_.poll() : void(); }, warmed);
        side_.check_lengths();
        return make_result(case_.figure(seconds), side_);
    }

    Pair& pair_;
    const Case& case_;
    std::unique_ptr<tools::Gpu> gpu_;
    Buffers source_;
    Buffers sink_;
    Side side_;
    std::vector<tools::Fid<fid_mr>> regions_;
    void* source_desc_;
    void* sink_desc_;
};

class MessageLoop : Loop {
public:
    MessageLoop(Pair& pair, const Case& c) : Loop(pair, c) {}

    Result run() {
        const Result result = time([&](size_t iterations) { batch(iterations); }, [&] { sink_.restart(); });
        if (!leads() || !case_.is_stream() || case_.both)
            sink_.expect(1 - pair_.rank());
        return result;
    }

private:
    void batch(size_t iterations) {
        side_.rewind();
        if (!case_.is_stream())
            leads() ? ping(iterations) : pong(iterations);
        else if (case_.both)
            swap_windows(iterations);
        else
            leads() ? send_windows(iterations) : receive_windows(iterations);
    }

    void send(const Lane& lane) {
        side_.send(lane, case_.fresh ? source_.next_fresh() : source_.next(), case_.size, data_tag, source_desc_);
    }
    void receive(const Lane& lane) { side_.receive(lane, sink_.next(), case_.size, data_tag, sink_desc_); }
    void consume(size_t messages) const {
        if (case_.fresh)
            sink_.read_last(messages);
    }

    // Each side posts its next receive while its message is under way.
    void ping(size_t iterations) {
        while (iterations-- > 0) {
            const Lane& lane = side_.next_lane();
            send(lane);
            receive(lane);
            compute();
            side_.wait(lane);
            consume(1);
        }
    }

    void pong(size_t iterations) {
        while (iterations-- > 0) {
            const Lane& lane = side_.next_lane();
            receive(lane);
            side_.wait(lane);
            consume(1);
            send(lane);
        }
        side_.wait();
    }

    void send_window() {
        // Between distant cores every store slows a stream of small messages, the benchmark's own included.
        if (case_.active <= 1 && !case_.cold && !case_.fresh)
            return side_.send_many(side_.first_lane(), source_.next(), case_.size, data_tag, case_.burst(),
                                   source_desc_);
        side_.rewind();
        for (size_t i = case_.burst(); i > 0; --i)
            send(side_.next_lane());
    }

    void receive_window() {
        side_.rewind();
        for (size_t i = case_.burst(); i > 0; --i)
            receive(side_.next_lane());
    }

    void send_windows(size_t iterations) {
        while (iterations-- > 0) {
            send_window();
            side_.receive(side_.first_lane(), &reply_, sizeof reply_, reply_tag);
            compute();
            side_.wait();
        }
    }

    // The reply goes first: the next window's receives are posted while it travels, and before the next poll.
    void receive_windows(size_t iterations) {
        while (iterations-- > 0) {
            receive_window();
            side_.wait();
            consume(case_.burst());
            side_.send(side_.first_lane(), &reply_, sizeof reply_, reply_tag);
        }
        side_.wait();
    }

    // Each window is the reply to the other side's last one.
    void swap_windows(size_t iterations) {
        while (iterations-- > 0) {
            receive_window();
            send_window();
            compute();
            side_.wait();
            consume(case_.burst());
        }
    }

    uint32_t reply_ = 0;
};

// The target only polls, which it does in the barrier after each batch.
class OneSidedLoop : Loop {
public:
    OneSidedLoop(Pair& pair, const Case& c) : Loop(pair, c) {
        if (c.test == Test::fetch_add)
            sink_.restart();
        Buffers& exposed = c.test == Test::read ? source_ : sink_;
        fid_mr* mr = register_buffers(exposed, FI_REMOTE_READ | FI_REMOTE_WRITE);
        const bool virtual_addresses = side_.info().domain_attr->mr_mode & FI_MR_VIRT_ADDR;
        const Region mine{virtual_addresses ? reinterpret_cast<uint64_t>(exposed.data()) : 0, fi_mr_key(mr)};
        pair.barrier([&] { side_.poll(); });
        target_ = pair.exchange(std::vector{mine}).front();
    }

    Result run() {
        const auto warmed = [&] {
            if (case_.test != Test::fetch_add)
                sink_.restart();
        };
        const Result result = time([&](size_t iterations) { batch(leads() ? iterations : 0); }, warmed);
        if (case_.is_write() ? !leads() : case_.test == Test::read && leads())
            sink_.expect(1 - pair_.rank());
        return result;
    }

private:
    struct Region {
        uint64_t address;
        uint64_t key;
    };

    void batch(size_t iterations) {
        while (iterations-- > 0) {
            if (case_.is_write())
                write_window();
            else if (case_.test == Test::read)
                read(side_.next_lane());
            else
                fetch_add(side_.next_lane());
        }
    }

    // Both processes lay their buffers out alike.
    uint64_t remote_address(const std::byte* in_sink) const { return target_.address + (in_sink - sink_.data()); }

    // The last write of a window completes only once it has landed, and so stands for the reply.
    void write_window() {
        for (size_t left = case_.burst(); left > 0; --left) {
            const Lane& lane = side_.next_lane();
            iovec local{source_.next(), case_.size};
            const fi_rma_iov remote{remote_address(sink_.next()), case_.size, target_.key};
            const fi_msg_rma message{&local, source_desc_ ? &source_desc_ : nullptr, 1, lane.peer, &remote, 1};
            side_.post("fi_write", [&] {
                return left == 1 ? fi_writemsg(lane.ep, &message, FI_DELIVERY_COMPLETE | FI_COMPLETION)
                                 : fi_write(lane.ep, local.iov_base, local.iov_len, source_desc_, lane.peer,
                                            remote.addr, remote.key, nullptr);
            });
        }
        compute();
        side_.wait();
    }

    void read(const Lane& lane) {
        std::byte* local = sink_.next();
        side_.post("fi_read", [&] {
            return fi_read(lane.ep, local, case_.size, sink_desc_, lane.peer, remote_address(local), target_.key,
                           nullptr);
        });
        compute();
        side_.wait(lane);
    }

    void fetch_add(const Lane& lane) {
        static constexpr uint64_t one = 1;
        side_.post("fi_fetch_atomic", [&] {
            return fi_fetch_atomic(lane.ep, &one, 1, nullptr, &fetched_, nullptr, lane.peer, target_.address,
                                   target_.key, FI_UINT64, FI_SUM, nullptr);
        });
        compute();
        side_.wait(lane);
        if (fetched_ != added_++)
            throw std::runtime_error("fetch-and-add returned the wrong value");
    }

    Region target_{};
    uint64_t fetched_ = 0;
    uint64_t added_ = 0;
};

double resident_mib() {
    size_t pages = 0;
    size_t resident = 0;
    if (!(std::ifstream("/proc/self/statm") >> pages >> resident))
        throw std::runtime_error("cannot read /proc/self/statm");
    return double(resident * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

// From fi_getinfo to the answer to a first message.
Result first_message(Pair& pair, const Case& c) {
    pair.barrier();
    const auto start = Clock::now();
    Side side(pair, c);
    const double seconds = seconds_since(start);
    const double resident = resident_mib();
    pair.barrier([&] { side.poll(); });
    // The other process has one endpoint, however many are active here.
    const double others = pair.exchange(std::vector{resident}).front();
    return make_result(c.test == Test::startup ? c.figure(seconds) : c.active > 1 ? others : resident, side);
}

// Gives this process a socket directory of its own.
class PrivateSocketDirectory {
public:
    PrivateSocketDirectory() : path_(std::filesystem::temp_directory_path() / "fi_bench.XXXXXX") {
        tools::check_system(mkdtemp(path_.data()) ? setenv("FI_SHM_SOCKET_DIR", path_.c_str(), 1) : -1, "mkdtemp");
    }
    PrivateSocketDirectory(const PrivateSocketDirectory&) = delete;
    ~PrivateSocketDirectory() { rmdir(path_.c_str()); }

private:
    std::string path_;
};

Result run_side(Pair& pair, const Case& c) {
    const auto directory = c.apart ? std::make_unique<PrivateSocketDirectory>() : nullptr;
    if (c.is_first_message())
        return first_message(pair, c);
    return c.is_one_sided() ? OneSidedLoop(pair, c).run() : MessageLoop(pair, c).run();
}

} // namespace

Result measure_fabric(const Case& c, const Plan& plan) {
    // A process has only one first message, so those cases take a new pair for each sample.
    const size_t samples = c.is_first_message() ? plan.batches : 1;
    Result result;
    std::vector<double> values;
    while (values.size() < samples) {
        result = Pair::run(plan, [&](Pair& pair) { return run_side(pair, c); });
        values.push_back(result.value);
    }
    result.value = median(values);
    return result;
}

} // namespace weft::bench
