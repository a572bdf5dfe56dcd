// One call of a built-in provider's getinfo: it collects the entries, or else the reason why there are none.
#pragma once

#include "prov/util/info/offer.hpp"
#include "src/info.hpp"

#include <new>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// Where an endpoint would be opened. An address may be null.
struct Site {
    std::string_view fabric;
    std::string_view domain;
    uint32_t addr_format;
    const void* src_addr;
    size_t src_addrlen;
    const void* dest_addr;
    size_t dest_addrlen;
};

class Query {
public:
    // Calls `search(query)`, and returns what getinfo must.
    template <class Search>
    static int answer(const char* provider, uint32_t version, const char* node, const char* service, uint64_t flags,
                      const fi_info* hints, fi_info** info, Search search) noexcept try {
        Query query(provider, version, node, service, flags, hints);
        if (query.follow_open_objects())
            search(query);
        return query.finish(info);
    } catch (const std::bad_alloc&) {
        return -FI_ENOMEM;
    }

    const char* const provider;
    const char* const node;
    const char* const service;
    const uint64_t flags;
    const Hints hints;

    // Whether node and service stand for the source, or for the destination. The hints give the other address.
    bool names_source() const noexcept { return (node || service) && flags & FI_SOURCE; }
    bool names_destination() const noexcept { return (node || service) && !(flags & FI_SOURCE); }
    // What the hints ask for by name, or by an object that is open. Empty means any.
    std::string_view fabric_name() const noexcept { return fabric_name_; }
    std::string_view domain_name() const noexcept { return domain_name_; }

    // Whether the offer meets the hints. If not, this notes why.
    bool accepts(const Offer& offer);
    // Whether the hints allow these names. If not, this notes why.
    bool accepts(std::string_view fabric, std::string_view domain);
    // Notes why no site will do. `error` is the result if nothing is found.
    void refuse(std::string reason, int error = -FI_ENODATA);

    // Adds an entry, to which the caller may attach a NIC.
    fi_info& add(const Offer& offer, const Site& site);

private:
    // The reason that is reported comes from the candidate that got furthest.
    enum class Stage { none, endpoint_type, attributes, site };

    Query(const char* provider, uint32_t version, const char* node, const char* service, uint64_t flags,
          const fi_info* hints);
    bool follow_open_objects();
    void note(Stage stage, std::string reason);
    int finish(fi_info** info) noexcept;

    std::string fabric_name_;
    std::string domain_name_;
    // The hints' open objects, if they are this provider's.
    fid_fabric* fabric_ = nullptr;
    fid_domain* domain_ = nullptr;
    std::optional<std::string> gpu_obstacle_;
    InfoList found_;
    Stage stage_ = Stage::none;
    std::string reason_;
    int error_ = -FI_ENODATA;
};

} // namespace weft
