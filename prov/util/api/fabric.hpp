#pragma once

#include "prov/util/api/backend.hpp"
#include "prov/util/api/object.hpp"
#include "prov/util/info/open_object.hpp"
#include "prov/util/state/waitable.hpp"

namespace weft {

class Fabric final : public fid_fabric, public Usable {
public:
    using Fid = fid_fabric;
    static constexpr fi_log_subsys subsys = FI_LOG_FABRIC;

    Fabric(const Backend& backend, const fi_fabric_attr& attr, void* context);

    const Backend& backend() const noexcept { return backend_; }
    const fi_provider* provider() const noexcept { return backend_.core(); }

    const std::string& name() const noexcept { return name_; }

    // For an object whose handle the program may still use after its owner has closed.
    void keep_alive(std::shared_ptr<void> object);

    int open_domain(fi_info* info, fid_domain** domain, void* context);
    int open_domain_with_flags(fi_info* info, fid_domain** domain, uint64_t flags, void* context);
    int open_passive_endpoint(fi_info* info, fid_pep** endpoint, void* context);
    int open_event_queue(fi_eq_attr* attr, fid_eq** queue, void* context);
    int open_wait_set(fi_wait_attr* attr, fid_wait** set);
    int try_wait(::fid** handles, int count);

private:
    const Backend& backend_;
    std::string name_;
    std::mutex orphans_mutex_;
    std::vector<std::shared_ptr<void>> orphans_;
    OpenObject listed_;
};

// Null unless the handle is a completion queue, counter, event queue or wait set.
Waitable* try_waitable(fid* handle) noexcept;

} // namespace weft
