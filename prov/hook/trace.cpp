#include "prov/hook/hook.hpp"
#include "prov/hook/report.hpp"
#include "src/log.hpp"
#include "src/text.hpp"
#include "src/tostr/names.hpp"
#include "src/tostr/writer.hpp"

#include <algorithm>
#include <cinttypes>
#include <string_view>

namespace weft::hook {
namespace {

using tostr::Writer;

void write_argument(Writer& out, std::string_view name, const Argument& argument) noexcept;

void write_number(Writer& out, std::string_view name, uint64_t value) noexcept {
    const auto among = [&](std::initializer_list<std::string_view> names) {
        return std::find(names.begin(), names.end(), name) != names.end();
    };
    if (value == FI_ADDR_UNSPEC && among({"addr", "dest", "group", "peer", "source"}))
        out.text("FI_ADDR_UNSPEC");
    else if (among({"access", "data", "flags", "ignore", "key", "offset", "tag"}))
        out.print("0x%" PRIx64, value);
    else
        out.print("%" PRIu64, value);
}

// Follows no pointer in the message, since the provider may have refused it for a bad one.
template <typename Message>
void write_message(Writer& out, const void* pointer) noexcept {
    if (!pointer)
        return out.text(nullptr);
    const auto& message = *static_cast<const Message*>(pointer);
    const auto member = [&](const char* name, auto value) {
        out.print(", %s=", name);
        write_argument(out, name, describe(value));
    };
    out.print("{iov_count=%zu", message.iov_count);
    member("addr", message.addr);
    if constexpr (requires { message.tag; }) {
        member("tag", message.tag);
        member("ignore", message.ignore);
    }
    if constexpr (requires { message.rma_iov_count; })
        member("rma_iov_count", message.rma_iov_count);
    if constexpr (requires { message.op; }) {
        member("datatype", message.datatype);
        member("op", message.op);
    }
    member("context", message.context);
    member("data", message.data);
    out.text("}");
}

void write_argument(Writer& out, std::string_view name, const Argument& argument) noexcept {
    using enum Argument::Type;
    switch (argument.type) {
    case integer:
        return out.print("%" PRId64, static_cast<int64_t>(argument.number));
    case number:
        return write_number(out, name, argument.number);
    case pointer:
        return out.print("%p", argument.pointer);
    case text:
        return argument.pointer ? out.print("\"%s\"", static_cast<const char*>(argument.pointer)) : out.text(nullptr);
    case datatype:
        return out.text(tostr::name_of(argument.number, tostr::datatypes));
    case op:
        return out.text(tostr::name_of(argument.number, tostr::ops));
    case msg:
        return write_message<fi_msg>(out, argument.pointer);
    case tagged_msg:
        return write_message<fi_msg_tagged>(out, argument.pointer);
    case rma_msg:
        return write_message<fi_msg_rma>(out, argument.pointer);
    case atomic_msg:
        return write_message<fi_msg_atomic>(out, argument.pointer);
    }
}

// "fi_inject(ep=0x5590, buf=0x7ffd, len=8, dest=0) = 0, 8 bytes"
void write_call(Writer& out, const Call& call) noexcept {
    std::string_view names = call.signature;
    const std::string_view function = function_name(names);
    out.print("%.*s(", WEFT_SV(function));
    names.remove_prefix(function.size());
    for (const Argument& argument : call.arguments) {
        const std::string_view name = text::next_item(names, "(,)");
        if (name.empty())
            break;
        out.print("%s%.*s=", &argument == call.arguments.data() ? "" : ", ", WEFT_SV(name));
        write_argument(out, name, argument);
    }
    out.text(") = ");
    write_argument(out, {}, call.result);
    if (call.result.type == Argument::Type::integer && static_cast<int64_t>(call.result.number) < 0)
        out.print(" (%s)", fi_strerror(static_cast<int>(call.result.number)));
    if (call.bytes)
        out.print(", %zu bytes", *call.bytes);
}

// A program that spins makes millions of calls that tell nothing new.
bool repeats_idle_call(const Call& call) noexcept {
    const bool reads_counter = call.result.type == Argument::Type::number;
    const bool same_call = call.last.signature.exchange(call.signature, std::memory_order_relaxed) == call.signature;
    const bool same_result =
        (call.must_retry() || reads_counter) && call.last.result.load(std::memory_order_relaxed) == call.result.number;
    call.last.result.store(call.must_retry() || reads_counter ? call.result.number : 0, std::memory_order_relaxed);
    return same_call && same_result;
}

class Tracer final : public Observer {
public:
    using Observer::Observer;

    void called(const Call& call) noexcept override {
        if (!log::enabled(provider(), FI_LOG_TRACE, call.subsystem))
            return;
        if (repeats_idle_call(call) && !log::enabled(provider(), FI_LOG_DEBUG, call.subsystem)) {
            call.last.repeats.fetch_add(1, std::memory_order_relaxed);
            return;
        }
        char line[768];
        Writer out(line);
        write_call(out, call);
        if (const uint64_t repeats = call.last.repeats.exchange(0, std::memory_order_relaxed))
            out.print(" [this object's previous call repeated %" PRIu64 " times]", repeats);
        log::print(provider(), FI_LOG_TRACE, call.subsystem, "trace", __LINE__, "%s", line);
    }
};

} // namespace

constinit fi_provider trace_provider = hook_provider<Tracer>("ofi_hook_trace");

} // namespace weft::hook
