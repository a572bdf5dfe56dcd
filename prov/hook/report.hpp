// Describing a call that has returned to the fabric's observer.
#pragma once

#include "prov/hook/arguments.hpp"
#include "prov/util/atomic/atomic.hpp"
#include "src/enum.hpp"

#include <initializer_list>
#include <tuple>

namespace weft::hook {

template <typename T>
Argument describe(T value) noexcept {
    using enum Argument::Type;
    using Pointee = std::remove_pointer_t<T>;
    if constexpr (std::is_enum_v<T>)
        return {OneOf<T, fi_datatype> ? datatype : OneOf<T, fi_op> ? op : number, {number_in(value)}};
    else if constexpr (std::is_integral_v<T>)
        return {std::is_signed_v<T> ? integer : number, {static_cast<uint64_t>(value)}};
    else
        return {.type = std::is_same_v<T, const char*>  ? text
                        : OneOf<Pointee, fi_msg>        ? msg
                        : OneOf<Pointee, fi_msg_tagged> ? tagged_msg
                        : OneOf<Pointee, fi_msg_rma>    ? rma_msg
                        : OneOf<Pointee, fi_msg_atomic> ? atomic_msg
                                                        : pointer,
                .pointer = value};
}

void notify(Wrapper& wrapper, const char* signature, Argument result, std::optional<size_t> bytes,
            std::initializer_list<Argument> arguments) noexcept;

// `args` are those that follow the object itself. Returns `result`.
template <typename Result, typename... Args>
Result report(Wrapper& wrapper, const char* signature, Result result, std::optional<size_t> bytes,
              Args... args) noexcept {
    notify(wrapper, signature, describe(result), bytes, {describe<const void*>(&wrapper), describe(args)...});
    return result;
}

// The bytes of a transfer, from the arguments that follow the endpoint. A barrier has none.
template <typename First, typename... Rest>
std::optional<size_t> payload([[maybe_unused]] First first, Rest... rest) noexcept {
    [[maybe_unused]] const std::tuple others(rest...);
    if constexpr (!std::is_pointer_v<First>) {
        return std::nullopt;
    } else if constexpr (requires { first->datatype; }) {
        return payload(first->msg_iov, first->desc, first->iov_count, first->datatype);
    } else if constexpr (requires { first->msg_iov; }) {
        return payload(first->msg_iov, first->desc, first->iov_count);
    } else {
        size_t count = 0;
        if constexpr (std::is_void_v<std::remove_pointer_t<First>>)
            count = std::get<0>(others);
        else
            for (const auto& [base, length] : std::span(first, first ? std::get<1>(others) : 0))
                count += length;
        if constexpr (OneOf<fi_datatype, Rest...>)
            count *= atomic::datatype_size(std::get<fi_datatype>(others));
        return count;
    }
}

} // namespace weft::hook
