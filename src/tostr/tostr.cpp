#include "src/enum.hpp"
#include "src/export.hpp"
#include "src/tostr/structures.hpp"
#include "src/tostr/values.hpp"

#include <cstring>

namespace weft::tostr {
namespace {

enum class Shape : uint8_t { name, flags32, flags64 };

struct Scalar {
    fi_type type;
    Shape shape;
    Names names;
};

constexpr Scalar scalars[] = {
    {FI_TYPE_CAPS, Shape::flags64, caps},
    {FI_TYPE_CQ_EVENT_FLAGS, Shape::flags64, completion_flags},
    {FI_TYPE_MODE, Shape::flags64, modes},
    {FI_TYPE_MSG_ORDER, Shape::flags64, orders},
    {FI_TYPE_OP_FLAGS, Shape::flags64, op_flags},
    {FI_TYPE_MR_MODE, Shape::flags32, mr_modes},
    {FI_TYPE_ADDR_FORMAT, Shape::name, address_formats},
    {FI_TYPE_ATOMIC_OP, Shape::name, ops},
    {FI_TYPE_ATOMIC_TYPE, Shape::name, datatypes},
    {FI_TYPE_AV_TYPE, Shape::name, av_types},
    {FI_TYPE_COLLECTIVE_OP, Shape::name, collective_ops},
    {FI_TYPE_CQ_FORMAT, Shape::name, cq_formats},
    {FI_TYPE_CQ_WAIT_COND, Shape::name, cq_wait_conds},
    {FI_TYPE_EP_TYPE, Shape::name, ep_types},
    {FI_TYPE_EQ_EVENT, Shape::name, eq_events},
    {FI_TYPE_HMEM_IFACE, Shape::name, hmem_ifaces},
    {FI_TYPE_LOG_LEVEL, Shape::name, log_levels},
    {FI_TYPE_LOG_SUBSYS, Shape::name, log_subsystems},
    {FI_TYPE_OP_TYPE, Shape::name, op_types},
    {FI_TYPE_PROGRESS, Shape::name, progress_models},
    {FI_TYPE_THREADING, Shape::name, threading_models},
    {FI_TYPE_WAIT_OBJ, Shape::name, wait_objs},
};

template <typename T>
T read(const void* data) noexcept {
    T value;
    std::memcpy(&value, data, sizeof value);
    return value;
}

bool write_scalar(Writer& out, const void* data, unsigned type) noexcept {
    for (const Scalar& scalar : scalars) {
        if (scalar.type != type)
            continue;
        const uint64_t value = scalar.shape == Shape::flags64 ? read<uint64_t>(data) : read<uint32_t>(data);
        if (scalar.shape == Shape::name)
            out.text(name_of(value, scalar.names));
        else
            write_flags(out, value, scalar.names);
        return true;
    }
    return false;
}

char* describe(std::span<char> buffer, const void* data, unsigned type) noexcept {
    if (!data && type != FI_TYPE_VERSION)
        return nullptr;
    Writer out(buffer);
    if (type == FI_TYPE_VERSION)
        out.print("%d.%d.%d", FI_MAJOR_VERSION, FI_MINOR_VERSION, FI_REVISION_VERSION);
    else if (type == FI_TYPE_PROTOCOL)
        write_protocol(out, read<uint32_t>(data));
    else if (!write_scalar(out, data, type) && !write_structure(out, data, type))
        out.text("Unknown type");
    return buffer.data();
}

} // namespace
} // namespace weft::tostr

WEFT_EXPORT char* fi_tostr_r(char* buf, size_t len, const void* data, fi_type type) {
    return buf && len ? weft::tostr::describe({buf, len}, data, weft::number_in(type)) : nullptr;
}

WEFT_EXPORT char* fi_tostr(const void* data, fi_type type) {
    static char buffer[8192];
    return weft::tostr::describe(buffer, data, weft::number_in(type));
}
