// How many CPUs the process can keep busy.
#ifndef VG_CORE_CPUS_H
#define VG_CORE_CPUS_H

// Those of its affinity mask, or fewer if a container's quota allows no more.
int vg_usable_cpus(void);

// The tightest CPU quota of the control groups that the file `memberships` lists, like /proc/self/cgroup, and
// of their ancestors under `root`, rounded up to whole CPUs. INT_MAX if there is none.
int vg_cpu_quota(const char *memberships, const char *root);

#endif
