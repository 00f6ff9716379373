/* NVML's calls for the limits on a cgroup's device memory. */
#include "cgroups.h"
#include "nvml_sim.h"

#include <limits.h>
#include <unistd.h>

enum { FIRST_DRIVER_WITH_LIMITS = 615 };

/* An older driver's library lacks the function, which its callers report like this. */
#define SINCE_DRIVER(first)                                                                                            \
    TRY(!machine || machine->nvidia_driver >= (first) ? NVML_SUCCESS : NVML_ERROR_FUNCTION_NOT_FOUND)

/* The kernel gives the top of the hierarchy no type. */
static int is_root_cgroup(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cgroup.type", folder);
    return access(path, F_OK) != 0;
}

/* A limit ends with its cgroup. */
static struct sim_cgroup_limit *unused_limit(void)
{
    for (unsigned at = 0; at < machine->cgroup_limits_used; at++)
        if (cgroup_id(machine->cgroup_limits[at].folder) != machine->cgroup_limits[at].cgroup)
            return &machine->cgroup_limits[at];
    if (machine->cgroup_limits_used == SIM_CGROUP_LIMITS)
        return NULL;
    return &machine->cgroup_limits[machine->cgroup_limits_used++];
}

static nvmlReturn_t set_limit(struct sim_gpu *gpu, uint64_t id, const nvmlSetMemoryLimits_v1_t *wanted)
{
    struct sim_cgroup_limit *limit = cgroup_own_limit(machine, gpu, id);
    /* The driver refuses this. NVML's header doesn't say with which error. */
    if (limit && cgroup_used(gpu, limit) > wanted->hardLimit)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!limit)
        limit = unused_limit();
    if (!limit)
        return NVML_ERROR_MEMORY;
    snprintf(limit->folder, sizeof limit->folder, "%s", wanted->nameSpace);
    limit->gpu = (unsigned)(gpu - machine->gpus);
    limit->soft_bytes = wanted->softLimit;
    limit->hard_bytes = wanted->hardLimit;
    limit->cgroup = id;
    return NVML_SUCCESS;
}

static int is_valid_size(const struct sim_gpu *gpu, uint64_t bytes)
{
    return bytes <= gpu->memory_bytes || bytes == NVML_DEVICE_MEMORY_LIMIT_MAX;
}

EXPORT nvmlReturn_t nvmlDeviceSetMemoryLimits_v1(nvmlDevice_t device, nvmlSetMemoryLimits_v1_t *limits)
{
    SINCE_DRIVER(FIRST_DRIVER_WITH_LIMITS);
    WITH_GPU_OR_INSTANCE(device, limits && limits->nameSpace);
    SUPPORTED_IF(!gpu->parent);
    PERMITTED_IF(!machine->nobody_is_privileged && (geteuid() == 0 || geteuid() == machine->owner));
    int are_valid = is_valid_size(gpu, limits->softLimit) && is_valid_size(gpu, limits->hardLimit);
    if (!are_valid || limits->softLimit > limits->hardLimit)
        return NVML_ERROR_INVALID_ARGUMENT;
    uint64_t id = cgroup_id(limits->nameSpace);
    if (!id)
        return NVML_ERROR_OPERATING_SYSTEM;
    SUPPORTED_IF(!is_root_cgroup(limits->nameSpace));
    sim_lock(machine);
    nvmlReturn_t result = set_limit(gpu, id, limits);
    sim_unlock(machine);
    return result;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryLimits_v1(nvmlDevice_t device, nvmlGetMemoryLimits_v1_t *limits)
{
    SINCE_DRIVER(FIRST_DRIVER_WITH_LIMITS);
    WITH_GPU_OR_INSTANCE(device, limits && limits->nameSpace);
    SUPPORTED_IF(!gpu->parent);
    if (!cgroup_id(limits->nameSpace))
        return NVML_ERROR_OPERATING_SYSTEM;
    const struct sim_cgroup_limit *limit = cgroup_limit_at(machine, gpu, limits->nameSpace);
    if (!limit)
        return NVML_ERROR_NOT_FOUND;
    limits->softLimit = limit->soft_bytes;
    limits->hardLimit = limit->hard_bytes;
    limits->currentUsed = cgroup_used(gpu, limit);
    return NVML_SUCCESS;
}
