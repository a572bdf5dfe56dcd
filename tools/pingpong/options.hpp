#pragma once

#include <cstdint>
#include <optional>
#include <rdma/fabric.h>
#include <string>

namespace weft::pingpong {

struct Options {
    static constexpr uint16_t default_port = 47592;

    std::string server; // empty on the server itself
    std::optional<uint16_t> source_port;
    uint16_t server_port = default_port;
    bool ipv6 = false;

    std::string provider;
    std::string fabric;
    std::string domain;
    std::string source;
    fi_ep_type type = FI_EP_DGRAM;
    bool tagged = false;
    std::optional<int> gpu;

    size_t iterations = 10;
    std::optional<size_t> size;
    bool all_sizes = false;
    bool check = false;
    bool verbose = false;

    bool is_server() const { return server.empty(); }
};

// Returns nothing once it has answered --help or --version.
std::optional<Options> parse_options(int argc, char** argv);

} // namespace weft::pingpong
