#include "tools/info/json.hpp"

#include "src/text.hpp"
#include "src/tostr/names.hpp"
#include "tools/common/json.hpp"
#include "tools/info/print.hpp"

#include <cstring>

namespace weft::tools::info {
namespace {

Json value_of(const char* text) {
    return text ? Json(text) : Json();
}

Json value_of(uint64_t number) {
    return number;
}

Json text_or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

Json name_or_number(uint64_t value, tostr::Names names) {
    const char* name = tostr::name_of(value, names, nullptr);
    return name ? Json(name) : Json(value);
}

Json flag_names(uint64_t flags, tostr::Names names) {
    Json json = Json::array();
    for (uint64_t bit = 1; bit; bit <<= 1)
        if (flags & bit)
            json.push_back(name_or_number(bit, names));
    return json;
}

Json address_text(uint32_t format, void* address, size_t size) {
    if (!address)
        return nullptr;
    if (format == FI_ADDR_STR)
        return std::string_view(static_cast<char*>(address), strnlen(static_cast<char*>(address), size));
    // Without an address vector, only fi_tostr knows how to spell every format.
    const fi_info bare{.addr_format = format, .src_addrlen = size, .src_addr = address};
    const std::string whole = describe(&bare, FI_TYPE_INFO);
    constexpr std::string_view label = "src_addr:";
    std::string_view rest = std::string_view(whole).substr(whole.find(label) + label.size());
    return text::next_item(rest, "\n");
}

// Keys are the structures' field names.
#define VALUE(field) json[#field] = value_of(from.field)
#define NAMED(field, names) json[#field] = name_or_number(from.field, tostr::names)
#define FLAGS(field, names) json[#field] = flag_names(static_cast<uint64_t>(from.field), tostr::names)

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
    json["prov_version"] = version_text(from.prov_version);
    json["api_version"] = version_text(from.api_version);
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

Json object_or_null(auto* structure) {
    Json json;
    if (structure)
        members(json, *structure);
    return json;
}

#define STRUCTURE(field) json[#field] = object_or_null(from.field)

void members(Json& json, fid_nic& from) {
    json["pci"] = text_or_null(pci_address(&from));
    const int node = numa_node(&from);
    json["numa_node"] = node >= 0 ? Json(node) : Json();
    STRUCTURE(device_attr);
    STRUCTURE(link_attr);
}

// The fields of the text summary come first.
void members(Json& json, const fi_info& from) {
    json["provider"] = value_of(from.fabric_attr->prov_name);
    json["fabric"] = value_of(from.fabric_attr->name);
    json["domain"] = value_of(from.domain_attr->name);
    json["version"] = version_text(from.fabric_attr->prov_version);
    json["type"] = name_or_number(from.ep_attr->type, tostr::ep_types);
    FLAGS(caps, caps);
    FLAGS(mode, modes);
    NAMED(addr_format, address_formats);
    json["src_addr"] = address_text(from.addr_format, from.src_addr, from.src_addrlen);
    json["dest_addr"] = address_text(from.addr_format, from.dest_addr, from.dest_addrlen);
    STRUCTURE(tx_attr);
    STRUCTURE(rx_attr);
    STRUCTURE(ep_attr);
    STRUCTURE(domain_attr);
    STRUCTURE(fabric_attr);
    STRUCTURE(nic);
}

// An array with an object for each item, which `fill` makes.
Json array_of(const auto& items, auto fill) {
    Json array = Json::array();
    for (const auto& item : items)
        fill(array.emplace_back(), item);
    return array;
}

} // namespace

void print_entries_as_json(const std::vector<const fi_info*>& entries) {
    print_json(array_of(entries, [](Json& json, const fi_info* entry) { members(json, *entry); }));
}

void print_providers_as_json(const std::vector<const fi_info*>& entries) {
    print_json(array_of(entries, [](Json& json, const fi_info* entry) {
        json["provider"] = value_of(entry->fabric_attr->prov_name);
        json["version"] = version_text(entry->fabric_attr->prov_version);
    }));
}

void print_variables_as_json(const std::vector<const fi_param*>& variables) {
    print_json(array_of(variables, [](Json& json, const fi_param* variable) {
        json["name"] = value_of(variable->name);
        json["type"] = type_name(variable->type);
        json["help"] = value_of(variable->help_string);
        json["value"] = value_of(variable->value);
    }));
}

void print_findings_as_json(const std::vector<Finding>& providers, const std::vector<Finding>& host) {
    const auto fill = [](Json& json, const Finding& finding) {
        json["name"] = finding.subject;
        json["status"] = status_name(finding.status);
        json["detail"] = finding.detail;
        json["advice"] = text_or_null(finding.advice);
    };
    print_json({{"providers", array_of(providers, fill)}, {"host", array_of(host, fill)}});
}

} // namespace weft::tools::info
