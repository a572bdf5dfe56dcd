// Why a copy of GPU memory has failed, kept until its transfer is reported.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/state/completion_queue.hpp"

#include <exception>

namespace weft {

class CopyFailure {
public:
    // Inside a catch block.
    static CopyFailure current() noexcept {
        CopyFailure failure;
        failure.exception_ = std::current_exception();
        return failure;
    }

    explicit operator bool() const noexcept { return static_cast<bool>(exception_); }

    // It must be set. The result refers into it.
    Failure describe() const noexcept {
        try {
            std::rethrow_exception(exception_);
        } catch (const Error& error) {
            return {error.code(), error.what()};
        } catch (...) {
            return {FI_ENOMEM, "out of memory"};
        }
    }

private:
    std::exception_ptr exception_;
};

} // namespace weft
