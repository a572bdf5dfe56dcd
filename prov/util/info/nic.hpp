// What sysfs says of a network device, and the fid_nic that reports it.
#pragma once

#include <optional>
#include <rdma/fabric.h>
#include <string>
#include <string_view>

namespace weft {

// A text that sysfs doesn't have is empty, and such a number is 0.
struct Nic {
    std::string name;
    std::string vendor_id;
    std::string device_id;
    std::string device_version;
    std::string driver;
    std::string firmware;
    std::optional<fi_pci_attr> pci;
    // -1 if it is unknown.
    int numa_node = -1;

    std::string address;
    std::string network_type;
    size_t mtu = 0;
    // In bits per second.
    size_t speed = 0;
    fi_link_state state = FI_LINK_UNKNOWN;
};

// The name, the hardware and its place, from a directory such as /sys/class/infiniband/mlx5_0.
Nic read_device(const std::string& directory);
// The same for a network interface, with its link's attributes but for the state.
Nic read_interface(std::string_view name, std::string_view sysfs = "/sys");

// For fi_info::nic. Throws std::bad_alloc.
fid_nic* make_fid_nic(Nic nic);

} // namespace weft
