// A self-checking MPI program. Every rank runs every section, mostly sending to its right and receiving from its left.
#ifndef WEFT_MPI_CHECK_H
#define WEFT_MPI_CHECK_H

#include "job.h"

// Zeroed memory, freed when the section ends.
void* allocate(size_t size);

// A message's bytes depend on its sender, a seed and their position.
void fill(unsigned char* data, int size, int sender, int seed);
unsigned char* make_message(int size, int seed);
int holds(const unsigned char* data, int size, int sender, int seed);
int length_of(const MPI_Status* status);
void wait_all(int count, MPI_Request* requests);

void check_sizes(void), check_unexpected(void), check_order(void), check_ssend(void), check_datatypes(void);
void check_flood(void), check_trunc(void), check_threads(void);
void check_wildcards(void), check_anyorder(void), check_probe(void), check_mprobe(void), check_cancel(void);
void check_testsome(void);
void check_gather(void), check_early(void), check_pipeline(void);
void check_collectives(void);
void check_fence(void), check_lock(void), check_accumulate(void), check_cas(void);
void print_nodes(void), check_shared_window(void), check_lock_rounds(void), check_revoke(void);
void stall_on_tag(void), stall_on_budget(void), stall_in_pairs(void), stall_on_last_rank(void), stream_forever(void);
void measure_speed(void), exchange_near(void), exchange_far(void), exchange_forever(void);

#endif
