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

// The strings come from malloc, like those of the fi_info around it.
struct NicObject {
    fid_nic nic;
    fi_device_attr device;
    fi_bus_attr bus;
    fi_link_attr link;
    int numa_node;

    auto strings() {
        return std::array{&device.name,   &device.device_id, &device.device_version, &device.vendor_id,
                          &device.driver, &device.firmware,  &link.address,          &link.network_type};
    }
};

NicObject& object_of(fid* nic) {
    return *reinterpret_cast<NicObject*>(nic);
}

int close_nic(fid* nic) {
    for (char** string : object_of(nic).strings())
        free(*string);
    delete &object_of(nic);
    return 0;
}

// A deep copy of `model`, whose own pointers to its parts are ignored.
fid_nic* clone(NicObject model) {
    const auto close = [](NicObject* object) { close_nic(&object->nic.fid); };
    std::unique_ptr<NicObject, decltype(close)> copy(new NicObject(model));
    copy->nic = {model.nic.fid, &copy->device, &copy->bus, &copy->link, nullptr};
    const auto from = model.strings();
    const auto to = copy->strings();
    for (char** string : to)
        *string = nullptr;
    for (size_t i = 0; i < to.size(); ++i)
        if (*from[i] && **from[i])
            *to[i] = copy_string(*from[i]);
    return &copy.release()->nic;
}

int control_nic(fid* nic, int command, void* argument) try {
    if (command != FI_DUP && command != FI_GET_VAL)
        return -FI_ENOSYS;
    if (!argument)
        return -FI_EINVAL;
    if (command == FI_DUP) {
        *static_cast<fid_nic**>(argument) = clone(object_of(nic));
        return 0;
    }
    const auto& variable = *static_cast<fi_fid_var*>(argument);
    if (variable.name != nic_numa_node || !variable.val)
        return -FI_EINVAL;
    *static_cast<int*>(variable.val) = object_of(nic).numa_node;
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
    return clone({.nic = {.fid = {FI_CLASS_NIC, nullptr, abi_table(nic_ops)}},
                  .device = {nic.name.data(), nic.device_id.data(), nic.device_version.data(), nic.vendor_id.data(),
                             nic.driver.data(), nic.firmware.data()},
                  .bus = {nic.pci ? FI_BUS_PCI : FI_BUS_UNKNOWN, {nic.pci.value_or(fi_pci_attr{})}},
                  .link = {nic.address.data(), nic.mtu, nic.speed, nic.state, nic.network_type.data()},
                  .numa_node = nic.numa_node});
}

} // namespace weft
