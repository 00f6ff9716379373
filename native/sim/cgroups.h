/* The limits that NVIDIA's driver keeps on a cgroup's device memory, from version 615 on.
 *
 * This follows the driver's own accounting, which it uses where the kernel has no dmem controller. A process is held to
 * the limit of its cgroup or else of the nearest ancestor with one, and limits don't nest. */
#ifndef SIM_CGROUPS_H
#define SIM_CGROUPS_H

#include "machine.h"

/* A cgroup v2 folder's inode number, which is the same in every namespace and is never reused. 0 for any other path. */
uint64_t cgroup_id(const char *folder);
/* The limit of this very cgroup, or NULL. */
struct sim_cgroup_limit *cgroup_own_limit(struct sim_machine *machine, const struct sim_gpu *gpu, uint64_t id);
/* The limit that holds in a cgroup, or NULL. */
struct sim_cgroup_limit *cgroup_limit_at(struct sim_machine *machine, const struct sim_gpu *gpu, const char *folder);
/* The limit that holds for this process, or NULL. Cgroups above its own mount of them can't be seen. */
struct sim_cgroup_limit *cgroup_limit_here(struct sim_machine *machine, const struct sim_gpu *gpu);
uint64_t cgroup_used(struct sim_gpu *gpu, const struct sim_cgroup_limit *limit);
/* Whether this process's limit, if it has one, has room for the `bytes` that its seat has just taken. */
int cgroup_admits(struct sim_gpu *gpu, struct sim_seat *seat, uint64_t bytes);

#endif
