#include "npu_access.h"
#include "access.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct sim_machine *machine;

int is_root(void)
{
    const struct sim_ascend_host *host = &machine->ascend_host;
    return !host->nobody_is_root && (geteuid() == 0 || geteuid() == host->owner);
}

int in_container(void)
{
    const struct sim_ascend_host *host = &machine->ascend_host;
    struct stat root;
    return stat("/", &root) == 0 && (root.st_dev != host->root_device || root.st_ino != host->root_inode);
}

/* The real library runs a program to find out, so in a container without that program it doesn't notice. */
int in_virtual_machine(void)
{
    if (in_container() && access("/usr/bin/systemd-detect-virt", X_OK) != 0)
        return 0;
    return (int)machine->ascend_host.is_virtual_machine;
}

int has_device_file(unsigned id)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/davinci%u", id);
    return access(path, F_OK) == 0;
}

int is_confined_to_chips(void)
{
    return in_container() && access("/dev/davinci_manager", F_OK) == 0 && !is_administrator();
}

/* A vNPU's file gives its chip. */
int may_open_npu(const struct sim_npu *npu)
{
    if (!is_confined_to_chips())
        return 1;
    for (unsigned slot = 0; slot < SIM_VNPUS; slot++)
        if (npu->vnpus[slot].exists && has_device_file(sim_vnpu_id(npu, slot)))
            return 1;
    return has_device_file(npu->physical);
}

int has_vnpus(const struct sim_npu *npu)
{
    for (unsigned slot = 0; slot < SIM_VNPUS; slot++)
        if (npu->vnpus[slot].exists)
            return 1;
    return 0;
}

static uint64_t mount_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/mnt", &status) == 0 ? status.st_ino : 0;
}

int is_occupied(const struct sim_npu *npu)
{
    return npu->has_made_up_occupant || sim_claimant(&npu->occupant);
}

static int is_another_containers(const struct sim_npu *npu)
{
    if (npu->is_shared || !is_occupied(npu))
        return 0;
    return npu->has_made_up_occupant || npu->occupant != mount_namespace();
}

int is_locked_out(void)
{
    if (!is_confined_to_chips())
        return 0;
    for (struct sim_npu *npu = machine->npus; npu < machine->npus + machine->npu_count; npu++)
        if (has_device_file(npu->physical) && is_another_containers(npu))
            return 1;
    return 0;
}

int occupy_chips(void)
{
    if (!is_confined_to_chips())
        return 1;
    sim_lock(machine);
    int may_enter = !is_locked_out();
    for (struct sim_npu *npu = machine->npus; may_enter && npu < machine->npus + machine->npu_count; npu++) {
        if (!has_device_file(npu->physical))
            continue;
        npu->occupant = mount_namespace();
        sim_share(&npu->occupant);
    }
    sim_unlock(machine);
    return may_enter;
}
