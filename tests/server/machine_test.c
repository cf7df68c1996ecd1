#include "server/machine.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

Test(machine, the_tightest_quota_on_the_way_to_the_root_counts) {
    char root[] = "/tmp/tensord-cgroup-XXXXXX", command[512];
    cr_assert(mkdtemp(root));
    snprintf(
        command, sizeof command,
        "cd %s && mkdir -p pod/box free cpu/old && echo 'max 100000' | tee free/cpu.max > pod/box/cpu.max && "
        "echo '250000 100000' > pod/cpu.max && echo -1 > cpu/cpu.cfs_quota_us && "
        "echo 50000 > cpu/old/cpu.cfs_quota_us && echo 100000 | tee cpu/cpu.cfs_period_us > cpu/old/cpu.cfs_period_us",
        root);
    cr_assert_eq(system(command), 0);
    cr_expect_eq(td_cgroup_cpus(root, "0::/pod/box\n"), 3);
    cr_expect_eq(td_cgroup_cpus(root, "0::/free\n"), 0);
    cr_expect_eq(td_cgroup_cpus(root, "5:memory:/pod\n4:cpu,cpuacct:/old\n"), 1);
    cr_expect_eq(td_cgroup_cpus(root, "3:cpuset:/old\n"), 0);

    char container[64];
    snprintf(container, sizeof container, "%s/pod", root);
    cr_expect_eq(td_cgroup_cpus(container, "0::/a/path/of/the/host\n"), 3);
    snprintf(command, sizeof command, "rm -r %s", root);
    cr_assert_eq(system(command), 0);
}
