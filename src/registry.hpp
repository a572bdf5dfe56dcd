// The providers that this process knows: the built-in ones, and plugins, which are opened only once a request may
// need one.
#pragma once

#include "src/plugin.hpp"
#include "src/selection.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace weft {

struct Provider {
    // The numbers are part of the contract with plugins, which find them in fi_provider::context.
    enum class Kind { core, utility, hook, offload };

    fi_provider* api;
    Kind kind;
    // Null if it is built in.
    Plugin* plugin;
    bool preferred;

    std::string_view name() const noexcept { return api->name; }
};

// A list never changes once it has been handed out, so callers hold no lock and providers may call back in.
struct ProviderList {
    std::vector<Provider> providers;
    // "file: reason" for each plugin that can't be used.
    std::vector<std::string> skipped;

    const Provider* find(std::string_view name) const noexcept;
    // Whether `name` is a provider's, or stands for one.
    bool knows(std::string_view name) const noexcept { return find(name) || is_alias(name); }
    bool is_alias(std::string_view name) const noexcept { return is_rxm_alias(name) || is_sockets_alias(name); }
    // Unless a preferred plugin brings the real one, "ofi_rxm" is another name for a core provider's RDM endpoints.
    bool is_rxm_alias(std::string_view name) const noexcept;
    // Likewise, "sockets" is another name for tcp.
    bool is_sockets_alias(std::string_view name) const noexcept;
    // "no provider tpc; did you mean tcp?"
    std::string describe_unknown(std::string_view name) const;
};

class Registry {
public:
    // Reads the variables on the first call. Throws std::bad_alloc, as do the lists' getters.
    static Registry& get();
    // Cleans up every provider. Returns whether the library is being unloaded, and if so has freed everything.
    // At exit it frees nothing, because the host's other threads may still be inside the library.
    static bool shut_down() noexcept;

    const Selection& selection() const noexcept { return selection_; }

    // The built-in providers and the preferred plugins.
    const ProviderList& basic() { return load_up_to(preferred_loaded); }
    const ProviderList& with_plugins() { return load_up_to(all_loaded); }
    // The basic list if that has all that FI_PROVIDER or `wanted` asks for.
    const ProviderList& list_for(const ProviderName& wanted);

private:
    enum Stage { builtin_only, preferred_loaded, all_loaded };

    Registry();
    const ProviderList& load_up_to(Stage wanted);
    void load_stage(Stage stage);
    void check_selection(const ProviderList& list) const;

    const Selection selection_;
    const PluginPath path_;
    std::array<ProviderList, all_loaded + 1> lists_;
    std::atomic<Stage> stage_{builtin_only};

    // Recursive, because a plugin may call fi_getinfo while it is being loaded.
    std::recursive_mutex mutex_;
    bool loading_ = false;
    std::vector<std::unique_ptr<Plugin>> plugins_;
};

} // namespace weft
