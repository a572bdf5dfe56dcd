#pragma once

#include "prov/util/api/av.hpp"

#include <unordered_set>

namespace weft {

// An ordered subset of an address vector. A join takes a copy, so the set may change or close afterwards.
class AvSet final : public fid_av_set {
public:
    using Fid = fid_av_set;
    static constexpr fi_log_subsys subsys = FI_LOG_AV;

    AvSet(Av& av, const fi_av_set_attr& attr, void* context);

    // Throws unless the handle is a set of that address vector.
    static const AvSet& of(const fid_av_set* handle, const Av* av);

    const fi_provider* provider() const noexcept { return av_->provider(); }
    const std::vector<fi_addr_t>& members() const noexcept { return members_; }

    int unite(const fid_av_set* other);
    int intersect(const fid_av_set* other) { return keep_if_shared(other, true); }
    int subtract(const fid_av_set* other) { return keep_if_shared(other, false); }
    int insert(fi_addr_t address);
    int remove(fi_addr_t address);
    int get_address(fi_addr_t* address);

private:
    void append(fi_addr_t address);
    int keep_if_shared(const fid_av_set* other, bool shared);

    Use<Av> av_;
    std::vector<fi_addr_t> members_;
    std::unordered_set<fi_addr_t> index_;
};

// fi_av_set.
int open_av_set(fid_av* av, fi_av_set_attr* attr, fid_av_set** set, void* context) noexcept;

} // namespace weft
