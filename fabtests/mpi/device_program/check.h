// A self-checking MPI program whose buffers are in GPU memory. Ranks send to their right and receive from their left.
#ifndef WEFT_MPI_DEVICE_CHECK_H
#define WEFT_MPI_DEVICE_CHECK_H

#include "fabtests/mpi/program/job.h"

enum kind { host_memory, device_memory, managed_memory, pool_memory, virtual_memory };

// Makes a context current, on one of the devices in turn.
void start_device(int ordinal);

// Zeroed memory, which lasts until free_buffers or the end of the section.
unsigned char* allocate(enum kind kind, size_t size);
void free_buffers(void);

// It has ended on return. Either side may be of any kind.
void copy(void* to, const void* from, size_t size);

// A message's bytes depend on its sender, a seed and their position.
void fill(unsigned char* data, size_t size, int sender, int seed);
unsigned char* make_message(enum kind kind, size_t size, int seed);
int holds(const unsigned char* data, size_t size, int sender, int seed);
int is_zero(const unsigned char* data, size_t size);

// Adds to the section's bytes that were sent from a device, or received into one.
void count_payload(enum kind kind, size_t size);

void check_pairings(void), check_unexpected(void), check_kinds(void), check_reuse(void), check_large(void);
void check_in_flight(void), check_datatypes(void), check_collectives(void);

#endif
