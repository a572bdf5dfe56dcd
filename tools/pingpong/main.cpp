#include "tools/common/arguments.hpp"
#include "tools/pingpong/channel.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>

namespace weft::pingpong {

namespace {

constexpr std::array<char, 4> farewell{"fin"};

// In ascending order.
std::vector<size_t> message_sizes(const Options& options) {
    if (options.size)
        return {*options.size};
    if (!options.all_sizes)
        return {64, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20};
    std::vector<size_t> sizes{0, 1};
    for (size_t power = 2; power <= 4 << 20; power *= 2)
        sizes.insert(sizes.end(), {power, power + power / 2});
    return sizes;
}

// The text of checked messages: the alphabet without end, each message starting seven letters later.
class Pattern {
public:
    void fill(std::span<char> message) {
        for (size_t i = 0; i < message.size(); ++i)
            message[i] = letter(i);
        ++messages_;
    }

    void check(std::span<const char> message) {
        for (size_t i = 0; i < message.size(); ++i)
            if (message[i] != letter(i))
                throw std::runtime_error("message " + std::to_string(messages_) + " is wrong at byte " +
                                         std::to_string(i));
        ++messages_;
    }

private:
    char letter(size_t index) const {
        constexpr std::string_view alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        return alphabet[(7 * messages_ + index) % alphabet.size()];
    }

    size_t messages_ = 0;
};

// Such as 64, 1.5k or 20m. `base` is 1024 for bytes and 1000 for counts.
std::string abbreviate(size_t number, double base) {
    auto value = double(number);
    const char* suffix = "";
    for (const char* next : {"k", "m", "g"}) {
        if (value < base)
            break;
        value /= base;
        suffix = next;
    }
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%g%s", value < 10 ? std::floor(value * 10) / 10 : std::floor(value),
                  suffix);
    return text.data();
}

class Session {
public:
    explicit Session(const Options& options)
        : options_(options), sizes_(message_sizes(options)), control_(options),
          channel_(options, control_, std::max(sizes_.back(), farewell.size())) {}

    void run() {
        const fi_info& info = channel_.info();
        note(std::string("joined the other end on provider ") + info.fabric_attr->prov_name + ", domain " +
             info.domain_attr->name);
        std::erase_if(sizes_, [&](size_t size) { return size > channel_.capacity(); });
        if (sizes_.empty())
            throw std::runtime_error("this endpoint's messages hold at most " + std::to_string(channel_.capacity()) +
                                     " bytes");
        std::printf("%-8s%-8s%-9s%-8s%8s %10s%13s%13s\n", "bytes", "#sent", "#ack", "total", "time", "MB/sec",
                    "usec/xfer", "Mxfers/sec");
        for (const size_t size : sizes_)
            measure(size);
        note("taking leave");
        channel_.compose(farewell.size(),
                         [](std::span<char> message) { std::memcpy(message.data(), farewell.data(), message.size()); });
        channel_.send_last(farewell.size());
        channel_.receive();
    }

private:
    void note(const std::string& text) const {
        if (options_.verbose)
            std::fprintf(stderr, "fi_pingpong: %s\n", text.c_str());
    }

    void send(size_t size) {
        if (options_.check)
            channel_.compose(size, [&](std::span<char> message) { sent_.fill(message); });
        channel_.send(size);
    }

    void receive(size_t size) {
        if (const size_t got = channel_.receive(); got != size)
            throw std::runtime_error("got " + std::to_string(got) + " bytes instead of " + std::to_string(size) +
                                     ": give both ends the same options");
        if (options_.check)
            received_.check(channel_.contents());
        channel_.post_receive();
    }

    void measure(size_t size) {
        note("starting messages of " + std::to_string(size) + " bytes");
        control_.synchronize();
        const auto start = std::chrono::steady_clock::now();
        for (size_t i = 0; i < options_.iterations; ++i) {
            if (!options_.is_server())
                send(size);
            receive(size);
            if (options_.is_server())
                send(size);
        }
        const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
        control_.confirm_count(options_.iterations);

        const size_t transfers = 2 * options_.iterations;
        const double each = elapsed.count() / double(transfers);
        const std::string count = abbreviate(options_.iterations, 1000);
        std::printf("%-8s%-8s=%-8s%-8s%8.2fs%10.2f%11.2f%11.2f\n", abbreviate(size, 1024).c_str(), count.c_str(),
                    count.c_str(), abbreviate(size * transfers, 1024).c_str(), elapsed.count() / 1e6,
                    double(size) / each, each, 1 / each);
        std::fflush(stdout);
    }

    const Options& options_;
    std::vector<size_t> sizes_;
    Control control_;
    Channel channel_;
    Pattern sent_;
    Pattern received_;
};

int run(int argc, char** argv) {
    if (const auto options = parse_options(argc, argv))
        Session(*options).run();
    return 0;
}

} // namespace

} // namespace weft::pingpong

int main(int argc, char** argv) {
    return weft::tools::run_tool("fi_pingpong", weft::pingpong::run, argc, argv);
}
