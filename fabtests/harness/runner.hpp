// Starts the ranks of a case, here or on a second host, serves their barriers and collects the verdict.
#pragma once

#include "fabtests/harness/channel.hpp"

namespace weft::suite {

struct Result {
    std::string name;
    Frame verdict = Frame::passed;
    std::string message;
    std::string output; // what the ranks on this host wrote
    double seconds = 0;
};

// With `server` as HOST:PORT, odd ranks run there. Throws std::runtime_error if a rank cannot be started.
Result run_case(Job job, const std::string& server);

// Runs ranks for other hosts, one for each connection, until it is killed.
[[noreturn]] void serve(const std::string& address, const std::string& domain);

} // namespace weft::suite
