#include "tools/info/print.hpp"

#include "src/extensions.hpp"
#include "tools/info/json.hpp"

#include <cstdio>
#include <cstring>
#include <span>
#include <vector>

namespace weft::tools::info {
namespace {

bool contains(const std::string& text, const std::string& part) {
    return strcasestr(text.c_str(), part.c_str());
}

const char* or_empty(const char* text) {
    return text ? text : "";
}

void print_summary(const fi_info& entry) {
    printf("provider: %s\n", entry.fabric_attr->prov_name);
    printf("    fabric: %s\n", or_empty(entry.fabric_attr->name));
    printf("    domain: %s\n", or_empty(entry.domain_attr->name));
    printf("    version: %s\n", version_text(entry.fabric_attr->prov_version).c_str());
    printf("    type: %s\n", describe(&entry.ep_attr->type, FI_TYPE_EP_TYPE).c_str());
    if (const std::string name = describe(&entry.ep_attr->protocol, FI_TYPE_PROTOCOL); name != "Unknown")
        printf("    protocol: %s\n", name.c_str());
    else
        printf("    protocol: provider-specific (%#x)\n", entry.ep_attr->protocol);
    if (const std::string pci = pci_address(entry.nic); !pci.empty())
        printf("    pci: %s\n", pci.c_str());
}

// The listing is a valid shell script, whatever a value holds.
std::string shell_word(std::string_view value) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+@^,./:";
    if (value.find_first_not_of(plain) == value.npos)
        return std::string(value);
    std::string word = "'";
    for (const char& c : value)
        word += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
    return word + "'";
}

void print_variable(const fi_param& variable) {
    std::string help = variable.help_string;
    std::replace(help.begin(), help.end(), '\n', ' ');
    printf("# %s: %s\n# %s\n", variable.name, type_name(variable.type), help.c_str());
    if (variable.value)
        printf("%s=%s\n", variable.name, shell_word(variable.value).c_str());
    putchar('\n');
}

std::vector<const fi_info*> select(const fi_info* list, const std::string& substring) {
    std::vector<const fi_info*> entries;
    for (; list; list = list->next)
        if (substring.empty() || contains(describe(list, FI_TYPE_INFO), substring))
            entries.push_back(list);
    return entries;
}

} // namespace

std::string describe(const void* value, fi_type type) {
    char text[16384] = "";
    fi_tostr_r(text, sizeof text, value, type);
    return text;
}

const char* type_name(fi_param_type type) {
    constexpr const char* names[] = {"string", "integer", "boolean", "size"};
    return static_cast<size_t>(type) < std::size(names) ? names[type] : "unknown";
}

std::string version_text(uint32_t version) {
    return std::to_string(FI_MAJOR(version)).append(".").append(std::to_string(FI_MINOR(version)));
}

std::string pci_address(const fid_nic* nic) {
    if (!nic || !nic->bus_attr || nic->bus_attr->bus_type != FI_BUS_PCI)
        return {};
    const fi_pci_attr& pci = nic->bus_attr->attr.pci;
    char text[sizeof "0000:00:00.00"];
    snprintf(text, sizeof text, "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
    return text;
}

int numa_node(fid_nic* nic) {
    int node = -1;
    return nic && FI_CHECK_OP(nic->fid.ops, fi_ops, control) && fi_get_val(&nic->fid, nic_numa_node, &node) == 0 ? node
                                                                                                                 : -1;
}

void print_entries(const Options& options, const fi_info* list) {
    const std::vector<const fi_info*> entries = select(list, options.substring);
    if (options.json)
        return print_entries_as_json(entries);
    for (const fi_info* entry : entries) {
        if (options.verbose)
            printf("---\n%s", describe(entry, FI_TYPE_INFO).c_str());
        else
            print_summary(*entry);
        if (const int node = numa_node(entry->nic); node >= 0)
            printf("    numa_node: %d\n", node);
    }
}

void print_providers(const Options& options, const fi_info* list) {
    const std::vector<const fi_info*> entries = select(list, "");
    if (options.json)
        return print_providers_as_json(entries);
    for (const fi_info* entry : entries)
        printf("%s:\n    version: %s\n", entry->fabric_attr->prov_name,
               version_text(entry->fabric_attr->prov_version).c_str());
}

void print_variables(const Options& options) {
    fi_param* all = nullptr;
    int count = 0;
    check(fi_getparams(&all, &count), "fi_getparams");
    const std::unique_ptr<fi_param, decltype(&fi_freeparams)> owner(all, fi_freeparams);
    std::vector<const fi_param*> variables;
    for (const fi_param& each : std::span(all, static_cast<size_t>(count)))
        if (contains(each.name, options.substring))
            variables.push_back(&each);
    if (options.json)
        return print_variables_as_json(variables);
    for (const fi_param* variable : variables)
        print_variable(*variable);
}

} // namespace weft::tools::info
