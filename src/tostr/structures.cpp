#include "src/tostr/structures.hpp"

#include "src/enum.hpp"
#include "src/tostr/values.hpp"

#include <cinttypes>

namespace weft::tostr {
namespace {

// The lines at one depth of indentation.
class Block {
public:
    Block(Writer& out, int depth) noexcept : out_(out), depth_(depth) {}

    void number(const char* key, uint64_t value) { line(key).print("%" PRIu64 "\n", value); }
    void integer(const char* key, int value) { line(key).print("%d\n", value); }
    void hex(const char* key, uint64_t value, int digits = 0) { line(key).print("0x%0*" PRIx64 "\n", digits, value); }
    void pointer(const char* key, const void* value) { line(key).print("%p\n", value); }
    void text(const char* key, const char* value) { line(key).print("%s\n", value ? value : "(null)"); }
    void version(const char* key, uint32_t value) { line(key).print("%u.%u\n", FI_MAJOR(value), FI_MINOR(value)); }

    void name(const char* key, const auto& value, Names names) { text(key, name_of(number_in(value), names)); }

    void flags(const char* key, uint64_t value, Names names) {
        line(key).text("[ ");
        write_flags(out_, value, names);
        out_.text(" ]\n");
    }

    void protocol(const char* key, uint32_t value) {
        write_protocol(line(key), value);
        out_.text("\n");
    }

    void address(const char* key, uint32_t format, const void* value, size_t size) {
        write_address(line(key), format, value, size);
        out_.text("\n");
    }

    void context_count(const char* key, size_t value) {
        value == FI_SHARED_CONTEXT ? text(key, "FI_SHARED_CONTEXT") : number(key, value);
    }

    template <typename T>
    void structure(const char* title, const T* value) {
        if (!value)
            return text(title, nullptr);
        out_.print("%*s%s:\n", 4 * depth_, "", title);
        members(Block(out_, depth_ + 1), *value);
    }

private:
    Writer& line(const char* key) {
        out_.print("%*s%s: ", 4 * depth_, "", key);
        return out_;
    }

    Writer& out_;
    int depth_;
};

// Writes a member of `from` under its own name.
#define MEMBER(kind, member, ...) to.kind(#member, from.member __VA_OPT__(, ) __VA_ARGS__)

void members(Block to, const fi_tx_attr& from) {
    MEMBER(flags, caps, caps);
    MEMBER(flags, mode, modes);
    MEMBER(flags, op_flags, op_flags);
    MEMBER(flags, msg_order, orders);
    MEMBER(number, inject_size);
    MEMBER(number, size);
    MEMBER(number, iov_limit);
    MEMBER(number, rma_iov_limit);
    MEMBER(hex, tclass);
}

void members(Block to, const fi_rx_attr& from) {
    MEMBER(flags, caps, caps);
    MEMBER(flags, mode, modes);
    MEMBER(flags, op_flags, op_flags);
    MEMBER(flags, msg_order, orders);
    MEMBER(number, size);
    MEMBER(number, iov_limit);
}

void members(Block to, const fi_ep_attr& from) {
    MEMBER(name, type, ep_types);
    MEMBER(protocol, protocol);
    MEMBER(number, protocol_version);
    MEMBER(number, max_msg_size);
    MEMBER(number, msg_prefix_size);
    MEMBER(number, max_order_raw_size);
    MEMBER(number, max_order_war_size);
    MEMBER(number, max_order_waw_size);
    MEMBER(hex, mem_tag_format, 16);
    MEMBER(context_count, tx_ctx_cnt);
    MEMBER(context_count, rx_ctx_cnt);
    MEMBER(number, auth_key_size);
}

void members(Block to, const fi_domain_attr& from) {
    MEMBER(pointer, domain);
    MEMBER(text, name);
    MEMBER(name, threading, threading_models);
    MEMBER(name, progress, progress_models);
    MEMBER(name, resource_mgmt, resource_models);
    MEMBER(name, av_type, av_types);
    MEMBER(flags, mr_mode, mr_modes);
    MEMBER(number, mr_key_size);
    MEMBER(number, cq_data_size);
    MEMBER(number, cq_cnt);
    MEMBER(number, ep_cnt);
    MEMBER(number, tx_ctx_cnt);
    MEMBER(number, rx_ctx_cnt);
    MEMBER(number, max_ep_tx_ctx);
    MEMBER(number, max_ep_rx_ctx);
    MEMBER(number, max_ep_stx_ctx);
    MEMBER(number, max_ep_srx_ctx);
    MEMBER(number, cntr_cnt);
    MEMBER(number, mr_iov_limit);
    MEMBER(flags, caps, caps);
    MEMBER(flags, mode, modes);
    MEMBER(number, auth_key_size);
    MEMBER(number, max_err_data);
    MEMBER(number, mr_cnt);
    MEMBER(hex, tclass);
    MEMBER(number, max_ep_auth_key);
    MEMBER(number, max_group_id);
    MEMBER(number, max_cntr_value);
    MEMBER(number, max_err_cntr_value);
}

void members(Block to, const fi_fabric_attr& from) {
    MEMBER(text, name);
    MEMBER(text, prov_name);
    MEMBER(version, prov_version);
    MEMBER(version, api_version);
}

void members(Block to, const fi_device_attr& from) {
    MEMBER(text, name);
    MEMBER(text, device_id);
    MEMBER(text, device_version);
    MEMBER(text, vendor_id);
    MEMBER(text, driver);
    MEMBER(text, firmware);
}

void members(Block to, const fi_pci_attr& from) {
    MEMBER(number, domain_id);
    MEMBER(number, bus_id);
    MEMBER(number, device_id);
    MEMBER(number, function_id);
}

void members(Block to, const fi_bus_attr& from) {
    MEMBER(name, bus_type, bus_types);
    if (from.bus_type == FI_BUS_PCI)
        to.structure("fi_pci_attr", &from.attr.pci);
}

void members(Block to, const fi_link_attr& from) {
    MEMBER(text, address);
    MEMBER(number, mtu);
    MEMBER(number, speed);
    MEMBER(name, state, link_states);
    MEMBER(text, network_type);
}

void members(Block to, const fid_nic& from) {
    to.structure("fi_device_attr", from.device_attr);
    to.structure("fi_bus_attr", from.bus_attr);
    to.structure("fi_link_attr", from.link_attr);
}

void members(Block to, const fi_info& from) {
    MEMBER(flags, caps, caps);
    MEMBER(flags, mode, modes);
    MEMBER(name, addr_format, address_formats);
    MEMBER(number, src_addrlen);
    MEMBER(number, dest_addrlen);
    to.address("src_addr", from.addr_format, from.src_addr, from.src_addrlen);
    to.address("dest_addr", from.addr_format, from.dest_addr, from.dest_addrlen);
    MEMBER(pointer, handle);
    to.structure("fi_tx_attr", from.tx_attr);
    to.structure("fi_rx_attr", from.rx_attr);
    to.structure("fi_ep_attr", from.ep_attr);
    to.structure("fi_domain_attr", from.domain_attr);
    to.structure("fi_fabric_attr", from.fabric_attr);
    from.nic ? to.structure("nic", from.nic) : to.pointer("nic", nullptr);
}

void members(Block to, const fi_av_attr& from) {
    MEMBER(name, type, av_types);
    MEMBER(number, count);
    MEMBER(number, ep_per_node);
    MEMBER(text, name);
    MEMBER(flags, flags, av_flags);
}

void members(Block to, const fi_cq_attr& from) {
    MEMBER(number, size);
    MEMBER(flags, flags, cq_flags);
    MEMBER(name, format, cq_formats);
    MEMBER(name, wait_obj, wait_objs);
    MEMBER(integer, signaling_vector);
    MEMBER(name, wait_cond, cq_wait_conds);
}

void members(Block to, const fi_cntr_attr& from) {
    MEMBER(name, events, cntr_events);
    MEMBER(name, wait_obj, wait_objs);
    MEMBER(hex, flags);
}

void members(Block to, const fi_mr_attr& from) {
    MEMBER(pointer, mr_iov);
    MEMBER(number, iov_count);
    MEMBER(flags, access, mr_access);
    MEMBER(hex, offset);
    MEMBER(hex, requested_key);
    MEMBER(pointer, context);
    MEMBER(number, auth_key_size);
    MEMBER(name, iface, hmem_ifaces);
}

void members(Block to, const fi_cq_err_entry& from) {
    MEMBER(pointer, op_context);
    MEMBER(hex, flags);
    MEMBER(number, len);
    MEMBER(pointer, buf);
    MEMBER(number, data);
    MEMBER(hex, tag);
    MEMBER(number, olen);
    MEMBER(integer, err);
    MEMBER(integer, prov_errno);
    MEMBER(pointer, err_data);
    MEMBER(number, err_data_size);
}

#undef MEMBER

// An object may describe itself. A network card's attributes are public, so it need not.
void write_fid(Writer& out, const fid& object) {
    if (object.fclass == FI_CLASS_NIC)
        return Block(out, 1).structure("nic", reinterpret_cast<const fid_nic*>(&object));
    char own[1024] = "";
    if (FI_CHECK_OP(object.ops, fi_ops, tostr) && object.ops->tostr(&object, own, sizeof own - 1) >= 0 && own[0])
        return out.text(own);
    Block(out, 0).pointer("fid", &object);
}

} // namespace

bool write_structure(Writer& out, const void* data, unsigned type) noexcept {
    Block top(out, 0);
    switch (type) {
    case FI_TYPE_INFO:
        top.structure("fi_info", static_cast<const fi_info*>(data));
        return true;
    case FI_TYPE_TX_ATTR:
        top.structure("fi_tx_attr", static_cast<const fi_tx_attr*>(data));
        return true;
    case FI_TYPE_RX_ATTR:
        top.structure("fi_rx_attr", static_cast<const fi_rx_attr*>(data));
        return true;
    case FI_TYPE_EP_ATTR:
        top.structure("fi_ep_attr", static_cast<const fi_ep_attr*>(data));
        return true;
    case FI_TYPE_DOMAIN_ATTR:
        top.structure("fi_domain_attr", static_cast<const fi_domain_attr*>(data));
        return true;
    case FI_TYPE_FABRIC_ATTR:
        top.structure("fi_fabric_attr", static_cast<const fi_fabric_attr*>(data));
        return true;
    case FI_TYPE_AV_ATTR:
        top.structure("fi_av_attr", static_cast<const fi_av_attr*>(data));
        return true;
    case FI_TYPE_CQ_ATTR:
        top.structure("fi_cq_attr", static_cast<const fi_cq_attr*>(data));
        return true;
    case FI_TYPE_CNTR_ATTR:
        top.structure("fi_cntr_attr", static_cast<const fi_cntr_attr*>(data));
        return true;
    case FI_TYPE_MR_ATTR:
        top.structure("fi_mr_attr", static_cast<const fi_mr_attr*>(data));
        return true;
    case FI_TYPE_CQ_ERR_ENTRY:
        top.structure("fi_cq_err_entry", static_cast<const fi_cq_err_entry*>(data));
        return true;
    case FI_TYPE_FID:
        write_fid(out, *static_cast<const fid*>(data));
        return true;
    default:
        return false;
    }
}

} // namespace weft::tostr
