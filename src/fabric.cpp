// fi_fabric: opens a provider's fabric, and wraps it in the hooks that FI_HOOK names.
#include "src/export.hpp"
#include "src/log.hpp"
#include "src/registry.hpp"
#include "src/settings.hpp"
#include "src/spelling.hpp"
#include "src/text.hpp"

namespace weft {
namespace {

constexpr std::string_view hook_prefix = "ofi_hook_";

// The outermost layer of a full name.
const Provider* find_top(const ProviderList& list, const ProviderName& name) {
    const auto utility = name.utility();
    const std::string_view top = utility.empty() || list.is_rxm_alias(utility) ? name.core() : utility;
    const Provider* provider = list.find(list.is_sockets_alias(top) ? "tcp" : top);
    return provider && provider->kind != Provider::Kind::hook ? provider : nullptr;
}

const Provider* find_hook(const ProviderList& list, std::string_view name) {
    for (const Provider* each : {list.find(name), list.find(std::string(hook_prefix).append(name))})
        if (each && each->kind == Provider::Kind::hook)
            return each;
    return nullptr;
}

void report_unknown_hook(const ProviderList& list, std::string_view name) {
    std::vector<std::string_view> names;
    for (const Provider& each : list.providers)
        if (each.kind == Provider::Kind::hook)
            names.push_back(each.name().substr(each.name().starts_with(hook_prefix) ? hook_prefix.size() : 0));
    name.remove_prefix(text::starts_with(name, hook_prefix) ? hook_prefix.size() : 0);
    notice(nullptr, FI_LOG_CORE, "FI_HOOK: %s", describe_unknown("hook", name, names).c_str());
}

// Innermost first.
std::vector<fi_provider*> find_hooks(Registry& registry) {
    constexpr std::string_view separators = ";, \t";
    std::vector<fi_provider*> hooks;
    std::string_view rest = settings::hook.view();
    for (auto name = text::next_item(rest, separators); !name.empty(); name = text::next_item(rest, separators)) {
        const Provider* hook = find_hook(registry.basic(), name);
        if (!hook)
            hook = find_hook(registry.with_plugins(), name);
        if (hook)
            hooks.push_back(hook->api);
        else
            report_unknown_hook(registry.with_plugins(), name);
    }
    return hooks;
}

// A hook gets the fabric to wrap in attr->fabric, and that fabric's provider as the context.
fid_fabric* wrap(fid_fabric* inner, fi_provider& provider, const fi_provider& hook, fi_fabric_attr attr) {
    attr.fabric = inner;
    fid_fabric* outer = nullptr;
    if (const int error = hook.fabric(&attr, &outer, &provider)) {
        notice(nullptr, FI_LOG_CORE, "FI_HOOK: skipping %s: %s", hook.name, fi_strerror(-error));
        return inner;
    }
    outer->api_version = attr.api_version;
    return outer;
}

int open_fabric(fi_fabric_attr& attr, fid_fabric** fabric, void* context) {
    Registry& registry = Registry::get();
    const ProviderName name(attr.prov_name);
    // Even what FI_PROVIDER hides can be opened by name.
    const Provider* provider = find_top(registry.basic(), name);
    if (!provider)
        provider = find_top(registry.with_plugins(), name);
    if (!provider) {
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_CORE, "%s",
                 registry.with_plugins().describe_unknown(attr.prov_name).c_str());
        return -FI_ENODEV;
    }
    if (provider->api->fi_version < attr.api_version)
        return -FI_ENOSYS;

    // Whatever may throw comes before the fabric exists.
    const std::vector<fi_provider*> hooks = find_hooks(registry);
    fid_fabric* opened = nullptr;
    if (const int error = provider->api->fabric(&attr, &opened, context))
        return error;
    // Before API 1.5 a provider's fid_fabric had no such field.
    if (provider->api->fi_version >= FI_VERSION(1, 5))
        opened->api_version = attr.api_version;
    for (const fi_provider* hook : hooks)
        opened = wrap(opened, *provider->api, *hook, attr);
    *fabric = opened;
    return 0;
}

} // namespace
} // namespace weft

WEFT_EXPORT int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) try {
    if (!attr || !attr->prov_name || !attr->name || !fabric)
        return -FI_EINVAL;
    return weft::open_fabric(*attr, fabric, context);
} catch (const std::bad_alloc&) {
    return weft::log::out_of_memory(__func__);
}

WEFT_EXPORT int fi_fabric2(fi_info* info, fid_fabric** fabric, uint64_t flags, void* context) {
    return info && !flags ? fi_fabric(info->fabric_attr, fabric, context) : -FI_EINVAL;
}
