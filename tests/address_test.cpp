#include "prov/shm/name.hpp"
#include "prov/util/net/interfaces.hpp"

#include <criterion/criterion.h>
#include <cstring>
#include <net/if.h>
#include <net/if_arp.h>
#include <random>
#include <rdma/fabric.h>
#include <set>

using namespace weft;

TestSuite(sockaddr, .timeout = 60);
TestSuite(shm_name, .timeout = 60);

namespace {

std::string resolved(const char* node, const char* service, int family = AF_UNSPEC, uint64_t flags = 0) {
    std::vector<SockAddr> found;
    const int error = SockAddr::resolve(node, service, family, flags | FI_NUMERICHOST, found);
    std::string text = error == -FI_EINVAL ? "invalid" : error == -FI_ENODATA ? "none" : "";
    for (const SockAddr& address : found)
        text.append(text.empty() ? "" : " ").append(address.str());
    return text;
}

} // namespace

Test(sockaddr, resolves_every_form) {
    cr_expect(resolved(" 10.0.0.1 ", "7") == "10.0.0.1:7" && resolved("[::1]", "65535") == "[::1]:65535");
    cr_expect(resolved(nullptr, "7") == "127.0.0.1:7 [::1]:7");
    cr_expect(resolved(nullptr, "7", AF_INET6, FI_SOURCE) == "[::]:7");
    cr_expect(resolved("fi_sockaddr_in://10.0.0.1:7/more?x=1", nullptr) == "10.0.0.1:7");
    cr_expect(resolved("fi_sockaddr_in://:7", nullptr, AF_UNSPEC, FI_SOURCE) == "0.0.0.0:7");
    cr_expect(resolved("FI_SOCKADDR://[fe80::1%2]", nullptr) == "[fe80::1%2]:0");

    cr_expect(resolved("10.0.0.1", "65536") == "invalid" && resolved("10.0.0.1", "-1") == "invalid");
    cr_expect(resolved("fi_sockaddr_in6://[::1:7", nullptr) == "invalid");
    cr_expect(resolved("fi_sockaddr_in6://10.0.0.1:7", nullptr) == "none" && resolved("fi_ns://7", nullptr) == "none");
    cr_expect(resolved("::1", "7", AF_INET) == "none" && resolved("localhost", "7") == "none");
}

Test(sockaddr, survives_the_trip_through_its_url_and_ignores_padding) {
    std::mt19937 random(6);
    for (int round = 0; round < 1000; ++round) {
        unsigned char bytes[sizeof(sockaddr_in6) + 1];
        for (unsigned char& byte : bytes)
            byte = static_cast<unsigned char>(random());
        const sa_family_t family = round % 2 ? AF_INET : AF_INET6;
        memcpy(bytes + 1, &family, sizeof family);
        const auto address = SockAddr::from(bytes + 1, sizeof(sockaddr_in6));
        cr_assert(address && !SockAddr::from(bytes + 1, address->size() - 1));
        std::vector<SockAddr> again;
        cr_assert_eq(SockAddr::resolve(address->url().c_str(), nullptr, family, FI_NUMERICHOST, again), 0);
        cr_assert(again == std::vector{*address}, "%s", address->url().c_str());
    }
}

Test(sockaddr, interfaces_are_ranked_by_reach) {
    const auto reach = [](const char* name, const char* address, unsigned flags = IFF_RUNNING,
                          unsigned type = ARPHRD_ETHER) {
        return classify(name, flags, type, SockAddr::from_numeric(address).value());
    };
    cr_expect(reach("br0", "10.0.0.1") == Reach::routable && reach("veth0", "fd00::1") == Reach::routable);
    cr_expect(reach("br-3fa2", "172.18.0.1") == Reach::overlay && reach("usb0", "169.254.3.1") == Reach::link_local);
    cr_expect(reach("vpn", "10.8.0.1", IFF_RUNNING, ARPHRD_NONE) == Reach::overlay);
    cr_expect(reach("lo", "10.0.0.1", IFF_RUNNING | IFF_LOOPBACK) == Reach::overlay);
    cr_expect(reach("tmfifo_net0", "192.168.100.1") == Reach::overlay && reach("idrac", "10.9.0.2") == Reach::overlay);
    cr_expect(reach("lo", "::1") == Reach::loopback);
    cr_expect(reach("eth0", "fe80::1") == Reach::link_local && reach("eth0", "10.0.0.1", 0) == Reach::no_carrier);
}

Test(sockaddr, a_partial_name_is_a_prefix_only_on_request) {
    const Interface ib{"ibweft0"}, like_loopback{"lo2"};
    cr_expect(is_named_by(ib, "ibweft", PartialNames::prefix) && !is_named_by(ib, "ibweft"));
    cr_expect_not(is_named_by(like_loopback, "lo", PartialNames::prefix));
}

Test(shm_name, this_host_has_many_spellings) {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    const std::string name = shm::make_name(nullptr, "9228");
    cr_expect(name.starts_with("fi_ns://9228"));
    for (const char* node : {"LocalHost", "127.0.0.1", "::1", "0.0.0.0", static_cast<const char*>(host)})
        cr_expect(shm::make_name(node, "9228") == name, "%s", node);
    cr_expect(shm::make_name("fi_ns://mine", nullptr) == "fi_ns://mine");
    cr_expect(shm::is_placeholder(shm::make_name("127.0.0.1", nullptr)) &&
              shm::is_placeholder(shm::make_name(nullptr, "0")));
    cr_expect(shm::make_name("job", nullptr) == "fi_shm://job");
}

Test(shm_name, all_have_one_length_and_differ) {
    std::set<std::string> names;
    const auto add = [&](const std::string& name) {
        cr_assert(name.size() + 1 == shm::name_size && !shm::is_placeholder(name), "%s", name.c_str());
        cr_assert(names.insert(name).second, "%s", name.c_str());
        cr_assert(shm::canonical_name(name) == name && shm::canonical_name(shm::without_padding(name)) == name, "%s",
                  name.c_str());
    };
    for (size_t length = 1; length < 100; ++length) {
        add(shm::make_name(std::string(length, 'n').c_str(), "1"));
        add(shm::make_name(std::string(length, 'n').c_str(), "2"));
        add(shm::make_name(nullptr, std::string(length, '_').c_str()));
        add(shm::unique_name());
        add(shm::name_from_stem("fi_shm://" + std::string(length, 'n')));
    }
}
