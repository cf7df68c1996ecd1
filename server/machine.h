/* What this process may use of the machine, inside a container too. */
#pragma once

#include <stddef.h>

/* The CPUs in its affinity mask, or its cgroup's quota rounded up if that is less. */
size_t td_machine_cpus(void);
/* The same for the cgroup tree at `root`, where `membership` is the text of /proc/self/cgroup. 0 for no quota. */
size_t td_cgroup_cpus(const char *root, const char *membership);
/* Bytes of physical memory, or its cgroup's limit if that is less. */
size_t td_machine_memory(void);
/* Raises the limit on open files as far as it may go, and returns it. */
size_t td_machine_open_files(void);
/* Has the C library reuse large blocks. By default it maps each anew, and faulting in the pages of a large request
 * takes longer than parsing it. */
void td_machine_reuse_memory(void);
