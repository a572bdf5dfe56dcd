// Which providers the user (FI_PROVIDER) and the program (prov_name) ask for.
// A full name such as "tcp;ofi_rxm" has parts: a core provider, then the utilities layered over it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft {

// The utility that libfabric's users name to get RDM endpoints over tcp or verbs.
inline constexpr std::string_view rxm_name = "ofi_rxm";
// libfabric's first TCP provider, which job scripts and test lists still name.
inline constexpr std::string_view sockets_name = "sockets";

bool is_utility_name(std::string_view part) noexcept;

// The parts of a full name, in any order. The prov_name hint may also exclude providers with "^name".
class ProviderName {
public:
    explicit ProviderName(std::string_view text);

    const std::vector<std::string>& parts() const noexcept { return parts_; }
    bool has(std::string_view part) const noexcept;
    bool is_exactly(std::string_view part) const noexcept { return parts_.size() == 1 && has(part); }
    bool excludes(std::string_view part) const noexcept;
    // The first part that is no utility, and the last one that is. Either may be empty.
    std::string_view core() const noexcept;
    std::string_view utility() const noexcept;

private:
    std::vector<std::string> parts_;
    std::vector<std::string> excluded_;
};

// FI_PROVIDER: a comma list of full names, negated as a whole by a leading '^'.
class Selection {
public:
    explicit Selection(std::string_view text);

    const std::vector<ProviderName>& items() const noexcept { return items_; }
    // Whether it lists what is wanted, rather than nothing or what is not.
    bool is_positive() const noexcept { return !negated_ && !items_.empty(); }

    // Whether a provider need not be asked at all.
    bool hides(std::string_view provider) const noexcept;
    // Whether entries of this full name may be returned.
    bool admits(const ProviderName& name) const noexcept;
    bool names_only(std::string_view provider) const noexcept;

private:
    std::vector<ProviderName> items_;
    bool negated_;
};

} // namespace weft
