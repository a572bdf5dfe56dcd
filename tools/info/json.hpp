// What fi_info --json prints. One source file has it all, because nlohmann-json is slow to compile.
#pragma once

#include "tools/info/check.hpp"

namespace weft::tools::info {

void print_entries_as_json(const std::vector<const fi_info*>& entries);
void print_providers_as_json(const std::vector<const fi_info*>& entries);
void print_variables_as_json(const std::vector<const fi_param*>& variables);
void print_findings_as_json(const std::vector<Finding>& providers, const std::vector<Finding>& host);

} // namespace weft::tools::info
