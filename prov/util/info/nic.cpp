#include "prov/util/info/nic.hpp"

#include "src/extensions.hpp"
#include "src/fid_ops.hpp"
#include "src/info.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <fcntl.h>
#include <net/if_arp.h>
#include <unistd.h>

namespace weft {
namespace {

std::string read_attribute(const std::string& path) {
    const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return {};
    char content[128];
    const ssize_t size = read(fd, content, sizeof content);
    close(fd);
    return std::string(text::clean({content, static_cast<size_t>(std::max<ssize_t>(size, 0))}));
}

int64_t read_number(const std::string& path) {
    return text::parse_int(read_attribute(path)).value_or(-1);
}

// Empty if there is no such file.
std::string resolve_links(const std::string& path) {
    char resolved[PATH_MAX];
    return realpath(path.c_str(), resolved) ? resolved : "";
}

std::string last_component(const std::string& path) {
    return path.substr(path.rfind('/') + 1);
}

// "0000:3b:00.1"
std::optional<fi_pci_attr> parse_pci_address(std::string_view name) {
    fi_pci_attr pci{};
    const auto field = [&](size_t start, size_t length, auto& value) {
        const char* last = name.data() + start + length;
        return std::from_chars(name.data() + start, last, value, 16).ptr == last;
    };
    const bool valid = name.size() == 12 && name[4] == ':' && name[7] == ':' && name[10] == '.' &&
                       field(0, 4, pci.domain_id) && field(5, 2, pci.bus_id) && field(8, 2, pci.device_id) &&
                       field(11, 1, pci.function_id);
    return valid ? std::optional(pci) : std::nullopt;
}

// Plugins that layer over us copy a NIC part by part with malloc, and keep its fid. So these operations must work on
// such a copy: every part is an allocation of its own, and the NUMA node travels in fid.context.
void* encode_numa_node(int node) {
    return reinterpret_cast<void*>(intptr_t{node} + 1);
}
int decode_numa_node(const fid& nic) {
    return static_cast<int>(reinterpret_cast<intptr_t>(nic.context) - 1);
}

auto strings_of(fi_device_attr& device) {
    return std::array{&device.name,      &device.device_id, &device.device_version,
                      &device.vendor_id, &device.driver,    &device.firmware};
}
auto strings_of(fi_link_attr& link) {
    return std::array{&link.address, &link.network_type};
}
auto strings_of(fi_bus_attr&) {
    return std::array<char**, 0>{};
}

template <class Attr>
void free_part(Attr* part) {
    if (part)
        for (char** string : strings_of(*part))
            free(*string);
    free(part);
}

// `to` can be freed at every step. An empty string becomes null.
template <class Attr>
void copy_part(Attr*& to, Attr* from) {
    to = static_cast<Attr*>(copy_bytes(from, sizeof(Attr)));
    if (!to)
        return;
    const auto originals = strings_of(*from);
    const auto copies = strings_of(*to);
    for (char** string : copies)
        *string = nullptr;
    for (size_t i = 0; i != copies.size(); ++i)
        if (*originals[i] && **originals[i])
            *copies[i] = copy_string(*originals[i]);
}

int close_nic(fid* object) {
    auto* nic = reinterpret_cast<fid_nic*>(object);
    free_part(nic->device_attr);
    free_part(nic->bus_attr);
    free_part(nic->link_attr);
    free(nic);
    return 0;
}

fid_nic* clone(const fid_nic& nic) {
    const fid_nic bare{nic.fid};
    const auto close = [](fid_nic* each) { close_nic(&each->fid); };
    std::unique_ptr<fid_nic, decltype(close)> copy(static_cast<fid_nic*>(copy_bytes(&bare, sizeof bare)));
    copy_part(copy->device_attr, nic.device_attr);
    copy_part(copy->bus_attr, nic.bus_attr);
    copy_part(copy->link_attr, nic.link_attr);
    return copy.release();
}

int control_nic(fid* nic, int command, void* argument) try {
    if (command != FI_DUP && command != FI_GET_VAL)
        return -FI_ENOSYS;
    if (!argument)
        return -FI_EINVAL;
    if (command == FI_DUP) {
        *static_cast<fid_nic**>(argument) = clone(*reinterpret_cast<fid_nic*>(nic));
        return 0;
    }
    const auto& variable = *static_cast<fi_fid_var*>(argument);
    if (variable.name != nic_numa_node || !variable.val)
        return -FI_EINVAL;
    *static_cast<int*>(variable.val) = decode_numa_node(*nic);
    return 0;
} catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
}

constexpr fi_ops nic_ops = [] {
    fi_ops ops = unsupported_fid_ops;
    ops.close = close_nic;
    ops.control = control_nic;
    return ops;
}();

} // namespace

Nic read_device(const std::string& directory) {
    Nic nic{.name = last_component(directory)};
    std::string device = resolve_links(directory + "/device");
    if (device.empty())
        return nic;
    nic.driver = last_component(resolve_links(device + "/driver"));
    // A virtio or USB device lies below the PCI function that leads to it.
    while (!device.empty() && !(nic.pci = parse_pci_address(last_component(device))))
        device.erase(device.rfind('/'));
    if (!nic.pci)
        return nic;
    nic.vendor_id = read_attribute(device + "/vendor");
    nic.device_id = read_attribute(device + "/device");
    nic.device_version = read_attribute(device + "/revision");
    nic.numa_node = static_cast<int>(std::clamp<int64_t>(read_number(device + "/numa_node"), -1, INT_MAX));
    return nic;
}

Nic read_interface(std::string_view name, std::string_view sysfs) {
    // An address's label, such as eth0:1, starts with its device's name.
    const std::string directory = std::string(sysfs).append("/class/net/").append(name.substr(0, name.find(':')));
    Nic nic = read_device(directory);
    nic.address = read_attribute(directory + "/address");
    nic.mtu = static_cast<size_t>(std::max<int64_t>(read_number(directory + "/mtu"), 0));
    nic.speed = static_cast<size_t>(std::max<int64_t>(read_number(directory + "/speed"), 0)) * 1000 * 1000;
    const int64_t type = read_number(directory + "/type");
    nic.network_type = type == ARPHRD_ETHER        ? "Ethernet"
                       : type == ARPHRD_INFINIBAND ? "InfiniBand"
                       : type == ARPHRD_LOOPBACK   ? "Loopback"
                                                   : "";
    return nic;
}

fid_nic* make_fid_nic(Nic nic) {
    fi_device_attr device{nic.name.data(),      nic.device_id.data(), nic.device_version.data(),
                          nic.vendor_id.data(), nic.driver.data(),    nic.firmware.data()};
    fi_bus_attr bus{nic.pci ? FI_BUS_PCI : FI_BUS_UNKNOWN, {nic.pci.value_or(fi_pci_attr{})}};
    fi_link_attr link{nic.address.data(), nic.mtu, nic.speed, nic.state, nic.network_type.data()};
    return clone({{FI_CLASS_NIC, encode_numa_node(nic.numa_node), abi_table(nic_ops)}, &device, &bus, &link});
}

} // namespace weft
