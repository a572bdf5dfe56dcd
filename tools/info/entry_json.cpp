// An fi_info as JSON. Keys are the structures' field names, and the summary's fields come first.
#include "tools/info/print.hpp"

#include "src/text.hpp"
#include "src/tostr/names.hpp"

#include <cstring>

namespace weft::tools::info {
namespace {

// A number without a name is written as a number.
void write_name(Json& json, uint64_t value, tostr::Names names) {
    const char* name = tostr::name_of(value, names, nullptr);
    name ? json.value(name) : json.value(value);
}

void write_flags(Json& json, uint64_t flags, tostr::Names names) {
    json.array([&] {
        for (uint64_t bit = 1; bit; bit <<= 1)
            if (flags & bit)
                write_name(json, bit, names);
    });
}

void write_address(Json& json, uint32_t format, void* address, size_t size) {
    if (!address)
        return json.null();
    if (format == FI_ADDR_STR)
        return json.value(std::string_view(static_cast<char*>(address), strnlen(static_cast<char*>(address), size)));
    // Without an address vector, only fi_tostr knows how to spell every format.
    const fi_info bare{.addr_format = format, .src_addrlen = size, .src_addr = address};
    const std::string whole = describe(&bare, FI_TYPE_INFO);
    constexpr std::string_view label = "src_addr:";
    std::string_view rest = std::string_view(whole).substr(whole.find(label) + label.size());
    json.value(text::next_item(rest, "\n"));
}

#define VALUE(field) json.key(#field).value(from.field)
#define NAMED(field, names) write_name(json.key(#field), from.field, tostr::names)
#define FLAGS(field, names) write_flags(json.key(#field), static_cast<uint64_t>(from.field), tostr::names)

template <class Context>
void context_members(Json& json, const Context& from) {
    FLAGS(caps, caps);
    FLAGS(mode, modes);
    FLAGS(op_flags, op_flags);
    FLAGS(msg_order, orders);
    VALUE(size);
    VALUE(iov_limit);
}

void members(Json& json, const fi_tx_attr& from) {
    context_members(json, from);
    VALUE(rma_iov_limit);
    VALUE(inject_size);
    VALUE(tclass);
}

void members(Json& json, const fi_rx_attr& from) {
    context_members(json, from);
}

void members(Json& json, const fi_ep_attr& from) {
    NAMED(type, ep_types);
    NAMED(protocol, protocols);
    VALUE(protocol_version);
    VALUE(max_msg_size);
    VALUE(msg_prefix_size);
    VALUE(max_order_raw_size);
    VALUE(max_order_war_size);
    VALUE(max_order_waw_size);
    VALUE(mem_tag_format);
    VALUE(tx_ctx_cnt);
    VALUE(rx_ctx_cnt);
    VALUE(auth_key_size);
}

void members(Json& json, const fi_domain_attr& from) {
    VALUE(name);
    NAMED(threading, threading_models);
    NAMED(progress, progress_models);
    NAMED(resource_mgmt, resource_models);
    NAMED(av_type, av_types);
    FLAGS(mr_mode, mr_modes);
    FLAGS(caps, caps);
    FLAGS(mode, modes);
    VALUE(mr_key_size);
    VALUE(cq_data_size);
    VALUE(cq_cnt);
    VALUE(ep_cnt);
    VALUE(tx_ctx_cnt);
    VALUE(rx_ctx_cnt);
    VALUE(max_ep_tx_ctx);
    VALUE(max_ep_rx_ctx);
    VALUE(max_ep_stx_ctx);
    VALUE(max_ep_srx_ctx);
    VALUE(cntr_cnt);
    VALUE(mr_iov_limit);
    VALUE(mr_cnt);
    VALUE(auth_key_size);
    VALUE(max_err_data);
    VALUE(tclass);
}

void members(Json& json, const fi_fabric_attr& from) {
    VALUE(name);
    VALUE(prov_name);
    json.key("prov_version").value(version_text(from.prov_version));
    json.key("api_version").value(version_text(from.api_version));
}

void members(Json& json, const fi_device_attr& from) {
    VALUE(name);
    VALUE(device_id);
    VALUE(device_version);
    VALUE(vendor_id);
    VALUE(driver);
    VALUE(firmware);
}

void members(Json& json, const fi_link_attr& from) {
    VALUE(address);
    VALUE(mtu);
    VALUE(speed);
    NAMED(state, link_states);
    VALUE(network_type);
}

void members(Json& json, fid_nic& from);

void write_structure(Json& json, auto* structure) {
    structure ? json.object([&] { members(json, *structure); }) : json.null();
}

#define STRUCTURE(field) write_structure(json.key(#field), from.field)

void members(Json& json, fid_nic& from) {
    const std::string pci = pci_address(&from);
    json.key("pci").value(pci.empty() ? nullptr : pci.c_str());
    const int node = numa_node(&from);
    node >= 0 ? json.key("numa_node").value(node) : json.key("numa_node").null();
    STRUCTURE(device_attr);
    STRUCTURE(link_attr);
}

} // namespace

void write_json(Json& json, const fi_info& from) {
    json.key("provider").value(from.fabric_attr->prov_name);
    json.key("fabric").value(from.fabric_attr->name);
    json.key("domain").value(from.domain_attr->name);
    json.key("version").value(version_text(from.fabric_attr->prov_version));
    write_name(json.key("type"), from.ep_attr->type, tostr::ep_types);
    FLAGS(caps, caps);
    FLAGS(mode, modes);
    NAMED(addr_format, address_formats);
    write_address(json.key("src_addr"), from.addr_format, from.src_addr, from.src_addrlen);
    write_address(json.key("dest_addr"), from.addr_format, from.dest_addr, from.dest_addrlen);
    STRUCTURE(tx_attr);
    STRUCTURE(rx_attr);
    STRUCTURE(ep_attr);
    STRUCTURE(domain_attr);
    STRUCTURE(fabric_attr);
    STRUCTURE(nic);
}

} // namespace weft::tools::info
