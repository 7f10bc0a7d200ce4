// What the system tells about the CPUs that the process may run on.
#ifndef VG_OS_CPUS_H
#define VG_OS_CPUS_H

#include <stdbool.h>

typedef struct vg_cpu_mask {
    unsigned char bits[8192 / 8];
} vg_cpu_mask;

// How many CPUs the process's affinity mask has. If the system does not tell the mask, it becomes all zeros and
// every CPU counts.
int vg_allowed_cpus(vg_cpu_mask *mask);

#ifdef __aarch64__
// Whether the CPU has the dot products of Armv8.2. Unlike on x86, a program cannot ask the CPU itself.
bool vg_cpu_has_dot_products(void);
#endif

#endif
