// What the devices say about themselves.
#include "driver.hpp"

#include <cstdio>

using namespace stand_in;

namespace {

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        return 1;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 2;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return 0xe0 + device;
    default:
        require(attribute > 0);
        return 0;
    }
}

} // namespace

CUresult cuDeviceGetCount(int* count) {
    return enter(Needs::init, [&](Call& call) { required(count) = call.driver.devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(ordinal);
        required(device) = ordinal;
    });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        require(name && size > 0);
        std::snprintf(name, size, "CUDA stand-in");
    });
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        require(id && size > 0);
        std::snprintf(id, size, "0000:%02X:00.0", attribute_of(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
    });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        required(uuid) = {"stand-in-gpu"};
        uuid->bytes[15] = static_cast<char>(device);
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        required(value) = attribute_of(device, attribute);
    });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        required(bytes) = call.driver.capacity;
    });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
    return enter(Needs::init, [&](Call& call) {
        call.driver.check_device(device);
        call.driver.check_device(peer);
        required(can) = device != peer && call.driver.peer_access;
    });
}
