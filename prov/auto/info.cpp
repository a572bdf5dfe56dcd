#include "prov/auto/info.hpp"

#include "prov/auto/rdma.hpp"

// An endpoint's address is its tcp listener's, so the interfaces are tcp's too.
int weft::automatic::getinfo(uint32_t version, const char* node, const char* service, uint64_t flags,
                             const fi_info* hints, fi_info** info) noexcept {
    return Query::answer("auto", version, node, service, flags, hints, info, [](Query& query) {
        IpOffer offers[] = {{.offer = rdm_offer(protocol::automatic), .private_names = true}};
        // Keys that the provider chooses can't be guessed. Intel MPI crashes if they come without virtual addresses.
        offers[0].offer.preferred_mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
        add_ip_entries(query, offers, settings::tcp_iface, nullptr, find_rdma_ports().get());
    });
}
