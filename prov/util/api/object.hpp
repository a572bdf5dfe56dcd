// What all API objects share: how a fid leads to its object, and the table of generic operations.
#pragma once

#include "prov/util/base/error.hpp"
#include "prov/util/base/sharing.hpp"
#include "src/fid_ops.hpp"

#include <memory>

namespace weft {

// Fills any slot of an ops table with a function that returns -FI_ENOSYS.
inline constexpr struct Unsupported {
    template <class Result, class... Arguments>
    using Slot = Result (*)(Arguments...);

    template <class Result, class... Arguments>
    constexpr operator Slot<Result, Arguments...>() const { // NOLINT(*-explicit-*)
        return [](Arguments...) -> Result { return -FI_ENOSYS; };
    }
} unsupported;

// An object class T derives from its fid_... structure, which it names T::Fid, and has provider() and T::subsys for
// the log. It may have bind(fid&, flags), control(command, argument), open_ops(...), set_ops(...), in_use() and
// prepare_to_close(), which throws to refuse.
template <class T>
T& object_of(typename T::Fid* handle) noexcept {
    return static_cast<T&>(*handle);
}

template <class T>
T& object_of(fid* handle) noexcept {
    return object_of<T>(reinterpret_cast<typename T::Fid*>(handle));
}

// Runs a member function behind the C ABI.
template <class T, class Call>
auto call_on(T& object, Call call) noexcept {
    return guarded(object.provider(), T::subsys, [&] { return call(object); });
}

// The slot that calls `Member`, whose parameters are the slot's after the first.
template <auto Member>
struct Method;

template <class T, class Result, class... Arguments, Result (T::*Member)(Arguments...)>
struct Method<Member> {
    template <class Handle>
    static Result call(Handle* handle, Arguments... arguments) noexcept {
        return call_on(object_of<T>(handle), [&](T& object) { return (object.*Member)(arguments...); });
    }
};

template <class T>
inline constexpr fi_ops fid_ops{
    .size = sizeof(fi_ops),
    .close =
        [](fid* handle) noexcept {
            return call_on(object_of<T>(handle), [](T& object) {
                if constexpr (requires { object.in_use(); })
                    require(!object.in_use(), FI_EBUSY, "can't close an object that others still use");
                if constexpr (requires { object.prepare_to_close(); })
                    object.prepare_to_close();
                delete &object;
                return 0;
            });
        },
    .bind =
        [](fid* handle, fid* other, uint64_t flags) noexcept {
            return call_on(object_of<T>(handle), [&](T& object) {
                require(other, FI_EINVAL, "nothing to bind");
                if constexpr (requires { object.bind(*other, flags); })
                    return object.bind(*other, flags);
                else
                    return -FI_ENOSYS;
            });
        },
    .control =
        [](fid* handle, int command, void* argument) noexcept {
            return call_on(object_of<T>(handle), [&](T& object) {
                if constexpr (requires { object.control(command, argument); })
                    return object.control(command, argument);
                else
                    return -FI_ENOSYS;
            });
        },
    .ops_open =
        [](fid* handle, const char* name, uint64_t flags, void** ops, void* context) noexcept {
            return call_on(object_of<T>(handle), [&](T& object) {
                if constexpr (requires { object.open_ops(name, flags, ops, context); })
                    return object.open_ops(name, flags, ops, context);
                else
                    return -FI_ENOSYS;
            });
        },
    .tostr = unsupported,
    .ops_set =
        [](fid* handle, const char* name, uint64_t flags, void* ops, void* /*context*/) noexcept {
            return call_on(object_of<T>(handle), [&](T& object) {
                if constexpr (requires { object.set_ops(name, flags, ops); })
                    return object.set_ops(name, flags, ops);
                else
                    return -FI_ENOSYS;
            });
        },
};

template <class T>
fid make_fid(size_t fclass, void* context) noexcept {
    return {fclass, context, abi_table(fid_ops<T>)};
}

// Null unless the handle is one of Weft's objects of that class.
template <class T>
T* try_object(fid* handle) noexcept {
    return handle && handle->ops == &fid_ops<T> ? &object_of<T>(handle) : nullptr;
}

// Creates an object and gives it to the program, which will fi_close() it.
template <class T, class Handle, class... Arguments>
int open_object(Handle** result, Arguments&&... arguments) {
    require(result, FI_EINVAL, "no place for the new object");
    *result = new T(std::forward<Arguments>(arguments)...);
    return 0;
}

template <class T>
T& required(T* argument, const char* complaint) {
    require(argument, FI_EINVAL, complaint);
    return *argument;
}

// fi_getname's rule: copies what fits, and reports the whole size.
int copy_result(std::string_view bytes, void* buffer, size_t* size);

// fi_cq_strerror and fi_eq_strerror, where err_data is text that explains the error.
const char* describe_error(int error, const void* detail, char* buffer, size_t size) noexcept;

} // namespace weft
