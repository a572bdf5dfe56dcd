#include "calls.hpp"

#include "error.hpp"

#include <cinttypes>
#include <cstdio>
#include <dlfcn.h>
#include <unistd.h>

namespace stand_in {
namespace {

bool matches(const Caller& caller, std::string_view part) {
    return caller.file.find(part) != std::string::npos;
}

} // namespace

Caller& Calls::caller_at(const void* return_address, Lock& lock) {
    if (auto known = by_address_.find(return_address); known != by_address_.end())
        return *known->second;
    // dladdr takes the loader's lock, which a library's constructor holds when it calls us.
    lock.unlock();
    Dl_info info{};
    std::string_view path = dladdr(return_address, &info) && info.dli_fname ? info.dli_fname : "";
    std::string file(path.substr(path.rfind('/') + 1));
    lock.lock();
    Caller& caller = by_file_.try_emplace(file, Caller{file}).first->second;
    by_address_[return_address] = &caller;
    return caller;
}

void Calls::count(const char* name, Caller& caller) {
    ++caller.calls[name];
    if (until_failure_ && (failing_name_.empty() || failing_name_ == name) && matches(caller, failing_caller_) &&
        --until_failure_ == 0) {
        failed_ = name;
        throw Error{CUDA_ERROR_UNKNOWN};
    }
}

void Calls::fail(uint64_t nth, std::string_view name, std::string_view caller) {
    until_failure_ = nth;
    failing_name_ = name;
    failing_caller_ = caller;
    failed_ = nullptr;
}

uint64_t Calls::calls(std::string_view name, std::string_view part) const {
    uint64_t total = 0;
    for (const auto& [file, caller] : by_file_)
        for (const auto& [called, count] : caller.calls)
            if (matches(caller, part) && (name.empty() || name == called))
                total += count;
    return total;
}

stand_in_copies Calls::copied(stand_in_direction direction, std::string_view part) const {
    stand_in_copies total{};
    for (const auto& [file, caller] : by_file_)
        if (matches(caller, part)) {
            total.count += caller.copies[direction].count;
            total.bytes += caller.copies[direction].bytes;
        }
    return total;
}

void Calls::reset() {
    for (auto& [file, caller] : by_file_)
        caller = Caller{file};
}

void Calls::report() const {
    constexpr const char* directions[] = {"HtoD", "DtoH", "DtoD", "HtoH"};
    for (const auto& [file, caller] : by_file_) {
        for (const auto& [name, count] : caller.calls)
            std::fprintf(stderr, "CUDA stand-in %d: %s %s: %" PRIu64 " calls\n", getpid(), file.c_str(), name.data(),
                         count);
        for (size_t i = 0; i < std::size(directions); ++i)
            if (caller.copies[i].count)
                std::fprintf(stderr, "CUDA stand-in %d: %s %s: %" PRIu64 " copies, %" PRIu64 " bytes\n", getpid(),
                             file.c_str(), directions[i], caller.copies[i].count, caller.copies[i].bytes);
    }
    if (failed_)
        std::fprintf(stderr, "CUDA stand-in %d: failed %s\n", getpid(), failed_);
}

} // namespace stand_in
