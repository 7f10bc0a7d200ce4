#include "os/cpus.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

int vg_allowed_cpus(vg_cpu_mask *mask) {
    *mask = (vg_cpu_mask){0};
#ifdef __linux__
    cpu_set_t allowed[sizeof *mask / sizeof(cpu_set_t)];
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0) {
        memcpy(mask, allowed, sizeof allowed);
        return CPU_COUNT_S(sizeof allowed, allowed);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

#ifdef __aarch64__
#include <sys/auxv.h>

bool vg_cpu_has_dot_products(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif
