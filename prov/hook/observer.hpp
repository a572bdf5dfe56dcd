// What a hook sees of the calls that pass through it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>

namespace weft::hook {

struct Argument {
    enum class Type : uint8_t { integer, number, pointer, text, datatype, op, msg, tagged_msg, rma_msg, atomic_msg };

    Type type;
    union {
        uint64_t number;
        const void* pointer;
    };
};

// The call that an object last made, so that a spinning caller can be recognised.
struct LastCall {
    std::atomic<const char*> signature{};
    std::atomic<uint64_t> result{};
    std::atomic<uint64_t> repeats{};
};

inline std::string_view function_name(std::string_view signature) noexcept {
    return signature.substr(0, signature.find('('));
}

// A call that has returned.
struct Call {
    // As in "fi_inject(ep, buf, len, dest)". Each function's has one address.
    const char* signature;
    fi_log_subsys subsystem;
    std::span<const Argument> arguments;
    Argument result;
    // The size of a transfer that was accepted.
    std::optional<size_t> bytes;
    LastCall& last;

    bool must_retry() const noexcept {
        return result.type == Argument::Type::integer && static_cast<int64_t>(result.number) == -FI_EAGAIN;
    }
};

// One for each hooked fabric. Any thread may call it.
class Observer {
public:
    explicit Observer(const fi_provider* provider) noexcept : provider_(provider) {}
    virtual ~Observer() = default;

    virtual void called(const Call& call) noexcept = 0;
    virtual void fabric_closed() noexcept {}

protected:
    // The wrapped provider, in whose name the hook logs.
    const fi_provider* provider() const noexcept { return provider_; }

private:
    const fi_provider* provider_;
};

} // namespace weft::hook
