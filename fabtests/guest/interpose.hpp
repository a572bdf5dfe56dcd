// This program's own malloc, socket, mmap and so on, which the library gets in place of libc's.
#pragma once

namespace weft::guest {

enum class Resource { none, allocation, descriptor, mapping, verbs };

// Makes the call with this number fail, counting from 0 among the calls for that resource.
void fail_call(Resource resource, long number);
// The name of the call that has failed since, or null.
const char* failed_call();

long live_allocations();
// Bytes mapped by mmap and not yet unmapped.
long live_mapped_bytes();

} // namespace weft::guest
