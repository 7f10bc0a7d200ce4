#include "os/cpus.h"

#include <sched.h>
#include <unistd.h>

#include "core/ranks/link.h"

enum { MOST_CPUS = 8192 };

int vg_allowed_cpus(uint64_t *identity) {
    *identity = 0;
#ifdef __linux__
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0) {
        *identity = vg_fingerprint(0, allowed, sizeof allowed);
        return CPU_COUNT_S(sizeof allowed, allowed);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}
