/* Builds Ascend chips and injects their faults, for aliquot.sim. */
#include "machine.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

EXPORT int sim_add_npu(struct sim_machine *machine, const char *name, const char *variant, const char *product,
                       unsigned family, const unsigned die[5], int card, int chip, unsigned physical,
                       unsigned memory_mib, unsigned ai_cores, unsigned ai_cpus)
{
    if (machine->npu_count == SIM_DEVICES)
        return -1;
    struct sim_npu *npu = &machine->npus[machine->npu_count++];
    snprintf(npu->name, sizeof npu->name, "%s", name);
    snprintf(npu->variant, sizeof npu->variant, "%s", variant);
    snprintf(npu->product, sizeof npu->product, "%s", product);
    npu->family = family;
    memcpy(npu->die, die, sizeof npu->die);
    npu->card = card;
    npu->chip = chip;
    npu->physical = physical;
    npu->memory_mib = memory_mib;
    npu->ai_cores = ai_cores;
    npu->ai_cpus = ai_cpus;
    npu->forced_celsius = -1;
    machine->npu_engines[npu - machine->npus].memory_bytes = memory_mib * MIB;
    return 0;
}

EXPORT int sim_set_ascend_driver(struct sim_machine *machine, const char *version, int vnpu_mode)
{
    snprintf(machine->ascend_version, sizeof machine->ascend_version, "%s", version);
    machine->vnpu_mode = vnpu_mode;
    return 0;
}

/* Makes the caller's root file system the host's, and its user the host's root. */
EXPORT int sim_set_ascend_files(struct sim_machine *machine, const char *files)
{
    struct sim_ascend_host *host = &machine->ascend_host;
    struct stat root;
    if (strlen(files) >= sizeof host->files || stat("/", &root) != 0)
        return -1;
    strcpy(host->files, files);
    host->root_device = root.st_dev;
    host->root_inode = root.st_ino;
    host->owner = geteuid();
    return 0;
}

EXPORT int sim_set_ascend_host(struct sim_machine *machine, unsigned nobody_is_root, unsigned is_virtual_machine,
                               unsigned is_smp)
{
    machine->ascend_host.nobody_is_root = nobody_is_root;
    machine->ascend_host.is_virtual_machine = is_virtual_machine;
    machine->ascend_host.is_smp = is_smp;
    return 0;
}

/* For the chip added last. */
EXPORT int sim_add_template(struct sim_machine *machine, const char *name, unsigned memory_mib, unsigned ai_cores,
                            unsigned ai_cpus)
{
    struct sim_npu *npu = &machine->npus[machine->npu_count - 1];
    if (npu->template_count == SIM_TEMPLATES)
        return -1;
    struct sim_template *template = &npu->templates[npu->template_count++];
    *template = (struct sim_template){.memory_mib = memory_mib, .ai_cores = ai_cores, .ai_cpus = ai_cpus};
    snprintf(template->name, sizeof template->name, "%s", name);
    return 0;
}

static struct sim_npu *npu_by_physical_id(struct sim_machine *machine, unsigned physical)
{
    for (unsigned i = 0; i < machine->npu_count; i++)
        if (machine->npus[i].physical == physical)
            return &machine->npus[i];
    return NULL;
}

EXPORT int sim_set_npu(struct sim_machine *machine, unsigned physical, unsigned lost, unsigned health, unsigned hung,
                       const unsigned *errors, unsigned error_count)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu)
        return -1;
    npu->lost = lost;
    npu->health = health;
    npu->hung = hung;
    sim_lock(machine);
    npu->error_count = (unsigned)least(error_count, SIM_NPU_ERRORS);
    memcpy(npu->errors, errors, npu->error_count * sizeof *errors);
    sim_unlock(machine);
    return 0;
}

EXPORT int sim_share_npu(struct sim_machine *machine, unsigned physical, unsigned is_shared)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu)
        return -1;
    npu->is_shared = is_shared;
    return 0;
}

EXPORT int sim_occupy_npu(struct sim_machine *machine, unsigned physical, unsigned is_occupied)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu)
        return -1;
    npu->has_made_up_occupant = is_occupied;
    return 0;
}

EXPORT int sim_set_npu_temperature(struct sim_machine *machine, unsigned physical, int celsius)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu)
        return -1;
    npu->forced_celsius = celsius;
    return 0;
}

EXPORT int sim_set_npu_address(struct sim_machine *machine, unsigned physical, const uint8_t *address, unsigned bytes)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu || bytes > sizeof npu->address)
        return -1;
    sim_lock(machine);
    memcpy(npu->address, address, bytes);
    npu->address_bytes = bytes;
    sim_unlock(machine);
    return 0;
}

EXPORT int sim_set_super_pod(struct sim_machine *machine, unsigned id, unsigned server)
{
    machine->ascend_host.super_pod = id;
    machine->ascend_host.server_in_super_pod = server;
    return 0;
}

static int use(struct sim_npu *npu, struct sim_npu_user wanted)
{
    const struct sim_vnpu *vnpu = sim_vnpu_by_id(npu, wanted.vnpu);
    struct sim_npu_user *place = NULL;
    uint64_t memory_mib = wanted.memory_mib;
    EACH_USER (user, npu) {
        if (user->pid == wanted.pid || (!user->pid && !place))
            place = user;
        else if (user->pid && (!vnpu || user->vnpu == wanted.vnpu))
            memory_mib += user->memory_mib;
    }
    if (!place || (wanted.vnpu && !vnpu))
        return -1;
    unsigned room_mib = vnpu ? npu->templates[vnpu->template].memory_mib : npu->memory_mib;
    if (memory_mib > room_mib)
        return -1;
    bool is_leaving = !wanted.memory_mib && !wanted.percent;
    *place = is_leaving ? (struct sim_npu_user){0} : wanted;
    return 0;
}

EXPORT int sim_use_npu(struct sim_machine *machine, unsigned physical, unsigned pid, unsigned memory_mib,
                       unsigned percent, unsigned vnpu)
{
    struct sim_npu *npu = npu_by_physical_id(machine, physical);
    if (!npu)
        return -1;
    struct sim_npu_user user = {.pid = pid, .memory_mib = memory_mib, .percent = percent, .vnpu = vnpu};
    sim_lock(machine);
    int result = use(npu, user);
    sim_unlock(machine);
    return result;
}

EXPORT int sim_open_vnpu(struct sim_machine *machine, unsigned id, unsigned open)
{
    if (id < SIM_FIRST_VNPU_ID)
        return -1;
    struct sim_npu *npu = npu_by_physical_id(machine, (id - SIM_FIRST_VNPU_ID) / SIM_VNPUS);
    struct sim_vnpu *vnpu = npu ? sim_vnpu_by_id(npu, id) : NULL;
    if (!vnpu)
        return -1;
    vnpu->open = open;
    return 0;
}
