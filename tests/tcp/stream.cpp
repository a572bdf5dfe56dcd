// stream [FIRST [COUNT]] runs both ends of tcp's byte stream over socket pairs, for COUNT seeds. Rails run ahead of
// each other, and are cut with their bytes in flight. All that is sent must arrive once and in order, and the sender
// must never read a payload that it has given back.
#include "prov/tcp/input.hpp"
#include "prov/tcp/output.hpp"
#include "prov/util/os/fd.hpp"
#include "tests/engine/host.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <sys/socket.h>

using namespace weft;
using namespace weft::tcp;
using test::Random;

namespace {

constexpr uint64_t default_count = 1000;
constexpr size_t largest_payload = 600 << 10;

uint64_t current_seed = 0;

#define CHECK(condition)                                                                                               \
    ((condition) ? void()                                                                                              \
                 : (std::fprintf(stderr, "seed %" PRIu64 ": line %d: %s\n", current_seed, __LINE__, #condition),       \
                    std::abort()))

// Every message is a slice of these bytes.
Bytes random_slice(Random& random, size_t size) {
    static const std::vector<std::byte> pool = [] {
        std::vector<std::byte> bytes(2 * largest_payload);
        Random source(0);
        for (std::byte& each : bytes)
            each = static_cast<std::byte>(source.next());
        return bytes;
    }();
    return Bytes(pool).subspan(random.below(largest_payload), size);
}

class End {
public:
    End(Random& random, End& peer) : random_(random), peer_(peer), input_(*this) {}

    void add_rail(int socket) {
        const int room = random_.one_of({4 << 10, 64 << 10, 200 << 10});
        CHECK(setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room) == 0);
        output_.add_rail(rails_.emplace_back(socket, "make a socket").get());
    }

    size_t rails() const { return rails_.size(); }
    bool is_done() const { return expected_.empty() && lent_.empty(); }

    void cut() {
        output_.drop_rails();
        rails_.clear();
        input_.restart(UINT64_MAX);
    }

    void resume() {
        CHECK(!output_.rewind(output_.position() + 1));
        CHECK(output_.rewind(peer_.input_.position()));
        input_.restart(peer_.output_.position());
    }

    void send_frame() {
        const Bytes bytes = random_slice(random_, random_.below(random_.one_of<size_t>({40, 1000, max_frame})));
        // Only on some processors does the Output pad by itself.
        if (random_.percent(5))
            output_.append_record(record::padding, bytes);
        else if (output_.append_record(Record::Type::frame, bytes))
            peer_.expected_.push_back({bytes, false});
    }

    void send_bulk() {
        const Bytes bytes =
            random_slice(random_, 1 + random_.below(random_.one_of<size_t>({100, 70000, 70000, largest_payload})));
        std::vector<std::byte> payload(bytes.begin(), bytes.end());
        const bool stable = random_.percent(75);
        const size_t rail = rails_.empty() ? 0 : random_.below(rails_.size());
        const size_t taken = output_.write_bulk(Record::Type::request, {payload, stable}, rail, stalled_rails());
        CHECK(taken != 0 || output_.is_full());
        if (taken == 0)
            return;
        peer_.expected_.push_back({bytes.first(taken), true});
        lent_.push_back({std::move(payload), output_.position(), ++payloads_sent_});
        if (!stable)
            std::ranges::fill(lent_.back().bytes, std::byte());
    }

    void send_from_region() {
        const Bytes bytes = random_slice(random_, 1 + random_.below(random_.one_of<size_t>({70000, largest_payload})));
        const uint64_t key = random_.below(regions_.size());
        const std::vector<std::byte>& memory = regions_[key].emplace_back(bytes.begin(), bytes.end());
        const size_t rail = rails_.empty() ? 0 : random_.below(rails_.size());
        const size_t borrowed = output_.borrowed();
        const size_t taken = output_.write_bulk(Record::Type::reply, {memory, false, key}, rail, stalled_rails());
        CHECK(output_.borrowed() == borrowed);
        if (taken != 0)
            peer_.expected_.push_back({bytes.first(taken), true});
    }

    void close_region() {
        const uint64_t key = random_.below(regions_.size());
        output_.copy_region(key);
        for (std::vector<std::byte>& memory : regions_[key])
            std::ranges::fill(memory, std::byte());
        regions_[key].clear();
    }

    void write(bool every_rail) {
        output_.write(every_rail ? 0 : stalled_rails());
        CHECK(output_.error() == 0);
    }

    void read() {
        refuses_ = random_.percent(5);
        if (!input_.parse() || input_.turn() >= rails_.size())
            return;
        const std::array<iovec, 2> places = input_.destinations();
        CHECK(places[0].iov_len + places[1].iov_len != 0);
        std::array<iovec, 2> shortened = places;
        const size_t most = random_.percent(20) ? 1 + random_.below(50) : SIZE_MAX;
        shortened[0].iov_len = std::min(most, places[0].iov_len);
        shortened[1].iov_len = std::min(most - shortened[0].iov_len, places[1].iov_len);
        if (const ssize_t size = readv(rails_[input_.turn()].get(), shortened.data(), 2); size > 0)
            input_.on_read(places, static_cast<size_t>(size));
        if (random_.percent(30))
            output_.note_received(input_.position(), random_.percent(30));
    }

    void tidy() {
        if (random_.percent(50))
            output_.shrink();
        else if (random_.percent(80))
            CHECK(output_.copy_written());
        else
            CHECK(output_.copy_all() && output_.borrowed() == 0);
    }

    void complete_departed() {
        CHECK(output_.departed() >= departed_ && output_.departed() <= output_.position());
        departed_ = output_.departed();
        for (; !lent_.empty() && lent_.front().end <= departed_; lent_.pop_front())
            std::ranges::fill(lent_.front().bytes, std::byte());
    }

    // For the Input.
    bool on_frame(Bytes frame) {
        if (refuses_)
            return false;
        CHECK(!expected_.empty() && !expected_.front().is_bulk && std::ranges::equal(frame, expected_.front().bytes));
        expected_.pop_front();
        return true;
    }

    MutableBytes rx_buffer(wire::Stream /*stream*/) {
        return MutableBytes(destination_)
            .first(random_.one_of<size_t>({0, 3000, destination_.size(), destination_.size()}));
    }

    bool on_bulk(wire::Stream stream, Bytes bytes) {
        CHECK(!expected_.empty() && expected_.front().is_bulk);
        Bytes& left = expected_.front().bytes;
        CHECK(bytes.size() <= left.size() && std::memcmp(bytes.data(), left.data(), bytes.size()) == 0);
        left = left.subspan(bytes.size());
        if (left.empty()) {
            expected_.pop_front();
            if (stream == wire::Stream::request)
                output_.acknowledge(++payloads_received_);
        }
        return true;
    }

    void on_receipt_due(uint64_t position) { output_.note_received(position, true); }

    bool on_record(Record record, Bytes /*body*/) {
        if (record.type == record::receipt)
            CHECK(output_.on_receipt(record.value));
        if (record.type == record::stripe)
            CHECK(record.value < rails_.size());
        // The engine gives an acknowledged payload back to the program, so nothing may refer to it by now.
        for (const Lent& lent : lent_)
            if (record.type == Record::Type::acknowledgement && lent.number <= record.value)
                CHECK(lent.bytes.size() < smallest_borrowed || lent.end <= output_.departed());
        return true;
    }

    static void on_violation(const char* cause) { CHECK(!cause); }

private:
    struct Expected {
        Bytes bytes;
        bool is_bulk;
    };

    struct Lent {
        std::vector<std::byte> bytes;
        uint64_t end;
        uint32_t number;
    };

    RailMask stalled_rails() { return static_cast<RailMask>(random_.next() & random_.next()); }

    static inline std::vector<std::byte> destination_ = std::vector<std::byte>(largest_payload);

    Random& random_;
    End& peer_;
    std::vector<Fd> rails_;
    Output output_{true};
    Input<End> input_;
    std::deque<Expected> expected_;
    std::deque<Lent> lent_;
    // By key.
    std::array<std::vector<std::vector<std::byte>>, 3> regions_;
    uint64_t departed_ = 0;
    uint32_t payloads_sent_ = 0;
    uint32_t payloads_received_ = 0;
    bool refuses_ = false;
};

struct Pair {
    explicit Pair(Random& random) : a(random, b), b(random, a) { add_rail(); }

    void add_rail() {
        if (a.rails() == 0) {
            a.resume();
            b.resume();
        }
        std::array<int, 2> sockets{};
        CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets.data()) == 0);
        a.add_rail(sockets[0]);
        b.add_rail(sockets[1]);
    }

    End a;
    End b;
};

void run(uint64_t seed) {
    current_seed = seed;
    Random random(seed);
    Pair pair(random);
    const size_t most_rails = 1 + random.below(max_rails);
    const size_t cuts = random.below(4);
    for (size_t steps = random.below(400); steps != 0; --steps) {
        End& end = random.percent(50) ? pair.a : pair.b;
        const size_t choice = random.below(100);
        if (choice < cuts) {
            pair.a.cut();
            pair.b.cut();
        } else if (choice < 12) {
            if (pair.a.rails() < most_rails)
                pair.add_rail();
        } else if (choice < 30) {
            end.send_frame();
        } else if (choice < 38) {
            end.send_bulk();
        } else if (choice < 42) {
            end.send_from_region();
        } else if (choice < 44) {
            end.close_region();
        } else if (choice < 55) {
            end.write(false);
        } else if (choice < 60) {
            end.tidy();
        } else {
            end.read();
        }
        end.complete_departed();
    }
    if (pair.a.rails() == 0)
        pair.add_rail();
    for (int round = 0; !pair.a.is_done() || !pair.b.is_done(); ++round) {
        CHECK(round < 100000);
        for (End* end : {&pair.a, &pair.b}) {
            end->write(true);
            end->read();
            end->complete_departed();
        }
    }
}

// A peer that sends no receipts must cost a bounded amount, and get no more than it has been sent confirmed.
void check_bounds() {
    Output output(true);
    const std::vector<std::byte> frame(max_frame);
    while (output.append_record(Record::Type::frame, frame))
        CHECK(output.position() < 9 << 20);
    CHECK(output.is_full() && output.write_bulk(Record::Type::request, {frame, true}, 0, 0) == 0);
    CHECK(!output.on_receipt(1) && !output.rewind(1));
}

} // namespace

int main(int argc, char** argv) {
    const uint64_t first = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 0;
    const uint64_t count = argc > 2 ? std::strtoull(argv[2], nullptr, 10) : argc > 1 ? 1 : default_count;
    check_bounds();
    for (uint64_t seed = first; seed != first + count; ++seed)
        run(seed);
    std::printf("%" PRIu64 " seeds passed\n", count);
    return 0;
}
