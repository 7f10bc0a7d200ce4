// How many CPUs the process can keep busy.
#ifndef VG_OS_CPUS_H
#define VG_OS_CPUS_H

#include <stdint.h>

// Those of its affinity mask. `identity` becomes a hash of the mask.
int vg_allowed_cpus(uint64_t *identity);

#endif
