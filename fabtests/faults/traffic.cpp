#include "fabtests/faults/traffic.hpp"

#include <sstream>

namespace weft::suite {

double Traffic::round(Callback<> disturb) {
    constexpr size_t additions = 8;
    const Node& n = node_;
    note("round %" PRIu64, rounds_);
    std::vector<size_t> sizes(24);
    for (size_t& size : sizes)
        size = random_.below(size_t{64} << random_.below(16));
    Batch in(n, sizes, Batch::blank), out(n, sizes, Batch::patterns);
    Batch sums(n, std::vector<size_t>(additions, 8), Batch::blank);
    const size_t size = region_size - 8 - random_.below(mib);
    const Buffer written(n, size, rounds_), read(n, size), one(n, 8);
    one.word() = 1;
    const size_t polls = random_.below(40);
    meet();

    Op write_op, read_op;
    in.recv_all();
    n.write(&write_op, written, window_.peer.at(8), {.flags = FI_DELIVERY_COMPLETE});
    out.send_all();
    for (size_t i = 0; i != additions; ++i)
        POST(n.try_atomic(&sums.ops[i], {.operand = one, .result = sums.buffers[i]}, window_.peer));
    for (size_t i = 0; i != polls; ++i)
        progress();
    disturb();
    const double start = now();
    success(&write_op);
    n.read(&read_op, read, window_.peer.at(8));
    success(&read_op);
    out.all_succeed();
    sums.all_succeed();
    in.all_received();
    const double seconds = now() - start;

    read.verify(rounds_);
    for (size_t i = 0; i != additions; ++i)
        CHECK_EQ(sums.buffers[i].word(), rounds_ * additions + i);
    meet();
    CHECK_EQ(window_.word(), ++rounds_ * additions);
    return seconds;
}

bool reset_connections() {
    return std::system("PATH=$PATH:/usr/sbin:/sbin; test -n \"$(ss -HKt state established 2>/dev/null)\"") == 0;
}

void must_reset_connections() {
    if (!reset_connections())
        skip("this host cannot reset connections with ss -K");
}

size_t bytes_sent_by(const std::string& interface) {
    constexpr int column = 9;
    const std::string table = read_file("/proc/self/net/dev");
    const size_t line = table.find(interface + ":");
    CHECK(line != std::string::npos);
    std::istringstream counts(table.substr(line + interface.size() + 1));
    size_t count = 0;
    for (int i = 0; i != column; ++i)
        counts >> count;
    return count;
}

} // namespace weft::suite
