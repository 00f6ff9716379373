/* Builds a simulated machine and injects faults, for aliquot.sim. Only C knows the state's layout. */
#include "control.h"

#include <stdio.h>

EXPORT struct sim_machine *sim_open(const char *path, int create)
{
    return sim_map(path, create);
}

EXPORT int sim_add_gpu(struct sim_machine *machine, const char *name, const char *uuid, unsigned memory_mib,
                       unsigned reserved_mib, unsigned minor, unsigned numa, unsigned nvlink_set, int capability,
                       unsigned multiprocessors, unsigned power_limit_w, unsigned sm_clock_mhz,
                       unsigned memory_clock_mhz, unsigned dram_gb_per_s, unsigned pcie_generation, unsigned nvlinks)
{
    if (machine->gpu_count == SIM_DEVICES)
        return -1;
    struct sim_gpu *gpu = &machine->gpus[machine->gpu_count];
    snprintf(gpu->name, sizeof gpu->name, "%s", name);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", uuid);
    gpu->memory_bytes = memory_mib * MIB;
    gpu->reserved_bytes = reserved_mib * MIB;
    gpu->minor = minor;
    gpu->bus = 0x10 + 3 * machine->gpu_count;
    machine->gpu_count++;
    gpu->numa = numa;
    gpu->nvlink_set = nvlink_set;
    gpu->cc_major = capability / 10;
    gpu->cc_minor = capability % 10;
    gpu->multiprocessors = multiprocessors;
    gpu->power_limit_w = power_limit_w;
    gpu->sm_clock_mhz = sm_clock_mhz;
    gpu->memory_clock_mhz = memory_clock_mhz;
    gpu->dram_gb_per_s = dram_gb_per_s;
    gpu->pcie_generation = pcie_generation;
    gpu->nvlinks = nvlinks;
    gpu->forced_celsius = -1;
    return 0;
}

EXPORT int sim_gpu_name(struct sim_machine *machine, unsigned index, char *name, unsigned size)
{
    WITH_GPU(index);
    snprintf(name, size, "%s", gpu->name);
    return 0;
}

EXPORT int sim_set_gpu(struct sim_machine *machine, unsigned index, unsigned lost, unsigned needs_reset, unsigned hung,
                       unsigned padded)
{
    WITH_GPU(index);
    EACH_GPU_INSTANCE(instance, machine, gpu)
    {
        instance->lost = lost;
        instance->hung = hung;
    }
    gpu->lost = lost;
    gpu->needs_reset = needs_reset;
    gpu->hung = hung;
    gpu->padded = padded;
    return 0;
}

EXPORT int sim_set_nvidia_driver(struct sim_machine *machine, unsigned version)
{
    machine->nvidia_driver = version;
    return 0;
}

EXPORT int sim_set_lottery(struct sim_machine *machine, unsigned lottery)
{
    machine->lottery = lottery;
    return 0;
}

EXPORT int sim_set_compute_mode(struct sim_machine *machine, unsigned index, unsigned mode)
{
    WITH_GPU(index);
    gpu->compute_mode = mode;
    return 0;
}

EXPORT int sim_set_temperature(struct sim_machine *machine, unsigned index, int celsius)
{
    WITH_GPU(index);
    gpu->forced_celsius = celsius;
    return 0;
}

EXPORT int sim_raise_xid(struct sim_machine *machine, unsigned index, unsigned code)
{
    WITH_GPU(index);
    sim_lock(machine);
    gpu->xids[gpu->xid_count % SIM_XIDS] = code;
    gpu->xid_count++;
    sim_unlock(machine);
    return 0;
}
