// The stream between a rank and the runner, and the rank's end of the conversation.
#pragma once

#include "fabtests/harness/case.hpp"

#include <optional>

namespace weft::suite {

// A frame's type. The first four are verdicts, in rising order of precedence.
enum class Frame : char { passed, not_advertised, skipped, failed, job, gather, mortal };

struct Message {
    Frame frame;
    std::string bytes;
};

bool send_message(int socket, Frame frame, const std::string& bytes = {});
// Blocks. Gives nothing at the end of the stream, or if it holds anything but frames.
std::optional<Message> receive_message(int socket);
bool readable(int fd, int timeout_ms);

std::string pack(const std::vector<std::string>& fields);
std::vector<std::string> unpack(const std::string& bytes);

std::string encode(const Job& job);
std::optional<Job> decode(const std::string& bytes);

const Case* find_case(const std::string& name);

// Runs one rank of a case in this process, which has not called the library yet.
[[noreturn]] void run_rank(int socket, const Job& job);

} // namespace weft::suite
