#include <climits>
#include <cstring>
#include <netinet/in.h>
#include <random>
#include <set>
#include <string>
#include <vector>

#include <criterion/criterion.h>
#include <rdma/fi_domain.h>

TestSuite(tostr, .timeout = 60);

namespace {

template <typename T>
std::string text(const T& value, fi_type type) {
    return fi_tostr(&value, type);
}

void expect_part(const std::string& whole, const char* part) {
    cr_expect(whole.find(part) != std::string::npos, "\"%s\" is not in:\n%s", part, whole.c_str());
}

std::string with_address(uint32_t format, void* address, size_t size) {
    return text(fi_info{.addr_format = format, .src_addrlen = size, .src_addr = address}, FI_TYPE_INFO);
}

} // namespace

Test(tostr, scalars) {
    cr_expect(text(FI_HMEM | FI_TAGGED | FI_MSG, FI_TYPE_CAPS) == "FI_MSG, FI_TAGGED, FI_HMEM");
    cr_expect(text(0ULL, FI_TYPE_CAPS).empty());
    cr_expect(text(FI_CONTEXT, FI_TYPE_MODE) == "FI_CONTEXT");
    cr_expect(text(FI_CLAIM, FI_TYPE_OP_FLAGS) == "FI_CLAIM");
    cr_expect(text(FI_MR_LOCAL | FI_MR_PROV_KEY, FI_TYPE_MR_MODE) == "FI_MR_LOCAL, FI_MR_PROV_KEY");
    cr_expect(text(FI_EP_RDM, FI_TYPE_EP_TYPE) == "FI_EP_RDM");
    cr_expect(text(FI_VOID, FI_TYPE_ATOMIC_TYPE) == "FI_VOID");
    cr_expect(text(4, FI_TYPE_LOG_SUBSYS) == "ep_data");
    cr_expect(text(-1, FI_TYPE_PROTOCOL) == "Unknown");
    cr_expect_str_eq(fi_tostr(nullptr, FI_TYPE_VERSION), "2.6.0");
}

Test(tostr, every_type_is_known) {
    const uint64_t zeros[64]{};
    for (int type = FI_TYPE_INFO; type <= FI_TYPE_WAIT_OBJ + 1; ++type)
        cr_expect_eq(text(zeros, static_cast<fi_type>(type)).starts_with("Unknown"), type > FI_TYPE_WAIT_OBJ, "%d",
                     type);
}

Test(tostr, structures_nest) {
    char name[] = "tcp";
    fi_ep_attr ep{.type = FI_EP_RDM, .mem_tag_format = 0xaa, .tx_ctx_cnt = FI_SHARED_CONTEXT};
    fi_fabric_attr fabric{.prov_name = name, .api_version = FI_VERSION(1, 18)};
    fi_bus_attr bus{.bus_type = FI_BUS_PCI, .attr = {.pci = {.bus_id = 59}}};
    fid_nic nic{.fid = {.fclass = FI_CLASS_NIC}, .bus_attr = &bus};
    const std::string all =
        text(fi_info{.caps = FI_MSG | FI_RMA, .ep_attr = &ep, .fabric_attr = &fabric, .nic = &nic}, FI_TYPE_INFO);
    cr_expect(all.starts_with("fi_info:\n    caps: [ FI_MSG, FI_RMA ]\n    mode: [  ]\n"));
    expect_part(all, "\n    fi_rx_attr: (null)\n    fi_ep_attr:\n        type: FI_EP_RDM\n");
    expect_part(all, "mem_tag_format: 0x00000000000000aa\n        tx_ctx_cnt: FI_SHARED_CONTEXT\n");
    expect_part(all, "\n                bus_id: 59\n");
    cr_expect(all.ends_with(text(nic, FI_TYPE_FID)));
    cr_expect(text(fabric, FI_TYPE_FABRIC_ATTR) ==
              "fi_fabric_attr:\n    name: (null)\n    prov_name: tcp\n    prov_version: 0.0\n    api_version: 1.18\n");
}

Test(tostr, addresses_are_read_only_up_to_their_length) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(7), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(7), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    char name[] = "fi_shm://abc";
    expect_part(with_address(FI_SOCKADDR_IN, &v4, sizeof v4), "src_addr: fi_sockaddr_in://127.0.0.1:7\n");
    expect_part(with_address(FI_SOCKADDR, &v6, sizeof v6), "src_addr: fi_sockaddr_in6://[::1]:7\n");
    expect_part(with_address(FI_SOCKADDR_IN6, &v6, sizeof v4), "src_addr: 0x");
    expect_part(with_address(FI_ADDR_STR, name, 10), "src_addr: fi_shm://a\n");
    expect_part(with_address(FI_ADDR_EFA, name, 2), "src_addr: 0x6669\n");
}

Test(tostr, an_object_may_describe_itself) {
    fi_ops ops{.size = sizeof ops, .tostr = [](const fid*, char*, size_t) { return -FI_ENOSYS; }};
    const fid object{.fclass = FI_CLASS_EP, .ops = &ops};
    expect_part(text(object, FI_TYPE_FID), "fid: 0x");
    ops.tostr = [](const fid*, char* buf, size_t len) { return std::snprintf(buf, len, "mine"); };
    cr_expect(text(object, FI_TYPE_FID) == "mine");
}

Test(tostr, a_short_buffer_gets_a_prefix) {
    std::mt19937_64 random(1);
    for (int round = 0; round < 300; ++round) {
        fi_tx_attr tx{.caps = random(), .mode = random(), .op_flags = random(), .size = random()};
        const fi_info info{.caps = random(), .tx_attr = &tx};
        const std::string whole = text(info, FI_TYPE_INFO);
        const size_t size = 1 + random() % (whole.size() + 10);
        std::vector<char> buffer(size + 1, '#');
        cr_assert_eq(fi_tostr_r(buffer.data(), size, &info, FI_TYPE_INFO), buffer.data());
        cr_assert(buffer.back() == '#' && buffer.data() == whole.substr(0, size - 1), "round %d", round);
    }
}

Test(tostr, missing_arguments_give_null) {
    char buffer[8];
    const uint64_t caps = FI_MSG;
    cr_expect_null(fi_tostr(nullptr, FI_TYPE_INFO));
    cr_expect_null(fi_tostr_r(nullptr, 8, &caps, FI_TYPE_CAPS));
    cr_expect_null(fi_tostr_r(buffer, 0, &caps, FI_TYPE_CAPS));
}

Test(tostr, each_error_has_its_own_text) {
    std::set<std::string> texts = {fi_strerror(FI_ERRNO_MAX)};
    for (int code = FI_EOTHER; code < FI_ERRNO_MAX; ++code) {
        cr_expect(texts.insert(fi_strerror(code)).second, "%d", code);
        cr_expect_str_eq(fi_strerror(-code), fi_strerror(code));
    }
    cr_expect_str_eq(fi_strerror(FI_ETRUNC), "Message truncated");
    cr_expect_str_eq(fi_strerror(-FI_ENODATA), std::strerror(ENODATA));
    for (const int code : {200, INT_MAX, INT_MIN})
        cr_expect_str_eq(fi_strerror(code), "Unknown error");
}
