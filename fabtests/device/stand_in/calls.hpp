// Counts calls and copies by the object that made them, and chooses the call that fails.
#pragma once

#include "fabtests/device/stand_in.h"

#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace stand_in {

using Lock = std::unique_lock<std::mutex>;

struct Caller {
    std::string file;
    std::map<std::string_view, uint64_t> calls;
    stand_in_copies copies[STAND_IN_HTOH + 1] = {};
};

class Calls {
public:
    // It may release the lock for a while.
    Caller& caller_at(const void* return_address, Lock& lock);
    // Throws if this is the call to fail. `name` must last for ever.
    void count(const char* name, Caller& caller);

    void fail(uint64_t nth, std::string_view name, std::string_view caller);
    const char* failed() const { return failed_; }

    uint64_t calls(std::string_view name, std::string_view caller) const;
    stand_in_copies copied(stand_in_direction direction, std::string_view caller) const;
    void reset();
    void report() const;

private:
    std::map<std::string, Caller> by_file_;
    std::map<const void*, Caller*> by_address_;
    uint64_t until_failure_ = 0;
    std::string failing_name_, failing_caller_;
    const char* failed_ = nullptr;
};

} // namespace stand_in
