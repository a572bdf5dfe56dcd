// Reads a device's attributes from sysfs.
#include "prov/util/info/nic.hpp"

#include "src/text.hpp"

#include <algorithm>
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

} // namespace weft
