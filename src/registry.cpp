#include "src/registry.hpp"

#include "src/builtin.hpp"
#include "src/check_variables.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"
#include "src/spelling.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace weft {
namespace {

constinit std::atomic<Registry*> instance{nullptr};
constinit std::atomic<bool> exiting{false};

// Vendors' plugins, which are looked for on the loader's path when FI_PROVIDER_PATH is unset.
constexpr std::array vendor_names{"cxi", "efa", "opx", "psm2", "psm3", "ucx", "usnic"};

Provider describe(fi_provider* api, Plugin* plugin, bool preferred) {
    using Kind = Provider::Kind;
    const Kind kind = !api->getinfo                          ? Kind::hook
                      : is_utility_name(api->name)           ? Kind::utility
                      : text::starts_with(api->name, "off_") ? Kind::offload
                                                             : Kind::core;
    // libfabric's own providers expect their kind here, followed by two flags that we leave clear.
    if (plugin)
        memcpy(&api->context, &kind, sizeof kind);
    return {api, kind, plugin, preferred};
}

// Adds plugins to a list, and owns them until the list is complete.
class Loader {
public:
    Loader(ProviderList list, const PluginPath& path) : list_(std::move(list)), path_(path) {}

    void load_preferred() {
        for (const std::string& file : path_.preferred) {
            if (!file.starts_with('/'))
                complain("FI_PROVIDER_PATH: +%s must be an absolute path", file.c_str());
            else if (const auto plugin = open(file, true))
                complain("FI_PROVIDER_PATH: skipping %s: %s", file.c_str(), plugin->error());
        }
    }

    void load_directory(const std::string& directory, bool named_by_user) {
        std::vector<std::string> files;
        if (const int error = list_plugins(directory, files))
            WEFT_LOG(nullptr, named_by_user ? FI_LOG_WARN : FI_LOG_DEBUG, FI_LOG_CORE, "no plugins in %s: %s",
                     directory.c_str(), fi_strerror(error));
        for (const std::string& file : files)
            if (const auto plugin = open(file, false))
                skip(*plugin);
    }

    void search_for(std::string_view name) {
        if (list_.knows(name) || name.find('/') != name.npos)
            return;
        const std::string file = std::string("lib").append(name).append("-" FI_LIB_SUFFIX);
        // The loader's message starts with the name of the file that it can't find: ours, or one that ours needs.
        if (const auto plugin = open(file, false); plugin && !std::string_view(plugin->error()).starts_with(file))
            skip(*plugin);
        // Settings ignore letter case, and file names don't.
        std::string lower(name);
        std::ranges::transform(name, lower.begin(), text::lower);
        if (lower != name)
            search_for(lower);
    }

    void finish(ProviderList& list, std::vector<std::unique_ptr<Plugin>>& owner) {
        owner.reserve(owner.size() + plugins_.size());
        std::move(plugins_.begin(), plugins_.end(), std::back_inserter(owner));
        list = std::move(list_);
    }

private:
    // Returns the plugin only if it is broken.
    std::unique_ptr<Plugin> open(const std::string& file, bool preferred) {
        // A second copy would share the first one's state, and cleaning it up would ruin that.
        for (const Provider& each : list_.providers)
            if (each.plugin && each.plugin->is(file))
                return nullptr;
        auto plugin = std::make_unique<Plugin>(file);
        if (!plugin->provider())
            return plugin;
        const Provider provider = describe(plugin->provider(), plugin.get(), preferred);
        const Provider* rival = list_.find(provider.name());
        if (rival ? !beats(provider, *rival) : !preferred && list_.is_alias(provider.name())) {
            WEFT_LOG(nullptr, FI_LOG_INFO, FI_LOG_CORE, "skipping plugin %s: there is a provider %s already",
                     file.c_str(), provider.api->name);
            return nullptr;
        }
        WEFT_LOG(nullptr, FI_LOG_INFO, FI_LOG_CORE, "plugin %s provides %s", file.c_str(), provider.api->name);
        plugins_.push_back(std::move(plugin));
        if (rival) {
            const Provider loser = std::exchange(list_.providers[rival - list_.providers.data()], provider);
            std::erase_if(plugins_, [&](const auto& each) { return each.get() == loser.plugin; });
        } else {
            list_.providers.push_back(provider);
        }
        return nullptr;
    }

    bool beats(const Provider& newcomer, const Provider& rival) const {
        if (newcomer.preferred || rival.preferred || !rival.plugin)
            return newcomer.preferred && !rival.preferred;
        return !path_.first_wins && newcomer.api->version > rival.api->version;
    }

    void skip(const Plugin& plugin) {
        list_.skipped.push_back(plugin.file() + ": " + plugin.error());
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_CORE, "skipping plugin %s", list_.skipped.back().c_str());
    }

    ProviderList list_;
    const PluginPath& path_;
    std::vector<std::unique_ptr<Plugin>> plugins_;
};

bool knows_all(const ProviderList& list, const ProviderName& name) {
    const auto& parts = name.parts();
    return !parts.empty() &&
           std::all_of(parts.begin(), parts.end(), [&](const auto& part) { return list.knows(part); });
}

bool is_near_miss(const ProviderList& list, std::string_view name) {
    text::Nearest nearest(name);
    for (const Provider& each : list.providers)
        nearest.consider(each.name());
    return !nearest.best().empty();
}

} // namespace

const Provider* ProviderList::find(std::string_view name) const noexcept {
    const auto found = std::find_if(providers.begin(), providers.end(),
                                    [&](const Provider& each) { return text::same(each.name(), name); });
    return found == providers.end() ? nullptr : &*found;
}

bool ProviderList::is_rxm_alias(std::string_view name) const noexcept {
    return text::same(name, rxm_name) && !find(rxm_name);
}

bool ProviderList::is_sockets_alias(std::string_view name) const noexcept {
    return text::same(name, sockets_name) && !find(sockets_name) && find("tcp");
}

std::string ProviderList::describe_unknown(std::string_view name) const {
    std::vector<std::string_view> names;
    for (const Provider& each : providers)
        if (each.kind != Provider::Kind::hook)
            names.push_back(each.name());
    for (const std::string_view alias : {rxm_name, sockets_name})
        if (is_alias(alias))
            names.push_back(alias);
    return weft::describe_unknown("provider", name, names);
}

Registry::Registry() : selection_(settings::provider.view()), path_(settings::provider_path.view()) {
    for (fi_provider* const* each = builtin_providers; *each; ++each)
        lists_[builtin_only].providers.push_back(describe(*each, nullptr, false));
}

Registry& Registry::get() {
    Registry* current = instance.load(std::memory_order_acquire);
    if (current)
        return *current;
    std::unique_ptr<Registry> made(new Registry);
    if (!instance.compare_exchange_strong(current, made.get(), std::memory_order_acq_rel))
        return *current;
    // At exit this runs before the library's destructor, and on dlclose after it.
    if (atexit([] { exiting = true; }) != 0)
        exiting = true;
    check_variables();
    return *made.release();
}

bool Registry::shut_down() noexcept {
    Registry* registry = instance.load();
    if (!registry)
        return true;
    const auto& providers = registry->lists_[registry->stage_.load()].providers;
    // In reverse, so that utilities go before the providers that they use.
    std::for_each(providers.rbegin(), providers.rend(), [](const Provider& each) {
        if (each.plugin)
            each.plugin->clean_up();
        else if (each.api->cleanup)
            each.api->cleanup();
    });
    if (exiting)
        return false;
    delete instance.exchange(nullptr);
    return true;
}

const ProviderList& Registry::list_for(const ProviderName& wanted) {
    const ProviderList& list = basic();
    const auto& items = selection_.items();
    const bool hint_suffices = knows_all(list, wanted);
    if (!selection_.is_positive())
        return hint_suffices ? list : with_plugins();
    // If FI_PROVIDER hides what the hint names, it may be misspelt, which shows only against the full list.
    const bool enough =
        (hint_suffices && !selection_.hides(wanted.core())) ||
        std::all_of(items.begin(), items.end(), [&](const auto& item) { return knows_all(list, item); });
    return enough ? list : with_plugins();
}

const ProviderList& Registry::load_up_to(Stage wanted) {
    if (stage_.load(std::memory_order_acquire) >= wanted)
        return lists_[wanted];
    const std::lock_guard lock(mutex_);
    if (loading_)
        return lists_[stage_];
    loading_ = true;
    const auto done = [](bool* flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(done)> reset(&loading_);
    while (stage_ < wanted)
        load_stage(static_cast<Stage>(stage_ + 1));
    return lists_[wanted];
}

void Registry::load_stage(Stage stage) {
    Loader loader(lists_[stage - 1], path_);
    if (stage == preferred_loaded) {
        loader.load_preferred();
    } else if (path_.directories.empty()) {
        for (const ProviderName& item : selection_.items())
            if (selection_.is_positive() && !item.core().empty())
                loader.search_for(item.core());
        for (const char* name : vendor_names)
            if (!selection_.is_positive() && !selection_.hides(name))
                loader.search_for(name);
        loader.load_directory(WEFT_PLUGIN_DIR, false);
    } else {
        for (const std::string& directory : path_.directories)
            loader.load_directory(directory, true);
    }
    loader.finish(lists_[stage], plugins_);
    stage_.store(stage, std::memory_order_release);
    if (stage == all_loaded)
        check_selection(lists_[stage]);
}

// One list often serves unlike hosts, so an absent provider is a mistake only if it looks like one, or is all there is.
void Registry::check_selection(const ProviderList& list) const {
    const auto& items = selection_.items();
    const bool hopeless = selection_.is_positive() && std::none_of(items.begin(), items.end(), [&](const auto& item) {
                              return knows_all(list, item);
                          });
    for (const ProviderName& item : items)
        for (const std::string& part : item.parts())
            if (!list.knows(part) && (hopeless || is_near_miss(list, part)))
                complain("FI_PROVIDER: %s", list.describe_unknown(part).c_str());
}

} // namespace weft
