// fi_info's listings, as text in the form of libfabric's tool, or as JSON.
#pragma once

#include "tools/info/options.hpp"

namespace weft::tools::info {

// A list may be null.
void print_entries(const Options& options, const fi_info* list);
void print_providers(const Options& options, const fi_info* list);
void print_variables(const Options& options);

// What fi_tostr says.
std::string describe(const void* value, fi_type type);
// "boolean"
const char* type_name(fi_param_type type);
// "2.6"
std::string version_text(uint32_t version);
// "0000:3b:00.0", or empty.
std::string pci_address(const fid_nic* nic);
// -1 if it is unknown.
int numa_node(fid_nic* nic);

} // namespace weft::tools::info
