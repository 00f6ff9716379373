/* Creates, lists and destroys a simulated chip's vNPUs. */
#include "dcmi_sim.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_DRIVER_FOR_910C_VNPUS = 26 };

/* Only a 310P hands its cores out in groups. */
static int is_grouped(const struct sim_npu *npu)
{
    return npu->family == FAMILY_310P;
}

static unsigned reported_group(const struct sim_npu *npu, unsigned group)
{
    return is_grouped(npu) ? group : DCMI_NO_GROUP;
}

/* The driver asks this before it reads any argument. Its machines have one family, so with no card any 910 counts. */
static int may_change_vnpus(int card)
{
    if (!machine)
        return DCMI_NOT_READY;
    unsigned of_card = 0;
    unsigned of_machine = 0;
    for (unsigned i = 0; i < machine->npu_count; i++) {
        of_machine |= machine->npus[i].family;
        if (machine->npus[i].card == card)
            of_card = machine->npus[i].family;
    }
    unsigned families = of_card ? of_card : of_machine;
    if (families == FAMILY_950)
        return DCMI_UNSUPPORTED;
    if (!is_root() || (families & ANY_910 && in_virtual_machine()))
        return DCMI_NOT_PERMITTED;
    return DCMI_OK;
}

struct taken {
    unsigned memory_mib, ai_cores, ai_cpus;
    unsigned group_cores[SIM_VNPUS]; /* AI cores in use, by group */
};

static struct taken taken_of(const struct sim_npu *npu)
{
    struct taken taken = {0};
    for (const struct sim_vnpu *vnpu = npu->vnpus; vnpu < npu->vnpus + SIM_VNPUS; vnpu++) {
        if (!vnpu->exists)
            continue;
        const struct sim_template *template = &npu->templates[vnpu->template];
        taken.memory_mib += template->memory_mib;
        taken.ai_cores += template->ai_cores;
        taken.ai_cpus += template->ai_cpus;
        taken.group_cores[vnpu->group] += template->ai_cores;
    }
    return taken;
}

/* On a grouped chip a group has an even number of cores, and two one-core vNPUs share one. Returns -1 for no room. */
static int choose_group(const struct sim_npu *npu, const struct taken *taken, unsigned ai_cores)
{
    unsigned claimed = 0;
    int empty = -1;
    for (int group = SIM_VNPUS - 1; group >= 0; group--) {
        unsigned cores = taken->group_cores[group];
        if (is_grouped(npu) && cores == 1 && ai_cores == 1)
            return group;
        claimed += (unsigned)round_up(cores, 2);
        if (!cores)
            empty = group;
    }
    if (is_grouped(npu) && claimed + ai_cores > npu->ai_cores)
        return -1;
    return empty;
}

static int create(struct sim_npu *npu, const struct create_in *in, struct create_out *out)
{
    unsigned chosen = 0;
    while (chosen < npu->template_count && strncmp(npu->templates[chosen].name, in->template, sizeof in->template))
        chosen++;
    if (chosen == npu->template_count)
        return DCMI_BAD_ARGUMENT;
    const struct sim_template *template = &npu->templates[chosen];
    struct taken taken = taken_of(npu);
    int group = choose_group(npu, &taken, template->ai_cores);
    if (group < 0 || taken.memory_mib + template->memory_mib > npu->memory_mib ||
        taken.ai_cores + template->ai_cores > npu->ai_cores)
        return DCMI_INTERNAL;
    if (npu->ai_cpus && taken.ai_cpus + template->ai_cpus > npu->ai_cpus)
        return DCMI_INTERNAL;
    for (unsigned slot = 0; slot < SIM_VNPUS; slot++) {
        if (npu->vnpus[slot].exists || (in->id != DCMI_AUTOMATIC && in->id != sim_vnpu_id(npu, slot)))
            continue;
        npu->vnpus[slot] = (struct sim_vnpu){.exists = 1, .template = chosen, .group = (unsigned)group};
        *out = (struct create_out){.id = sim_vnpu_id(npu, slot), .group = reported_group(npu, (unsigned)group)};
        return DCMI_OK;
    }
    return DCMI_BAD_ARGUMENT;
}

/* Assumes the worst of a driver: that it destroys a vNPU even while a container has it open. */
static int destroy(struct sim_npu *npu, unsigned id)
{
    sim_lock(machine);
    struct sim_vnpu *vnpu = sim_vnpu_by_id(npu, id);
    if (vnpu)
        vnpu->exists = 0;
    EACH_USER (user, npu)
        if (vnpu && user->vnpu == id)
            *user = (struct sim_npu_user){0};
    sim_unlock(machine);
    return vnpu ? DCMI_OK : DCMI_BAD_ARGUMENT;
}

EXPORT int dcmi_create_vdevice(int card, int chip, struct create_in *in, struct create_out *out)
{
    int result = may_change_vnpus(card);
    if (result != DCMI_OK)
        return result;
    WITH_NPU(card, chip, in && out);
    if (npu->family == FAMILY_910C && atoi(driver_version()) < FIRST_DRIVER_FOR_910C_VNPUS)
        return DCMI_UNSUPPORTED;
    if (npu->family == FAMILY_910A && machine->ascend_host.is_smp)
        return DCMI_UNSUPPORTED;
    int lock;
    result = lock_vnpu_list(&lock);
    if (result != DCMI_OK)
        return result;
    sim_lock(machine);
    result = create(npu, in, out);
    sim_unlock(machine);
    if (result == DCMI_OK) {
        result = list_vnpu(npu, out->id, in->template);
        if (result != DCMI_OK)
            destroy(npu, out->id);
    }
    close(lock);
    return result;
}

EXPORT int dcmi_set_destroy_vdevice(int card, int chip, unsigned id)
{
    int result = may_change_vnpus(card);
    if (result != DCMI_OK)
        return result;
    WITH_NPU(card, chip, 1);
    const struct sim_vnpu *vnpu = sim_vnpu_by_id(npu, id);
    if (vnpu && vnpu->open == SIM_VNPU_OPEN)
        return DCMI_BAD_ARGUMENT;
    int lock;
    result = lock_vnpu_list(&lock);
    if (result != DCMI_OK)
        return result;
    /* The real driver edits the list last, and makes the vNPU again if it can't. That comes to the same. */
    result = unlist_vnpu(npu, id);
    if (result == DCMI_OK)
        result = destroy(npu, id);
    close(lock);
    return result;
}

static struct resources resources(unsigned memory_mib, unsigned ai_cores, unsigned ai_cpus)
{
    return (struct resources){.memory_mib = memory_mib, .ai_cores = (float)ai_cores, .ai_cpus = (uint16_t)ai_cpus};
}

static int query_vnpu(struct sim_npu *npu, struct vnpu_query *out)
{
    const struct sim_vnpu *vnpu = sim_vnpu_by_id(npu, out->id);
    if (!vnpu)
        return DCMI_BAD_ARGUMENT;
    const struct sim_template *template = &npu->templates[vnpu->template];
    *out = (struct vnpu_query){.id = out->id, .container_used = vnpu->open != SIM_VNPU_UNUSED};
    out->resources = resources(template->memory_mib, template->ai_cores, template->ai_cpus);
    out->resources.group = reported_group(npu, vnpu->group);
    memcpy(out->name, template->name, sizeof out->name);
    return DCMI_OK;
}

static int query_activity(struct sim_npu *npu, struct vnpu_query *out)
{
    const struct sim_vnpu *vnpu = sim_vnpu_by_id(npu, out->id);
    if (npu->family != FAMILY_310P)
        return DCMI_UNSUPPORTED;
    if (!vnpu)
        return DCMI_BAD_ARGUMENT;
    struct load load = load_of(npu, out->id);
    uint64_t size_mib = npu->templates[vnpu->template].memory_mib;
    out->resources = (struct resources){
        .ai_core_percent = load.percent, .total_kib = size_mib << 10, .free_kib = (size_mib - load.memory_mib) << 10};
    return DCMI_OK;
}

static int query_total(const struct sim_npu *npu, struct total_query *out)
{
    *out = (struct total_query){.resources = resources(npu->memory_mib, npu->ai_cores, npu->ai_cpus)};
    for (unsigned slot = 0; slot < SIM_VNPUS; slot++)
        if (npu->vnpus[slot].exists)
            out->ids[out->count++] = sim_vnpu_id(npu, slot);
    return DCMI_OK;
}

static int query_free(const struct sim_npu *npu, struct free_query *out)
{
    struct taken taken = taken_of(npu);
    unsigned ai_cpus = npu->ai_cpus ? npu->ai_cpus - taken.ai_cpus : 0;
    *out = (struct free_query){
        .resources = resources(npu->memory_mib - taken.memory_mib, npu->ai_cores - taken.ai_cores, ai_cpus)};
    return DCMI_OK;
}

static int answer_query(struct sim_npu *npu, unsigned query, void *out)
{
    switch (query) {
    case DCMI_QUERY_VNPU:
        return query_vnpu(npu, out);
    case DCMI_QUERY_TOTAL:
        return query_total(npu, out);
    case DCMI_QUERY_FREE:
        return query_free(npu, out);
    default:
        return query_activity(npu, out);
    }
}

EXPORT int dcmi_get_device_info(int card, int chip, int command, unsigned query, void *out, unsigned *size)
{
    static const size_t sizes[] = {
        [DCMI_QUERY_VNPU] = sizeof(struct vnpu_query),
        [DCMI_QUERY_TOTAL] = sizeof(struct total_query),
        [DCMI_QUERY_FREE] = sizeof(struct free_query),
        [DCMI_QUERY_ACTIVITY] = sizeof(struct vnpu_query),
    };
    WITH_NPU(card, chip, out && size);
    if (command == DCMI_CHIP_COMMANDS && query == DCMI_QUERY_SUPER_POD)
        return describe_super_pod(npu, out, *size);
    if (command != DCMI_VNPU_COMMANDS || query >= COUNT(sizes) || !sizes[query])
        return DCMI_UNSUPPORTED;
    if (!is_root() && !in_virtual_machine() && !in_container())
        return DCMI_NOT_PERMITTED;
    if (*size != sizes[query])
        return DCMI_BAD_ARGUMENT;
    sim_lock(machine);
    int result = answer_query(npu, query, out);
    sim_unlock(machine);
    return result;
}
