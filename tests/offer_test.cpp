// The parts of hint matching that no built-in provider's entries show.
#include "prov/udp/info.hpp"
#include "prov/util/info/open_object.hpp"
#include "prov/util/info/query.hpp"
#include "src/builtin.hpp"

#include <criterion/criterion.h>

using namespace weft;

TestSuite(offer, .timeout = 60);

namespace {

// A provider with two domains.
InfoPtr ask(const Offer& offer, const fi_info& hints, uint32_t version = api_version) {
    fi_info* list = nullptr;
    Query::answer("device", version, nullptr, nullptr, 0, &hints, &list, [&](Query& query) {
        for (const char* domain : {"port0", "port1"})
            if (query.accepts(offer) && query.accepts("subnet", domain))
                query.add(offer, {"subnet", domain});
    });
    return InfoPtr(list);
}

} // namespace

Test(offer, required_modes_must_be_supported) {
    Offer offer = rdm_offer(protocol::verbs);
    offer.mode = FI_RX_CQ_DATA;
    offer.domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    const InfoPtr hints = make_info();
    const auto mismatch = [&] { return first_mismatch(offer, Hints(api_version, hints.get())); };
    cr_expect(first_mismatch(offer, Hints(api_version, nullptr)).empty());
    cr_expect(mismatch() == "needs the program to support FI_RX_CQ_DATA");
    hints->mode = FI_RX_CQ_DATA | FI_CONTEXT;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
    cr_expect(mismatch() == "needs the program to support FI_MR_VIRT_ADDR, FI_MR_PROV_KEY");

    hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);
    const InfoPtr modern = ask(offer, *hints);
    cr_assert(modern && modern->mode == FI_RX_CQ_DATA && modern->domain_attr->mr_mode == offer.domain.mr_mode);
    hints->mode |= FI_LOCAL_MR;
    hints->domain_attr->mr_mode = 0;
    const InfoPtr old = ask(offer, *hints, FI_VERSION(1, 4));
    cr_assert(old && old->mode == (FI_RX_CQ_DATA | FI_LOCAL_MR) && old->domain_attr->mr_mode == FI_MR_BASIC);
}

Test(offer, a_bit_without_a_name_is_still_reported) {
    const fi_info hints{.caps = FI_MSG | FI_RMA_PMEM | uint64_t{1} << 62};
    cr_expect(first_mismatch(rdm_offer(protocol::tcp), Hints(api_version, &hints)) == "lacks FI_RMA_PMEM, bit 62");
}

Test(offer, open_objects_are_reported_and_narrow_the_search) {
    const Offer offer = rdm_offer(protocol::verbs);
    const InfoPtr hints = make_info();
    fid objects[3]{};
    const auto domain = [&](int index) { return reinterpret_cast<fid_domain*>(&objects[index]); };
    {
        const OpenObject first(&objects[0], {"device", "subnet", "port1"});
        const OpenObject second(&objects[1], {"device", "subnet", "port1"});
        const OpenObject foreign(&objects[2], {"other", "subnet", "port1"});
        InfoPtr list = ask(offer, *hints);
        cr_expect(!list->domain_attr->domain && list->next->domain_attr->domain == domain(0));

        hints->domain_attr->domain = domain(1);
        list = ask(offer, *hints);
        cr_expect(!list->next && list->domain_attr->domain == domain(1));
        hints->domain_attr->domain = domain(2);
        cr_expect_not(ask(offer, *hints));
    }
    hints->domain_attr->domain = nullptr;
    cr_expect_null(ask(offer, *hints)->next->domain_attr->domain);
}

Test(offer, a_datagram_is_smaller_over_ipv6) {
    const InfoPtr hints = make_info();
    const auto size_at = [&](const char* address) {
        fi_info* list = nullptr;
        udp::getinfo(api_version, address, nullptr, FI_SOURCE, hints.get(), &list);
        return list ? InfoPtr(list)->ep_attr->max_msg_size : 0;
    };
    hints->ep_attr->max_msg_size = 1472;
    cr_expect(size_at("127.0.0.1") == 1472 && size_at("::1") == 0);
    hints->ep_attr->max_msg_size = 1473;
    cr_expect_eq(size_at("127.0.0.1"), 0);
}
