// The limits that a container or a job scheduler sets through Linux's control groups.
#ifndef VG_OS_CONTROL_GROUPS_H
#define VG_OS_CONTROL_GROUPS_H

#include <stdint.h>

#define VG_OWN_GROUPS "/proc/self/cgroup"
#define VG_GROUPS_ROOT "/sys/fs/cgroup"

// The tightest limit of the groups that the file `memberships` lists, and of their ancestors under `root`: in
// whole CPUs, rounded up, and in bytes. The type's largest value if there is none.
int vg_cpu_quota(const char *memberships, const char *root);
int64_t vg_memory_quota(const char *memberships, const char *root);

#endif
