// What the tap does to make a soft device pass for another.
#pragma once

#include <climits>
#include <cstdint>
#include <string_view>

namespace weft::suite {

struct Profile {
    std::string_view name;
    uint32_t max_inline = UINT32_MAX;
    // It accepts any inline size, and reports its own.
    bool lowers_inline = false;
    // 0 if it has no SRQs.
    int max_srq_wr = INT_MAX;
    // Destroying a queue pair takes its completions out of the queue.
    bool cleans_queue = false;
    // A send is reported after the answer to it, as when its ACK is lost.
    bool late_sends = false;
};

const Profile& profile();

[[noreturn]] void limit_broken(const char* what);

} // namespace weft::suite
