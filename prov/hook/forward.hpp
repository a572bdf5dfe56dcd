// Makes the entries of a wrapper's ops tables from the slots that they forward to.
#pragma once

#include "prov/hook/arguments.hpp"
#include "prov/hook/report.hpp"

#include <algorithm>
#include <string_view>
#include <tuple>

namespace weft::hook {

// A function's name in the API, and the names of its arguments.
template <size_t Size>
struct Signature {
    consteval Signature(const char (&from)[Size]) { std::copy_n(from, Size, text); }
    consteval size_t arity() const { return std::count(text, text + Size, ',') + 1; }
    // Not string_view::find, whose null test gcc 12 can't evaluate under -fsanitize=undefined.
    consteval bool has(std::string_view part) const {
        return std::search(text, text + Size, part.begin(), part.end()) != text + Size;
    }

    char text[Size]{};
};

// The provider's table of each kind. It is fetched for each call, because a provider may swap it.
#define TABLE(Object, member)                                                                                          \
    inline auto* table_in(fid* object, std::type_identity<decltype(Object::member)>) noexcept {                        \
        return reinterpret_cast<Object*>(object)->member;                                                              \
    }
// clang-format off
TABLE(fid, ops) TABLE(fid_fabric, ops) TABLE(fid_domain, ops) TABLE(fid_domain, mr) TABLE(fid_av, ops)
TABLE(fid_av_set, ops) TABLE(fid_cq, ops) TABLE(fid_cntr, ops) TABLE(fid_eq, ops) TABLE(fid_poll, ops)
TABLE(fid_wait, ops) TABLE(fid_ep, ops) TABLE(fid_ep, cm) TABLE(fid_ep, msg) TABLE(fid_ep, tagged) TABLE(fid_ep, rma)
TABLE(fid_ep, atomic) TABLE(fid_ep, collective)
#undef TABLE

// Where each kind of table ended in API 1.0. Only beyond that do the public headers trust its size.
template <typename Table> constexpr size_t first_size = sizeof(Table);
template <> inline constexpr size_t first_size<fi_ops> = offsetof(fi_ops, tostr);
template <> inline constexpr size_t first_size<fi_ops_av> = offsetof(fi_ops_av, av_set);
template <> inline constexpr size_t first_size<fi_ops_cm> = offsetof(fi_ops_cm, join);
template <> inline constexpr size_t first_size<fi_ops_cntr> = offsetof(fi_ops_cntr, adderr);
template <> inline constexpr size_t first_size<fi_ops_collective> = offsetof(fi_ops_collective, barrier2);
template <> inline constexpr size_t first_size<fi_ops_domain> = offsetof(fi_ops_domain, query_atomic);
template <> inline constexpr size_t first_size<fi_ops_fabric> = offsetof(fi_ops_fabric, domain2);

// The class picks a wrapper's tables, so it is taken from the provider only where the type allows several.
template <typename T> constexpr size_t class_of = FI_CLASS_UNSPEC;
template <> inline constexpr size_t class_of<fid_av> = FI_CLASS_AV;
template <> inline constexpr size_t class_of<fid_av_set> = FI_CLASS_AV_SET;
template <> inline constexpr size_t class_of<fid_cntr> = FI_CLASS_CNTR;
template <> inline constexpr size_t class_of<fid_cq> = FI_CLASS_CQ;
template <> inline constexpr size_t class_of<fid_domain> = FI_CLASS_DOMAIN;
template <> inline constexpr size_t class_of<fid_eq> = FI_CLASS_EQ;
template <> inline constexpr size_t class_of<fid_mc> = FI_CLASS_MC;
template <> inline constexpr size_t class_of<fid_mr> = FI_CLASS_MR;
template <> inline constexpr size_t class_of<fid_poll> = FI_CLASS_POLL;
template <> inline constexpr size_t class_of<fid_wait> = FI_CLASS_WAIT;
// clang-format on

// Calls the provider, or fails as the public headers would if it lacks the slot.
template <typename Table, typename Result, typename Self, typename... Args>
Result call_inner(const Wrapper& wrapper, Result (*Table::*slot)(Self, Args...),
                  std::type_identity_t<Args>... args) noexcept {
    if (const Table* table = table_in(wrapper.inner, std::type_identity<Table*>())) {
        const size_t offset = reinterpret_cast<const char*>(&(table->*slot)) - reinterpret_cast<const char*>(table);
        if (offset < std::max(first_size<Table>, table->size) && table->*slot)
            return (table->*slot)(reinterpret_cast<Self>(wrapper.inner), Inner<Args>(wrapper, args).get()...);
    }
    if constexpr (std::is_signed_v<Result>)
        return -FI_ENOSYS;
    else
        return {};
}

// Runs `open`, which has the provider store a new object in `*opened`, and puts a wrapper there instead.
template <typename T>
int open_wrapped(Wrapper& parent, T** opened, auto open) noexcept {
    const std::lock_guard lock(parent.family->mutex);
    const int status = open();
    if (status != 0 || !opened || !*opened)
        return status;
    auto* inner = reinterpret_cast<fid*>(*opened);
    *opened = reinterpret_cast<T*>(Wrapper::create(parent.family, inner, class_of<T> ? class_of<T> : inner->fclass));
    if (*opened) {
        // An alias, and a context with no attributes, have the default flags of their endpoint.
        Wrapper::of(*opened).sends_triggered = parent.sends_triggered;
        Wrapper::of(*opened).receives_triggered = parent.receives_triggered;
        return 0;
    }
    fi_close(inner);
    return -FI_ENOMEM;
}

// What a new wrapper must remember of the attributes that it was opened with.
inline void remember(Wrapper&, auto) noexcept {}

inline void remember(Wrapper& opened, fi_tx_attr* attr) noexcept {
    if (attr)
        opened.sends_triggered = (attr->op_flags & FI_TRIGGER) != 0;
}

inline void remember(Wrapper& opened, fi_rx_attr* attr) noexcept {
    if (attr)
        opened.receives_triggered = (attr->op_flags & FI_TRIGGER) != 0;
}

inline void remember(Wrapper& opened, fi_info* info) noexcept {
    if (!info)
        return;
    remember(opened, info->tx_attr);
    remember(opened, info->rx_attr);
    opened.keys_in_av = info->domain_attr && info->domain_attr->auth_key_size == FI_AV_AUTH_KEY;
}

// The context of a transfer that waits for a trigger, or else null.
template <typename... Args>
fi_triggered_context* trigger_of(bool by_default, Args... args) noexcept {
    const std::tuple all(args...);
    const auto first = std::get<0>(all);
    const auto last = std::get<sizeof...(Args) - 1>(all);
    void* context = nullptr;
    if constexpr (requires { first->context; })
        context = first && (last & FI_TRIGGER) ? first->context : nullptr;
    else if constexpr (std::is_pointer_v<decltype(last)>)
        context = by_default ? last : nullptr;
    return static_cast<fi_triggered_context*>(context);
}

template <Signature Name, auto Slot, typename = decltype(Slot)>
struct Entry;

template <Signature Name, auto Slot, typename Table, typename Result, typename Self, typename... Args>
struct Entry<Name, Slot, Result (*Table::*)(Self, Args...)> {
    static_assert(Name.arity() == 1 + sizeof...(Args));

    static Result plain(Self self, Args... args) noexcept {
        Wrapper& wrapper = Wrapper::of(self);
        return report(wrapper, Name.text, call_inner(wrapper, Slot, args...), {}, args...);
    }

    static Result transfer(Self self, Args... args) noexcept {
        Wrapper& wrapper = Wrapper::of(self);
        Replacements replacements;
        if constexpr (!OneOf<Table, fi_ops_collective>) {
            auto* context =
                trigger_of(Name.has("recv") ? wrapper.receives_triggered : wrapper.sends_triggered, args...);
            if (context && context->event_type == FI_TRIGGER_THRESHOLD)
                replacements.unwrap(context->trigger.threshold.cntr);
        }
        const Result result = call_inner(wrapper, Slot, args...);
        if (result != 0)
            replacements.undo();
        return report(wrapper, Name.text, result, result == 0 ? payload(args...) : std::nullopt, args...);
    }

    template <typename Object>
    static Result open(Self self, Args... args) noexcept {
        Wrapper& parent = Wrapper::of(self);
        Object** opened = std::get<Object**>(std::tuple(args...));
        const int status = open_wrapped(parent, opened, [&] { return call_inner(parent, Slot, args...); });
        if (status == 0 && opened && *opened)
            (remember(Wrapper::of(*opened), args), ...);
        // The new object tells more than the place where it was stored.
        const auto shown = [&]<typename T>(T argument) {
            if constexpr (std::is_same_v<T, Object**>)
                return status == 0 && opened ? *opened : nullptr;
            else
                return argument;
        };
        return report(parent, Name.text, status, {}, shown(args)...);
    }

    // The event is the only argument that the provider writes through an untyped pointer or an error entry.
    template <typename Event>
    static Result read_event(Self self, Args... args) noexcept {
        Wrapper& eq = Wrapper::of(self);
        const Result size = call_inner(eq, Slot, args...);
        if (size >= (std::is_void_v<Event> ? Result{sizeof(void*)} : 1))
            rewrite_event(*eq.family, std::get<Event*>(std::tuple(args...)));
        return report(eq, Name.text, size, {}, args...);
    }
};

template <Signature Name, auto Slot>
constexpr auto plain = Entry<Name, Slot>::plain;

template <Signature Name, auto Slot>
constexpr auto transfer = Entry<Name, Slot>::transfer;

template <typename Object, Signature Name, auto Slot>
constexpr auto opens = Entry<Name, Slot>::template open<Object>;

template <typename Event, Signature Name, auto Slot>
constexpr auto reads_event = Entry<Name, Slot>::template read_event<Event>;

} // namespace weft::hook
