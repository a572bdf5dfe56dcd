// fi_getinfo: decides which providers to ask, joins their answers, and says why if there are none.
#include "src/builtin.hpp"
#include "src/export.hpp"
#include "src/extensions.hpp"
#include "src/info.hpp"
#include "src/log.hpp"
#include "src/registry.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

#include <cinttypes>
#include <cstdlib>
#include <utility>

namespace weft {
namespace {

using Kind = Provider::Kind;

// Flags with which libfabric's own providers, loaded as plugins, call back in.
constexpr uint64_t unfiltered = uint64_t{1} << 58;
constexpr uint64_t core_only = uint64_t{1} << 59;
constexpr uint64_t with_hidden = uint64_t{1} << 60;
constexpr uint64_t with_offload = uint64_t{1} << 61;
constexpr uint64_t plugin_flags = unfiltered | core_only | with_hidden | with_offload;
constexpr uint64_t public_flags = FI_NUMERICHOST | FI_PROV_ATTR_ONLY | FI_SOURCE | FI_RESCAN;

void say(std::string_view line) {
    log::print(nullptr, FI_LOG_WARN, FI_LOG_CORE, explanation_func, 0, "%.*s", WEFT_SV(line));
}

// These plugins offer entries only where their hardware is, and auto can't drive that.
bool ranks_first(const Provider& provider) {
    const std::string_view name = provider.name();
    return name == "cxi" || name == "efa" || name == "opx" || name == "psm2";
}

// The names under which a provider's entries are returned.
struct Names {
    bool own = false;
    bool rxm = false;
    bool sockets = false;

    bool any() const noexcept { return own || rxm || sockets; }
};

class Search {
public:
    Search(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints)
        : version_(version), node_(node), service_(service), flags_(flags), hints_(hints),
          wanted_(hints && hints->fabric_attr && hints->fabric_attr->prov_name ? hints->fabric_attr->prov_name : ""),
          selection_(Registry::get().selection()), list_(Registry::get().list_for(wanted_)) {}

    int run(fi_info** out) {
        if (flags_ & FI_PROV_ATTR_ONLY)
            list_providers();
        else
            ask_all();
        if (!found_.empty()) {
            *out = found_.release();
            return 0;
        }
        // Reasons cost nothing until somebody listens: only then is the search repeated for them.
        if (!(flags_ & plugin_flags) && log::enabled(nullptr, FI_LOG_WARN, FI_LOG_CORE)) {
            explaining_ = true;
            explain_names();
            ask_all();
        }
        return error_;
    }

private:
    void list_providers() {
        for (const Provider& provider : list_.providers) {
            InfoPtr entry = make_info();
            entry->fabric_attr->prov_name = duplicate_string(provider.name());
            entry->fabric_attr->prov_version = provider.api->version;
            found_.append(std::move(entry));
        }
    }

    void ask_all() {
        for (const bool first : {true, false})
            for (const Provider& provider : list_.providers)
                if (ranks_first(provider) == first)
                    consider(provider);
        // GASNet searches an unfiltered list for these names, and programs that take the first entry never see them.
        for (InfoList* aliases : {&rxm_entries_, &sockets_entries_})
            for (InfoPtr entries(aliases->release()); InfoPtr entry = pop_info(entries);)
                found_.append(std::move(entry));
    }

    void consider(const Provider& provider) {
        const Names names = choose_names(provider);
        if (names.any() && provider.api->fi_version < version_)
            refuse(provider.name(), too_old_reason(provider));
        else if (names.rxm && !names.own && !names.sockets && wants_other_than_rdm())
            refuse(rxm_name_of(provider), "has only FI_EP_RDM endpoints");
        else if (names.any())
            ask(provider, names);
    }

    // Those that both the hints and FI_PROVIDER allow.
    Names choose_names(const Provider& provider) const {
        const bool wanted = is_wanted(provider);
        const bool utility = provider.kind == Kind::utility;
        const Names asked{.own = wanted && (utility || wanted_.utility().empty()),
                          .rxm = wanted && is_wanted_as_rxm(provider),
                          .sockets = is_wanted_as_sockets(provider)};
        const bool hidden = selection_.hides(provider.name());
        // A utility's full name shows only in its answer.
        const Names names{.own = asked.own && (!hidden || flags_ & with_hidden) && (utility || admits(provider.name())),
                          .rxm = asked.rxm && !hidden && admits(rxm_name_of(provider)),
                          .sockets = asked.sockets && !selection_.hides(sockets_name) &&
                                     (!hidden || selection_.is_positive() || wanted_.has(sockets_name))};
        if (asked.any() && !names.any() && explaining_)
            explain(asked.own   ? std::string(provider.name())
                    : asked.rxm ? rxm_name_of(provider)
                                : std::string(sockets_name),
                    hidden_reason());
        return names;
    }

    // Whether the prov_name hint and the flags leave this provider in the running.
    bool is_wanted(const Provider& provider) const {
        if (wanted_.excludes(provider.name()) || provider.kind == Kind::hook ||
            (provider.kind == Kind::offload && !(flags_ & with_offload)))
            return false;
        if (provider.kind == Kind::utility) {
            const auto utility = wanted_.utility();
            return !(flags_ & core_only) &&
                   (utility.empty() ? !wanted_.has("shm") : text::same(utility, provider.name()));
        }
        // Utilities are layered over these two only by name: both are complete already.
        if (wanted_.core().empty())
            return !(flags_ & core_only) || (provider.name() != "shm" && provider.name() != "auto");
        return text::same(wanted_.core(), provider.name());
    }

    bool is_wanted_as_rxm(const Provider& provider) const {
        return (provider.name() == "tcp" || provider.name() == "verbs") && !(flags_ & core_only) &&
               list_.is_rxm_alias(rxm_name) && !wanted_.excludes(rxm_name) &&
               (wanted_.utility().empty() || wanted_.has(rxm_name));
    }

    bool is_wanted_as_sockets(const Provider& provider) const {
        return provider.name() == "tcp" && !(flags_ & core_only) && list_.is_sockets_alias(sockets_name) &&
               (wanted_.parts().empty() ? !wanted_.excludes("tcp") && !wanted_.excludes(sockets_name)
                                        : wanted_.is_exactly(sockets_name));
    }

    bool wants_other_than_rdm() const {
        const fi_ep_type type = hints_ && hints_->ep_attr ? hints_->ep_attr->type : FI_EP_UNSPEC;
        return type != FI_EP_UNSPEC && type != FI_EP_RDM;
    }

    void ask(const Provider& provider, Names names) {
        if (explaining_ && provider.plugin)
            return refuse(provider.name(), "this plugin has no match; FI_LOG_LEVEL=info may show why");

        uint64_t flags = flags_;
        if (!provider.plugin) {
            const bool alone = wanted_.is_exactly(provider.name()) || selection_.names_only(provider.name());
            flags = (flags_ & public_flags) | (explaining_ ? getinfo_explain : 0) | (alone ? getinfo_named_alone : 0);
        }
        fi_info* answer = nullptr;
        const int result = provider.api->getinfo(version_, node_, service_, flags, hints_, &answer);
        // A list that silently lacks the best provider would be worse than an error.
        if (result == -FI_ENOMEM && !provider.plugin)
            throw std::bad_alloc();
        if (result != 0) {
            WEFT_LOG(nullptr, result == -FI_ENODATA ? FI_LOG_INFO : FI_LOG_WARN, FI_LOG_CORE, "%s offers nothing: %s",
                     provider.api->name, fi_strerror(-result));
            if (result != -FI_ENODATA && !provider.plugin)
                error_ = result;
            return;
        }
        InfoPtr entries(answer);
        while (InfoPtr entry = pop_info(entries))
            if (entry->fabric_attr)
                add(std::move(entry), provider, names);
    }

    // The first of the names keeps the provider's rank, and the others come after all providers.
    void add(InfoPtr entry, const Provider& provider, Names names) {
        if (names.rxm && entry->ep_attr && entry->ep_attr->type == FI_EP_RDM)
            (names.own ? rxm_entries_ : found_).append(label(copy_info(*entry), provider, rxm_name_of(provider)));
        if (names.sockets)
            (names.own || names.rxm ? sockets_entries_ : found_)
                .append(label(copy_info(*entry), provider, sockets_name));
        std::string name(provider.name());
        if (provider.kind == Kind::utility && entry->fabric_attr->prov_name)
            name = std::string(entry->fabric_attr->prov_name).append(";").append(name);
        if (names.own && (provider.kind != Kind::utility || admits(name)))
            found_.append(label(std::move(entry), provider, name));
    }

    // Fills in the core's share of an entry.
    InfoPtr label(InfoPtr entry, const Provider& provider, std::string_view name) const {
        fi_fabric_attr& fabric = *entry->fabric_attr;
        free(std::exchange(fabric.prov_name, duplicate_string(name)));
        fabric.prov_version = provider.api->version;
        fabric.api_version = version_;
        return entry;
    }

    static std::string rxm_name_of(const Provider& provider) {
        return std::string(provider.name()).append(";").append(rxm_name);
    }

    bool admits(std::string_view name) const {
        return flags_ & (unfiltered | core_only | with_hidden) || selection_.items().empty() ||
               selection_.admits(ProviderName(name));
    }

    void explain_names() const {
        bool unknown = false;
        for (const std::string& part : wanted_.parts()) {
            if (list_.knows(part))
                continue;
            unknown = true;
            say(list_.describe_unknown(part));
        }
        for (const ProviderName& item : selection_.items())
            unknown = unknown || (selection_.is_positive() && !list_.knows(item.core()));
        if (const Provider* core = list_.find(wanted_.core());
            core && list_.is_rxm_alias(wanted_.utility()) && !is_wanted_as_rxm(*core))
            explain(rxm_name, "goes only with tcp and verbs");
        for (const std::string& skipped : list_.skipped)
            if (unknown)
                say("skipped plugin " + skipped);
    }

    std::string hidden_reason() const {
        return std::string("left out by FI_PROVIDER=").append(settings::provider.view());
    }

    static std::string too_old_reason(const Provider& provider) {
        const uint32_t version = provider.api->fi_version;
        return std::string("has API versions only up to ")
            .append(std::to_string(FI_MAJOR(version)))
            .append(".")
            .append(std::to_string(FI_MINOR(version)));
    }

    void refuse(std::string_view provider, std::string_view reason) const {
        if (explaining_)
            explain(provider, reason);
    }

    const uint32_t version_;
    const char* const node_;
    const char* const service_;
    const uint64_t flags_;
    const fi_info* const hints_;
    const ProviderName wanted_;
    const Selection& selection_;
    const ProviderList& list_;
    bool explaining_ = false;
    InfoList found_;
    InfoList rxm_entries_;
    InfoList sockets_entries_;
    int error_ = -FI_ENODATA;
};

} // namespace

void explain(std::string_view provider, std::string_view reason) noexcept {
    log::print(nullptr, FI_LOG_WARN, FI_LOG_CORE, explanation_func, 0, "%.*s: %.*s", WEFT_SV(provider),
               WEFT_SV(reason));
}

} // namespace weft

WEFT_EXPORT uint32_t fi_version() {
    return weft::api_version;
}

WEFT_EXPORT int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
                           const fi_info* hints, fi_info** info) try {
    if (!info)
        return -FI_EINVAL;
    *info = nullptr;
    if (version > weft::api_version) {
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_CORE, "API version %u.%u is newer than this library's %d.%d",
                 FI_MAJOR(version), FI_MINOR(version), FI_MAJOR_VERSION, FI_MINOR_VERSION);
        return -FI_ENOSYS;
    }
    if (const uint64_t unknown = flags & ~(weft::public_flags | weft::plugin_flags)) {
        WEFT_LOG(nullptr, FI_LOG_WARN, FI_LOG_CORE, "unknown flags %#" PRIx64, unknown);
        return -FI_EBADFLAGS;
    }
    return weft::Search(version, node, service, flags, hints).run(info);
} catch (const std::bad_alloc&) {
    return weft::log::out_of_memory(__func__);
}
