// Failures inside the library are exceptions. guarded() turns them into error codes at the C ABI.
#pragma once

#include <cerrno>
#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdexcept>
#include <string>

namespace weft {

class Error : public std::runtime_error {
public:
    // `code` is a positive FI_E... or errno value.
    Error(int code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
    int code() const noexcept { return code_; }

private:
    int code_;
};

// Throws errno as the failure of `action`, with the limit to raise if there is one.
[[noreturn]] void throw_errno(const char* action);

// Passes on the result of a system call, or throws.
template <class Result>
Result checked(Result result, const char* action) {
    if (result < 0)
        throw_errno(action);
    return result;
}

// Refuses a caller's argument or state.
[[noreturn]] void refuse(int code, const char* cause);

inline void require(bool condition, int code, const char* cause) {
    if (!condition) [[unlikely]]
        refuse(code, cause);
}

// Inside a catch block: logs the exception, and returns its positive code.
int log_exception(const fi_provider* provider, fi_log_subsys subsys) noexcept;

template <class Call>
auto guarded(const fi_provider* provider, fi_log_subsys subsys, Call call) noexcept -> decltype(call()) {
    try {
        return call();
    } catch (const std::exception&) {
        return -log_exception(provider, subsys);
    }
}

} // namespace weft
