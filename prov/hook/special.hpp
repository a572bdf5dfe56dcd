// The entries that stand for several functions of the API, or whose arguments hide objects.
#pragma once

#include <rdma/fi_cm.h>

namespace weft::hook {

int close_object(fid* self) noexcept;
int bind_object(fid* self, fid* other, uint64_t flags) noexcept;
int control_object(fid* self, int command, void* arg) noexcept;
int describe_object(const fid* self, char* buf, size_t len) noexcept;
int try_wait(fid_fabric* self, fid** fids, int count) noexcept;
int add_to_poll_set(fid_poll* self, fid* member, uint64_t flags) noexcept;
int join_group(fid_ep* self, const void* name, uint64_t flags, fid_mc** mc, void* context) noexcept;

} // namespace weft::hook
