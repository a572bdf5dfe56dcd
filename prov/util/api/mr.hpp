#pragma once

#include "prov/util/api/domain.hpp"

namespace weft {

class Mr final : public fid_mr, public InDomain {
public:
    using Fid = fid_mr;
    static constexpr fi_log_subsys subsys = FI_LOG_MR;

    Mr(Domain& domain, const fi_mr_attr& attr, uint64_t flags);
    Mr(const Mr&) = delete;
    Mr& operator=(const Mr&) = delete;
    ~Mr();

    int bind(::fid& other, uint64_t flags);
    int control(int command, void* argument);
    void prepare_to_close() { remove_descriptor(); }

private:
    bool remote() const noexcept { return (region_.access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0; }
    void locate_pieces();
    void add_key();
    // Must come before the device's registration is given up.
    void remove_descriptor();

    Region region_;
};

extern const fi_ops_mr registration_ops;

// A raw key is the key's own eight bytes.
int map_raw_key(const struct fi_mr_map_raw& raw);

} // namespace weft
