/* Builds a simulated machine and injects faults, for aliquot.sim. Only C knows the state's layout. */
#include "machine.h"

#include <stdio.h>
#include <string.h>

#define WITH_GPU(index)                                                                                                \
    if ((index) >= machine->gpu_count)                                                                                 \
        return -1;                                                                                                     \
    struct sim_gpu *gpu = &machine->gpus[index]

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

/* Takes the first free id from `*id` on, and leaves it there. Returns 1 if the GPU has no room. */
static int add_instance(struct sim_machine *machine, struct sim_gpu *gpu, unsigned *id, const char *profile,
                        unsigned slices, unsigned memory_slices)
{
    unsigned slices_taken = slices;
    unsigned memory_taken = memory_slices;
    unsigned ids = 0;
    EACH_INSTANCE (other, machine, gpu) {
        slices_taken += other->slices;
        memory_taken += other->memory_slices;
        ids |= 1u << other->instance_id;
    }
    if (slices_taken > SIM_MIG_SLICES || memory_taken > 8 || machine->instance_count == SIM_DEVICES)
        return 1;
    while (ids >> *id & 1)
        ++*id;
    struct sim_gpu *instance = &machine->instances[machine->instance_count];
    memcpy(instance, gpu, offsetof(struct sim_gpu, parent));
    size_t length = strlen(instance->name);
    snprintf(instance->name + length, sizeof instance->name - length, " MIG %s", profile);
    char start[8];
    size_t start_length = (size_t)snprintf(start, sizeof start, "MIG-%02x", *id & 0xFF);
    memcpy(instance->uuid, start, start_length); /* The rest stays its GPU's. */
    snprintf(instance->profile, sizeof instance->profile, "%s", profile);
    instance->memory_bytes = (gpu->memory_bytes / 8 * memory_slices - gpu->memory_bytes / 160) / MIB * MIB;
    instance->reserved_bytes = 0;
    instance->nvlink_set = 0;
    instance->nvlinks = 0;
    instance->multiprocessors = gpu->multiprocessors / SIM_MIG_SLICES / 2 * 2 * slices;
    instance->dram_gb_per_s = gpu->dram_gb_per_s * memory_slices / 8;
    instance->parent = 1 + (unsigned)(gpu - machine->gpus);
    instance->instance_id = *id;
    instance->slices = slices;
    instance->memory_slices = memory_slices;
    machine->instance_count++;
    gpu->mig = 1;
    return 0;
}

EXPORT int sim_add_instance(struct sim_machine *machine, unsigned index, unsigned *id, const char *profile,
                            unsigned slices, unsigned memory_slices)
{
    WITH_GPU(index);
    sim_lock(machine);
    int result = add_instance(machine, gpu, id, profile, slices, memory_slices);
    sim_unlock(machine);
    return result;
}

EXPORT int sim_set_gpu(struct sim_machine *machine, unsigned index, unsigned lost, unsigned mig, unsigned needs_reset,
                       unsigned hung, unsigned padded)
{
    WITH_GPU(index);
    EACH_INSTANCE (instance, machine, gpu) {
        instance->lost = lost;
        instance->hung = hung;
        mig = 1;
    }
    gpu->lost = lost;
    gpu->mig = mig;
    gpu->needs_reset = needs_reset;
    gpu->hung = hung;
    gpu->padded = padded;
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
