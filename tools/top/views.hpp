// What the screen and --once show. All of the text is printable.
#pragma once

#include "src/snapshot/process.hpp"
#include "tools/top/table.hpp"

#include <optional>

namespace weft::tools::top {

using Lines = std::vector<std::string>;

// The processes must outlive it.
class Views {
public:
    using Process = snapshot::Process;
    using Observed = snapshot::Observed;

    explicit Views(std::span<const Process> processes) : processes_(processes), directory_(processes) {}

    static RowKey key_of(const Process& process);
    static RowKey key_of(const Observed& endpoint, const snapshot::Peer& peer);

    Table process_table() const;
    // These take some of a process's endpoints.
    Table peer_table(const Process& process, std::span<const Observed> endpoints) const;
    // With `peer`, only those that concern it.
    Table entry_table(const Process& process, std::span<const Observed> endpoints,
                      std::optional<size_t> peer = {}) const;

    static std::string describe(const Process& process);
    static Lines describe(const Process& process, const Observed& endpoint);
    Lines describe(const Process& process, const Observed& endpoint, size_t peer) const;

    // All that there is.
    Lines report() const;

private:
    std::string short_name(const Process& process, const snapshot::Peer& peer) const;

    std::span<const Process> processes_;
    snapshot::Directory directory_;
};

} // namespace weft::tools::top
