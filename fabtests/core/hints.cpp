#include "fabtests/core/client.hpp"

#include <netinet/in.h>
#include <random>
#include <rdma/fi_domain.h>
#include <string>
#include <thread>
#include <vector>

TestSuite(hints, .timeout = 60);

namespace {

constexpr const char* providers[] = {"shm", "tcp"};
constexpr uint64_t primary =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_DIRECTED_RECV | FI_NAMED_RX_CTX;

} // namespace

Test(hints, bad_calls_get_their_error_codes) {
    fi_info* list = nullptr;
    cr_expect_eq(fi_getinfo(newest + 1, nullptr, nullptr, 0, nullptr, &list), -FI_ENOSYS);
    cr_expect_eq(fi_getinfo(newest, nullptr, nullptr, FI_MSG, nullptr, &list), -FI_EBADFLAGS);
    cr_expect_eq(fi_getinfo(newest, nullptr, nullptr, 0, nullptr, nullptr), -FI_EINVAL);

    const Info info = find(hints_for("shm"));
    fid_fabric* fabric = nullptr;
    cr_expect_eq(fi_fabric(nullptr, &fabric, nullptr), -FI_EINVAL);
    cr_expect_eq(fi_fabric2(info.get(), &fabric, 1, nullptr), -FI_EINVAL);
    info->fabric_attr->prov_name[0] = 'x';
    cr_expect_eq(fi_fabric2(info.get(), &fabric, 0, nullptr), -FI_ENODEV);
}

Test(hints, a_hidden_provider_opens_by_name_and_keeps_the_version) {
    setenv("FI_PROVIDER", "tcp", 1);
    char name[] = "shm";
    fi_fabric_attr attr{.name = name, .prov_name = name, .api_version = FI_VERSION(1, 9)};
    fid_fabric* fabric = nullptr;
    cr_assert_eq(fi_fabric(&attr, &fabric, name), 0);
    cr_expect_eq(fabric->api_version, FI_VERSION(1, 9));
    cr_expect_eq(fabric->fid.context, name);
    cr_expect_eq(fi_close(&fabric->fid), 0);
}

Test(hints, open_objects_are_reported_and_narrow_the_search) {
    const Info hints = hints_for("tcp");
    const Info info = find(hints);
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    cr_assert(fi_fabric(info->fabric_attr, &fabric, nullptr) == 0 &&
              fi_domain(fabric, info.get(), &domain, nullptr) == 0);
    const Info again = find(hints);
    cr_expect(again->fabric_attr->fabric == fabric && again->domain_attr->domain == domain);

    const Info by_handle(fi_allocinfo());
    by_handle->domain_attr->domain = domain;
    const Info narrowed = find(by_handle);
    cr_assert(narrowed);
    for (const fi_info* entry = narrowed.get(); entry; entry = entry->next)
        cr_expect(entry->domain_attr->domain == domain && entry->ep_attr->protocol == info->ep_attr->protocol);
    cr_assert(fi_close(&domain->fid) == 0 && fi_close(&fabric->fid) == 0);
    cr_expect_null(find(hints)->fabric_attr->fabric);
}

Test(hints, an_entry_that_reports_an_open_domain_has_its_addresses_and_keys) {
    constexpr int naming = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    for (const int first : {0, naming}) {
        const Info hints = hints_for("auto");
        hints->caps = FI_RMA;
        hints->domain_attr->mr_mode = FI_MR_ALLOCATED | first;
        const Info info = find(hints);
        cr_assert_eq(info->domain_attr->mr_mode & naming, first);
        fid_fabric* fabric = nullptr;
        fid_domain* domain = nullptr;
        cr_assert(fi_fabric(info->fabric_attr, &fabric, nullptr) == 0 &&
                  fi_domain(fabric, info.get(), &domain, nullptr) == 0);
        hints->domain_attr->mr_mode ^= naming;
        const Info again = find(hints);
        cr_expect_eq(again->domain_attr->mr_mode & naming, 0);
        cr_expect_eq(again->domain_attr->domain, first == 0 ? domain : nullptr);
        cr_assert(fi_close(&domain->fid) == 0 && fi_close(&fabric->fid) == 0);
    }
}

Test(hints, an_address_may_be_marked_as_behind_a_firewall) {
    const Info info = find(hints_for("tcp"), newest, "127.0.0.1", "7");
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* av = nullptr;
    fi_av_attr attr{};
    cr_assert(fi_fabric(info->fabric_attr, &fabric, nullptr) == 0 &&
              fi_domain(fabric, info.get(), &domain, nullptr) == 0 && fi_av_open(domain, &attr, &av, nullptr) == 0);
    cr_expect_eq(fi_av_insert(av, info->dest_addr, 1, nullptr, FI_FIREWALL_ADDR, nullptr), 1);
    cr_assert(fi_close(&av->fid) == 0 && fi_close(&domain->fid) == 0 && fi_close(&fabric->fid) == 0);
}

Test(hints, the_object_inside_a_hook_is_not_reported) {
    setenv("FI_HOOK", "trace", 1);
    const Info info = find(hints_for("shm"));
    fid_fabric* fabric = nullptr;
    cr_assert_eq(fi_fabric(info->fabric_attr, &fabric, nullptr), 0);
    cr_expect_null(find(hints_for("shm"))->fabric_attr->fabric);
    fi_close(&fabric->fid);
}

Test(hints, may_lack_any_structure) {
    fi_info bare{.caps = FI_TAGGED};
    fi_info* list = nullptr;
    cr_assert_eq(fi_getinfo(newest, nullptr, nullptr, 0, &bare, &list), 0);
    cr_expect_eq(Info(list)->caps & primary, FI_TAGGED);
    cr_expect_null(Info(fi_dupinfo(&bare))->domain_attr);
}

// MPICH and Intel MPI ask again for all that they were shown, the latter at version 0 first.
Test(hints, every_entry_matches_itself) {
    for (const uint32_t version : {0U, uint32_t{FI_VERSION(1, 5)}, newest}) {
        const Info all = find(nullptr, version);
        cr_assert(all);
        for (const fi_info* entry = all.get(); entry; entry = entry->next) {
            cr_expect_eq(entry->fabric_attr->api_version, version);
            const Info again = find(Info(fi_dupinfo(entry)), version);
            cr_assert(again, "%s", fi_tostr(entry, FI_TYPE_INFO));
            const std::string before = fi_tostr(entry, FI_TYPE_INFO);
            cr_expect_str_eq(fi_tostr(again.get(), FI_TYPE_INFO), before.c_str());
        }
    }
}

Test(hints, random_capabilities_are_granted_exactly_or_refused) {
    std::mt19937_64 random(5);
    for (const char* provider : providers) {
        const Info hints = hints_for(provider);
        const uint64_t all = find(hints)->caps | FI_SOURCE_ERR | FI_AV_USER_ID | FI_TAGGED_MULTI_RECV;
        for (int round = 0; round < 300; ++round) {
            const uint64_t half = random() & all;
            hints->caps = random() & half;
            const Info info = find(hints);
            cr_assert(info, "%s", fi_tostr(&hints->caps, FI_TYPE_CAPS));
            cr_expect_eq(info->caps & hints->caps, hints->caps);
            cr_expect_eq(info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps, info->caps);
            if (hints->caps & primary)
                cr_expect_eq(info->caps & primary, hints->caps & primary);
            cr_expect_eq(info->caps & FI_SOURCE_ERR, hints->caps & FI_SOURCE_ERR);
            hints->caps |= round % 2 ? FI_HMEM : FI_SHARED_AV;
            cr_expect_not(find(hints));
        }
    }
}

Test(hints, modifiers_narrow_their_own_kind) {
    constexpr uint64_t modifiers = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    const Info hints = hints_for("shm");
    hints->caps = FI_MSG;
    cr_expect_eq(find(hints)->caps & modifiers, FI_SEND | FI_RECV);
    hints->caps = FI_MSG | FI_RMA | FI_WRITE;
    cr_expect_eq(find(hints)->caps & modifiers, FI_SEND | FI_RECV | FI_WRITE);
    hints->tx_attr->caps = FI_MSG;
    cr_expect_eq(find(hints)->tx_attr->caps & (primary | modifiers), FI_MSG | FI_SEND);
}

Test(hints, each_limit_is_granted_and_one_more_is_refused) {
#define FIELD(path) [](fi_info& info) { return &info.path; }
    size_t* (*const fields[])(fi_info&) = {
        FIELD(tx_attr->inject_size),      FIELD(tx_attr->iov_limit),        FIELD(tx_attr->rma_iov_limit),
        FIELD(rx_attr->iov_limit),        FIELD(ep_attr->max_msg_size),     FIELD(ep_attr->max_order_war_size),
        FIELD(domain_attr->mr_key_size),  FIELD(domain_attr->cq_data_size), FIELD(domain_attr->max_ep_tx_ctx),
        FIELD(domain_attr->mr_iov_limit), FIELD(domain_attr->max_err_data), FIELD(domain_attr->max_ep_auth_key)};
    for (const auto field : fields) {
        const Info hints = hints_for("tcp");
        *field(*hints) = *field(*find(hints));
        cr_expect(find(hints));
        ++*field(*hints);
        cr_expect_not(find(hints));
    }
}

Test(hints, models_have_defaults_and_follow_the_hints) {
    const Info hints = hints_for("tcp");
    const fi_domain_attr plain = *find(hints)->domain_attr;
    cr_expect(plain.threading == FI_THREAD_SAFE && plain.progress == FI_PROGRESS_MANUAL);

    uint8_t key[] = "secret";
    *hints->domain_attr = {.threading = FI_THREAD_DOMAIN, .progress = FI_PROGRESS_AUTO, .av_type = FI_AV_MAP};
    hints->mode = hints->domain_attr->mode = ~uint64_t{0};
    hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    hints->tx_attr->size = 512;
    *hints->ep_attr = {.protocol = FI_PROTO_XNET,
                       .tx_ctx_cnt = FI_SHARED_CONTEXT,
                       .rx_ctx_cnt = 4,
                       .auth_key_size = sizeof key,
                       .auth_key = key};
    hints->ep_attr->type = FI_EP_RDM;
    const Info info = find(hints);
    hints->ep_attr->auth_key = nullptr;
    cr_assert(info);
    const fi_domain_attr& domain = *info->domain_attr;
    cr_expect(domain.threading == FI_THREAD_DOMAIN && domain.progress == FI_PROGRESS_AUTO &&
              domain.av_type == FI_AV_MAP);
    cr_expect(info->mode == 0 && domain.mode == 0);
    cr_expect(info->tx_attr->op_flags == hints->tx_attr->op_flags && info->tx_attr->size == 512);
    const fi_ep_attr& ep = *info->ep_attr;
    cr_expect(ep.protocol == FI_PROTO_XNET && ep.tx_ctx_cnt == FI_SHARED_CONTEXT && ep.rx_ctx_cnt == 4);
    cr_expect(ep.auth_key != key && memcmp(ep.auth_key, key, sizeof key) == 0);
}

Test(hints, mr_modes_follow_the_api_version) {
    const auto mode_for = [](int hinted, uint32_t version) {
        const Info hints = hints_for("shm");
        hints->domain_attr->mr_mode = hinted;
        return find(hints, version)->domain_attr->mr_mode;
    };
    cr_expect_eq(mode_for(0, newest), 0);
    cr_expect_eq(mode_for(FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_ENDPOINT, newest), 0);
    cr_expect_eq(mode_for(FI_MR_BASIC, newest), FI_MR_BASIC);
    cr_expect_eq(mode_for(FI_MR_SCALABLE, newest), FI_MR_SCALABLE);
    cr_expect_eq(mode_for(0, FI_VERSION(1, 4)), FI_MR_SCALABLE);
    cr_expect_eq(mode_for(FI_MR_BASIC, FI_VERSION(1, 4)), FI_MR_BASIC);
}

Test(hints, auto_keeps_provider_keys_if_they_are_offered) {
    const auto mode_for = [](const char* provider, int hinted) {
        const Info hints = hints_for(provider);
        hints->domain_attr->mr_mode = hinted;
        return find(hints)->domain_attr->mr_mode;
    };
    if (!find(hints_for("auto")))
        cr_skip_test("configured without the auto provider");
    constexpr int offered = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    cr_expect(mode_for("auto", offered) == (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR) && mode_for("auto", FI_MR_LOCAL) == 0);
    cr_expect(mode_for("tcp", offered) == 0 && mode_for("shm", offered) == 0);
}

Test(hints, a_clients_destination_is_the_servers_source) {
    for (const char* provider : providers) {
        const Info hints = hints_for(provider);
        const Info server = find(hints, newest, "127.0.0.1", "9228", FI_SOURCE);
        // The client first looks up its own address, and passes that in its hints.
        Info own = find(hints, newest, "127.0.0.1", nullptr, FI_SOURCE | FI_NUMERICHOST);
        hints->addr_format = own->addr_format;
        std::swap(hints->src_addr, own->src_addr);
        hints->src_addrlen = own->src_addrlen;
        const Info client = find(hints, newest, "localhost", "9228");
        cr_assert(server && client);
        cr_assert_eq(client->dest_addrlen, server->src_addrlen);
        cr_expect_arr_eq(client->dest_addr, server->src_addr, server->src_addrlen);
        cr_expect_arr_eq(client->src_addr, hints->src_addr, hints->src_addrlen);
        cr_expect_arr_neq(client->src_addr, server->src_addr, server->src_addrlen);
    }
}

Test(hints, an_address_that_does_not_fit_is_refused) {
    const Info ipv4 = find(hints_for("tcp"), newest, "127.0.0.1", "7", FI_SOURCE);
    const auto with_source = [&](const char* provider, size_t size) {
        Info hints = hints_for(provider);
        hints->src_addr = memcpy(malloc(size), ipv4->src_addr, size);
        hints->src_addrlen = size;
        return hints;
    };
    cr_expect(find(with_source("tcp", sizeof(sockaddr_in))));
    cr_expect_not(find(with_source("tcp", 4)));
    cr_expect_not(find(with_source("shm", sizeof(sockaddr_in))));
    cr_expect_not(find(with_source("tcp", sizeof(sockaddr_in)), newest, "::1"));
    cr_expect_not(find(hints_for("tcp"), newest, "localhost", nullptr, FI_NUMERICHOST));
    cr_expect_not(find(hints_for("shm"), newest, ("fi_ns://" + std::string(300, 'x')).c_str()));
}

Test(hints, a_copy_outlives_its_original) {
    Info original = find(hints_for("tcp"), newest, "127.0.0.1", "7");
    const std::string text = fi_tostr(original.get(), FI_TYPE_INFO);
    const Info copy(fi_dupinfo(original.get()));
    original.reset();
    cr_assert(copy->nic && copy->nic->link_attr && copy->nic->bus_attr && !copy->next);
    cr_expect_str_eq(fi_tostr(copy.get(), FI_TYPE_INFO), text.c_str());
}

Test(hints, threads_may_make_the_first_call_together) {
    std::vector<std::string> answers(8);
    std::vector<std::thread> threads;
    for (std::string& answer : answers)
        threads.emplace_back([&answer] {
            for (int round = 0; round < 20; ++round) {
                fi_info* list = nullptr;
                fi_getinfo(newest, nullptr, nullptr, 0, nullptr, &list);
                for (const fi_info* entry = list; entry; entry = entry->next)
                    answer += entry->fabric_attr->prov_name;
                fi_freeinfo(list);
            }
        });
    for (std::thread& thread : threads)
        thread.join();
    for (const std::string& answer : answers)
        cr_expect(!answer.empty() && answer == answers[0]);
}
