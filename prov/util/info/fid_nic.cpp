// The object behind fi_info::nic.
#include "prov/util/info/nic.hpp"

#include "src/extensions.hpp"
#include "src/fid_ops.hpp"
#include "src/info.hpp"

#include <array>
#include <cstdlib>

namespace weft {
namespace {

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
    to = static_cast<Attr*>(duplicate_bytes(from, sizeof(Attr)));
    if (!to)
        return;
    const auto originals = strings_of(*from);
    const auto copies = strings_of(*to);
    for (char** string : copies)
        *string = nullptr;
    for (size_t i = 0; i != copies.size(); ++i)
        if (*originals[i] && **originals[i])
            *copies[i] = duplicate_string(*originals[i]);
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
    std::unique_ptr<fid_nic, decltype(close)> copy(static_cast<fid_nic*>(duplicate_bytes(&bare, sizeof bare)));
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

fid_nic* make_fid_nic(Nic nic) {
    fi_device_attr device{nic.name.data(),      nic.device_id.data(), nic.device_version.data(),
                          nic.vendor_id.data(), nic.driver.data(),    nic.firmware.data()};
    fi_bus_attr bus{nic.pci ? FI_BUS_PCI : FI_BUS_UNKNOWN, {nic.pci.value_or(fi_pci_attr{})}};
    fi_link_attr link{nic.address.data(), nic.mtu, nic.speed, nic.state, nic.network_type.data()};
    return clone({{FI_CLASS_NIC, encode_numa_node(nic.numa_node), abi_table(nic_ops)}, &device, &bus, &link});
}

} // namespace weft
