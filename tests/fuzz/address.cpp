// Addresses as bytes, as "node service" text, and as items of FI_TCP_IFACE.
#include "prov/shm/name.hpp"
#include "prov/util/net/interfaces.hpp"
#include "tests/fuzz/fuzz.hpp"

#include <rdma/fabric.h>

using namespace weft;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string_view text = as_text(data, size);
    const size_t blank = std::min(text.find(' '), size);
    const std::string node(text.substr(0, blank));
    const std::string service(text.substr(blank));

    std::vector<SockAddr> addresses;
    const int error = SockAddr::resolve(node.c_str(), service.c_str(), AF_UNSPEC, FI_NUMERICHOST, addresses);
    REQUIRE((error == 0) == !addresses.empty());
    if (const auto raw = SockAddr::from(data, size))
        addresses.push_back(*raw);
    for (const SockAddr& address : addresses) {
        std::vector<SockAddr> again;
        REQUIRE(SockAddr::resolve(address.url().c_str(), nullptr, AF_UNSPEC, FI_NUMERICHOST, again) == 0);
        REQUIRE(again == std::vector{address});
    }

    const std::string name = shm::canonical_name(shm::make_name(node.c_str(), service.c_str()));
    REQUIRE(name.size() + 1 == shm::name_size && shm::canonical_name(name) == name);

    std::vector<Interface> interfaces{{"eth0", SockAddr::loopback(AF_INET), 8},
                                      {"ib0", SockAddr::loopback(AF_INET6), 128}};
    apply_filter(interfaces, text);
    REQUIRE(interfaces.size() <= 2);
    return 0;
}
