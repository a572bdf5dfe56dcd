// The form that --json prints, and that saved snapshots are read from.
#pragma once

#include "src/snapshot/process.hpp"

namespace weft::tools::top {

// `why` is what --why would say.
void print_as_json(std::span<const snapshot::Process> processes, const std::vector<std::string>& why);

// A file may hold several such documents, and "-" is the standard input. Throws if it holds anything else.
std::vector<snapshot::Process> load_json(const std::string& path);

} // namespace weft::tools::top
