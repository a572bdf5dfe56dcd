#include "src/check_variables.hpp"

#include "src/config.hpp"
#include "src/log.hpp"
#include "src/log_config.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <unistd.h>

namespace weft {
namespace {

// libfabric has these, so they are no misspellings of the settings that they resemble.
constexpr std::array<std::string_view, 2> lookalikes{"FI_VERBS_TX_SIZE", "FI_SM2_DISABLE_CMA"};

void check_name(std::string_view name, const char* source) {
    text::Nearest nearest(name);
    for (const settings::Setting* setting : settings::all()) {
        if (text::same(name, setting->name()))
            return;
        nearest.consider(setting->name());
        // The prefix is easily forgotten in the file.
        if (text::same(name, std::string_view(setting->name()).substr(3)))
            return complain("%s: no variable %.*s; did you mean %s?", source, WEFT_SV(name), setting->name());
    }
    if (!nearest.best().empty() && std::ranges::count(lookalikes, name) == 0)
        complain("%s: no variable %.*s; did you mean %.*s?", source, WEFT_SV(name), WEFT_SV(nearest.best()));
    else if (!text::starts_with(name, "FI_"))
        complain("%s: no variable %.*s; names start with FI_", source, WEFT_SV(name));
    else
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_CORE, "%s: only a plugin could use %.*s", source, WEFT_SV(name));
}

void check_file() {
    const config::File& file = config::file();
    if (file.error)
        complain("can't read %s: %s", file.path, fi_strerror(file.error));
    if (file.text.find('\0') != file.text.npos)
        return complain("%s: not plain text; save it as UTF-8", file.path);
    int complaints_left = 10;
    config::Reader reader(file.text);
    while (const auto line = reader.next()) {
        // The line itself is not shown: it may hold a key.
        if (!line->name.empty())
            check_name(line->name, file.path);
        else if (complaints_left-- > 0)
            complain("%s: line %d: expected NAME=value", file.path, line->number);
    }
}

} // namespace

void check_variables() noexcept {
    check_file();
    for (char** entry = environ; entry && *entry; ++entry)
        if (const std::string_view line = *entry; text::starts_with(line, "FI_"))
            check_name(line.substr(0, line.find('=')), "environment");
    for (const settings::Setting* setting : settings::all())
        setting->check();
    log::check_config();
}

} // namespace weft
