#pragma once

#include "prov/util/api/domain.hpp"
#include "prov/util/state/address_table.hpp"

namespace weft {

// A map and a table are the same thing here: an fi_addr_t is an index.
class Av final : public fid_av, public InDomain, public Usable {
public:
    using Fid = fid_av;
    static constexpr fi_log_subsys subsys = FI_LOG_AV;

    Av(Domain& domain, fi_av_attr& attr, void* context);

    const AddressTable& table() const noexcept { return table_; }
    // The top bits of an address that choose a receive context.
    unsigned context_bits() const noexcept { return context_bits_; }

    int insert(const void* addresses, size_t count, fi_addr_t* results, uint64_t flags, void* context);
    int insert_service(const char* node, const char* service, fi_addr_t* result, uint64_t flags, void* context);
    int insert_symmetric(const char* node, size_t nodes, const char* service, size_t services, fi_addr_t* results,
                         uint64_t flags, void* context);
    int remove(fi_addr_t* addresses, size_t count, uint64_t flags);
    int look_up(fi_addr_t address, void* buffer, size_t* size);
    int set_user_id(fi_addr_t address, fi_addr_t user_id, uint64_t flags);
    const char* print(const void* address, char* buffer, size_t* size) noexcept;

private:
    // Inserts the names that `next` gives, one per call, and returns how many were good.
    int insert_each(size_t count, fi_addr_t* results, uint64_t flags, void* context, const std::function<Name()>& next);
    fi_addr_t without_context(fi_addr_t address) const noexcept { return address & (UINT64_MAX >> context_bits_); }

    bool ids_set_apart_;
    unsigned context_bits_;
    AddressTable table_;
};

} // namespace weft
