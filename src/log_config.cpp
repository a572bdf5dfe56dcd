#include "src/log_config.hpp"

#include "src/log.hpp"
#include "src/log_file.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"
#include "src/tostr/names.hpp"

#include <algorithm>
#include <pthread.h>

namespace weft::log {
namespace {

Config the_config;

const tostr::Name* find(std::string_view word, tostr::Names names) {
    const auto found =
        std::ranges::find_if(names, [&](const tostr::Name& name) { return text::same(word, name.text); });
    return found == names.end() ? nullptr : &*found;
}

// How many levels a word turns on.
std::optional<int> parse_level(std::string_view word) {
    if (text::same(word, "none") || text::same(word, "off"))
        return 0;
    if (text::same(word, "warning"))
        return 1;
    const tostr::Name* level = find(word, tostr::log_levels);
    return level ? std::optional(static_cast<int>(level->value) + 1) : std::nullopt;
}

void read_config() {
    const auto level = settings::log_level.given();
    the_config.level_given = level.has_value();
    the_config.first_level_off = level ? parse_level(*level).value_or(1) : 0;
    const text::NameList subsystems(settings::log_subsys.view());
    for (const auto& [subsys, name] : tostr::log_subsystems)
        if (subsystems.admits(name))
            the_config.subsystems |= 1U << subsys;
    the_config.interval_ms = static_cast<uint64_t>(settings::log_interval.get_quietly());
    settings::log_prov.view().copy(the_config.providers, sizeof the_config.providers - 1);
    first_level_off.store(the_config.first_level_off, std::memory_order_relaxed);
}

void complain_of_word(const settings::Setting& setting, std::string_view word, tostr::Names valid,
                      const char* otherwise) {
    text::Nearest nearest(word);
    for (const tostr::Name& name : valid)
        nearest.consider(name.text);
    if (nearest.best().empty())
        setting.reject(word, otherwise);
    else
        complain("%s: can't use \"%.*s\"; did you mean %.*s?", setting.name(), WEFT_SV(word), WEFT_SV(nearest.best()));
}

} // namespace

const Config& config() noexcept {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_config);
    return the_config;
}

void check_config() noexcept {
    if (const auto level = settings::log_level.given(); level && !parse_level(*level))
        complain_of_word(settings::log_level, *level, tostr::log_levels,
                         "none, warn, trace, info or debug; using warn");
    text::NameList(settings::log_subsys.view()).for_each([](std::string_view word) {
        if (!find(word, tostr::log_subsystems))
            complain_of_word(settings::log_subsys, word, tostr::log_subsystems, "a subsystem, such as core or ep_ctrl");
    });
    check_location_mode();
    if (const auto providers = settings::log_prov.view(); providers.size() >= sizeof the_config.providers)
        settings::log_prov.reject(providers, "at most 255 characters; ignoring the rest");
}

} // namespace weft::log
