#include "src/params.hpp"

#include "src/config.hpp"
#include "src/export.hpp"
#include "src/info.hpp"
#include "src/log.hpp"
#include "src/registry.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <forward_list>
#include <mutex>
#include <utility>

namespace weft::params {
namespace {

struct Definition {
    const fi_provider* provider;
    std::string variable;
    fi_param_type type;
    std::string help;
};

struct Table {
    std::vector<Definition> definitions;
    // fi_param_get's strings, which callers keep for as long as they like.
    std::forward_list<std::string> values;
};

constinit std::mutex mutex;
// A plain pointer, so that it outlives the destructors that run at exit.
constinit Table* the_table = nullptr;

// The caller holds the mutex.
Table& table() {
    if (!the_table)
        the_table = new Table;
    return *the_table;
}

std::string variable_name(const fi_provider* provider, const char* param_name) {
    std::string name = "FI_";
    if (provider && provider->name)
        name.append(provider->name).append("_");
    name += param_name;
    std::transform(name.begin(), name.end(), name.begin(), text::upper);
    return name;
}

std::optional<fi_param_type> find_type(const std::string& variable) {
    const std::lock_guard lock(mutex);
    for (const Definition& each : table().definitions)
        if (each.variable == variable)
            return each.type;
    for (const settings::Setting* setting : settings::all())
        if (variable == setting->name())
            return setting->type();
    return std::nullopt;
}

char* keep(std::string_view value) {
    const std::lock_guard lock(mutex);
    auto& values = table().values;
    const auto found = std::find(values.begin(), values.end(), value);
    return (found != values.end() ? *found : values.emplace_front(value)).data();
}

template <class T, class Parsed>
bool store(void* destination, const std::optional<Parsed>& parsed) {
    if (parsed)
        *static_cast<T*>(destination) = static_cast<T>(*parsed);
    return parsed.has_value();
}

// Returns null, or what was expected instead.
const char* convert(std::string_view given, fi_param_type type, void* value) {
    switch (type) {
    case FI_PARAM_STRING:
        *static_cast<char**>(value) = keep(given);
        return nullptr;
    case FI_PARAM_INT: {
        const auto number = text::parse_int(given);
        return std::in_range<int>(number.value_or(0)) && store<int>(value, number) ? nullptr : "a whole number";
    }
    case FI_PARAM_BOOL:
        return store<int>(value, text::parse_bool(given)) ? nullptr : "yes or no";
    case FI_PARAM_SIZE_T:
        break;
    }
    return store<size_t>(value, text::parse_size(given)) ? nullptr : "a size";
}

struct FreeParams {
    void operator()(fi_param* params) const noexcept {
        for (const fi_param* each = params; each && each->name; ++each)
            for (const char* string : {each->name, each->help_string, each->value})
                free(const_cast<char*>(string));
        free(params);
    }
};

// The array that fi_getparams returns, which ends in a zeroed element.
class Listing {
public:
    explicit Listing(size_t capacity) : params_(static_cast<fi_param*>(calloc(capacity + 1, sizeof(fi_param)))) {
        if (!params_)
            throw std::bad_alloc();
    }

    void add(const char* variable, fi_param_type type, std::string_view help, bool secret) {
        fi_param* const end = params_.get() + count_;
        if (std::any_of(params_.get(), end, [&](const fi_param& each) { return text::same(each.name, variable); }))
            return;
        end->name = duplicate_string(variable);
        end->type = type;
        end->help_string = duplicate_string(help);
        if (const auto value = config::lookup(variable))
            end->value = duplicate_string(secret ? "(hidden)" : *value);
        ++count_;
    }

    int count() const { return count_; }
    fi_param* release() { return params_.release(); }

private:
    std::unique_ptr<fi_param, FreeParams> params_;
    int count_ = 0;
};

} // namespace

void forget(const fi_provider* provider) noexcept {
    const std::lock_guard lock(mutex);
    if (the_table)
        std::erase_if(the_table->definitions, [&](const Definition& each) { return each.provider == provider; });
}

void free_all() noexcept {
    delete std::exchange(the_table, nullptr);
}

} // namespace weft::params

using namespace weft;
using namespace weft::params;

WEFT_EXPORT int fi_param_define(const fi_provider* provider, const char* param_name, fi_param_type type,
                                const char* help_format, ...) try {
    if (!param_name || !help_format || !*help_format || static_cast<unsigned>(type) > FI_PARAM_SIZE_T)
        return -FI_EINVAL;
    char help[4096];
    va_list arguments;
    va_start(arguments, help_format);
    vsnprintf(help, sizeof help, help_format, arguments);
    va_end(arguments);

    Definition definition{provider, variable_name(provider, param_name), type, help};
    const std::lock_guard lock(mutex);
    auto& definitions = table().definitions;
    if (std::none_of(definitions.begin(), definitions.end(), [&](const Definition& each) {
            return each.provider == provider && each.variable == definition.variable;
        }))
        definitions.push_back(std::move(definition));
    return 0;
} catch (const std::bad_alloc&) {
    return log::out_of_memory(__func__);
}

WEFT_EXPORT int fi_param_get(fi_provider* provider, const char* param_name, void* value) try {
    if (!param_name || !value)
        return -FI_EINVAL;
    const std::string variable = variable_name(provider, param_name);
    const auto type = find_type(variable);
    if (!type)
        return -FI_ENOENT;
    const auto given = config::lookup(variable);
    if (!given)
        return -FI_ENODATA;
    const char* expected = convert(*given, *type, value);
    if (expected)
        notice(provider, FI_LOG_CORE, "%s: can't use \"%.*s\": expected %s", variable.c_str(), WEFT_SV(*given),
               expected);
    return expected ? -FI_EINVAL : 0;
} catch (const std::bad_alloc&) {
    return log::out_of_memory(__func__);
}

WEFT_EXPORT int fi_getparams(fi_param** params, int* count) try {
    if (!params || !count)
        return -FI_EINVAL;
    // Plugins define their parameters as they are loaded.
    Registry::get().list_for(ProviderName(""));

    const std::lock_guard lock(mutex);
    Listing listing(settings::all().size() + table().definitions.size());
    for (const settings::Setting* setting : settings::all()) {
        std::string help = setting->help();
        if (const std::string fallback = setting->default_text(); !fallback.empty())
            help.append(" (default: ").append(fallback).append(")");
        listing.add(setting->name(), setting->type(), help, setting->secret());
    }
    for (const Definition& each : table().definitions)
        listing.add(each.variable.c_str(), each.type, each.help, false);
    *count = listing.count();
    *params = listing.release();
    return 0;
} catch (const std::bad_alloc&) {
    return log::out_of_memory(__func__);
}

WEFT_EXPORT void fi_freeparams(fi_param* params) {
    FreeParams()(params);
}
