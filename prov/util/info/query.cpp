#include "prov/util/info/query.hpp"

#include "prov/util/gpu/gpu_memory.hpp"
#include "prov/util/info/open_object.hpp"
#include "src/builtin.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"
#include "src/spelling.hpp"
#include "src/text.hpp"

namespace weft {
namespace {

// Under a hook the program holds wrappers. It must not get the objects inside them, which it would use and close.
fid* first_open(const OpenObject::Name& name) {
    return settings::hook.given() ? nullptr : OpenObject::first_named(name);
}

// The bits that say how peers name a domain's memory.
constexpr int naming_bits = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;

int naming_of(int mr_mode) noexcept {
    return (mr_mode & FI_MR_BASIC) != 0 ? naming_bits : mr_mode & naming_bits;
}

// A program may use an entry with the open domain that it reports, as Open MPI's components do with each other's. So
// the entry takes that domain's addresses and keys. Returns false if the hints or the provider rule them out.
bool adopt_mr_mode(fi_info& entry, const Offer& offer, const Hints& hints) noexcept {
    int& mode = entry.domain_attr->mr_mode;
    const int open = naming_of(OpenObject::mr_mode_of(entry.domain_attr->domain));
    if (naming_of(mode) == open || (entry.caps & (FI_RMA | FI_ATOMIC)) == 0)
        return true;
    if ((mode & (FI_MR_BASIC | FI_MR_SCALABLE)) != 0 || (open & ~hints.domain.mr_mode) != 0 ||
        (naming_of(offer.domain.mr_mode) & ~open) != 0)
        return false;
    mode = (mode & ~naming_bits) | open;
    return true;
}

} // namespace

Query::Query(const char* provider, uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints)
    : provider(provider), node(node), service(service), flags(flags), hints(version, hints),
      fabric_name_(text::clean(this->hints.fabric.name ? this->hints.fabric.name : "")),
      domain_name_(text::clean(this->hints.domain.name ? this->hints.domain.name : "")) {}

// An object that isn't listed is a plugin's or a hook's. Nothing is known of it, so it restricts nothing.
bool Query::follow_open_objects() {
    const auto fabric = hints.fabric.fabric ? OpenObject::name_of(hints.fabric.fabric) : std::nullopt;
    const auto domain = hints.domain.domain ? OpenObject::name_of(hints.domain.domain) : std::nullopt;
    for (const auto* open : {&fabric, &domain}) {
        if (!*open)
            continue;
        const OpenObject::Name& name = **open;
        if (name.provider != provider) {
            refuse("the hints hold an open object of provider " + name.provider);
            return false;
        }
        if (!accepts(name.fabric, name.domain.empty() ? domain_name_ : name.domain))
            return false;
        fabric_name_ = name.fabric;
        if (!name.domain.empty())
            domain_name_ = name.domain;
    }
    fabric_ = fabric ? hints.fabric.fabric : nullptr;
    domain_ = domain ? hints.domain.domain : nullptr;
    return true;
}

bool Query::accepts(const Offer& offer) {
    std::string reason = first_mismatch(offer, hints);
    if (reason.empty() && (hints.caps() & FI_HMEM) != 0) {
        if (!gpu_obstacle_)
            gpu_obstacle_ = GpuMemory::obstacle();
        if (!gpu_obstacle_->empty())
            reason = "lacks FI_HMEM, because " + *gpu_obstacle_;
    }
    if (reason.empty())
        return true;
    const bool right_type = hints.ep.type == FI_EP_UNSPEC || hints.ep.type == offer.ep.type;
    note(right_type ? Stage::attributes : Stage::endpoint_type, std::move(reason));
    return false;
}

bool Query::accepts(std::string_view fabric, std::string_view domain) {
    if (!fabric_name_.empty() && !text::same(fabric_name_, fabric))
        refuse(describe_unknown("fabric", fabric_name_, {&fabric, 1}));
    else if (!domain_name_.empty() && !text::same(domain_name_, domain))
        refuse(describe_unknown("domain", domain_name_, {&domain, 1}));
    else
        return true;
    return false;
}

void Query::refuse(std::string reason, int error) {
    if (error == -FI_ENOMEM)
        throw std::bad_alloc();
    if (stage_ < Stage::site)
        error_ = error;
    note(Stage::site, std::move(reason));
}

void Query::note(Stage stage, std::string reason) {
    if (stage > stage_) {
        stage_ = stage;
        reason_ = std::move(reason);
    }
}

fi_info& Query::add(const Offer& offer, const Site& site) {
    InfoPtr entry = make_info();
    fill_attributes(offer, hints, *entry);
    entry->addr_format = site.addr_format;
    entry->src_addr = duplicate_bytes(site.src_addr, site.src_addrlen);
    entry->src_addrlen = site.src_addr ? site.src_addrlen : 0;
    entry->dest_addr = duplicate_bytes(site.dest_addr, site.dest_addrlen);
    entry->dest_addrlen = site.dest_addr ? site.dest_addrlen : 0;
    entry->fabric_attr->name = duplicate_string(site.fabric);
    entry->domain_attr->name = duplicate_string(site.domain);

    // Each of these structures starts with its fid.
    OpenObject::Name name{provider, std::string(site.fabric), ""};
    entry->fabric_attr->fabric = fabric_ ? fabric_ : reinterpret_cast<fid_fabric*>(first_open(name));
    name.domain = site.domain;
    entry->domain_attr->domain = domain_ ? domain_ : reinterpret_cast<fid_domain*>(first_open(name));
    if (entry->domain_attr->domain && !adopt_mr_mode(*entry, offer, hints))
        entry->domain_attr->domain = nullptr;

    fi_info& added = *entry;
    found_.append(std::move(entry));
    return added;
}

int Query::finish(fi_info** info) noexcept {
    *info = found_.release();
    if (*info)
        return 0;
    if (flags & getinfo_explain)
        explain(provider, reason_);
    else
        WEFT_LOG(nullptr, FI_LOG_INFO, FI_LOG_CORE, "%s: %s", provider, reason_.c_str());
    return error_;
}

} // namespace weft
