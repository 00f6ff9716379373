/* Whether containers may share a chip, and whether one may have a single die of a 910C. Both are off at boot. */
#include "access.h"
#include "dcmi_sim.h"

#include <stdio.h>

static int driver_is_at_least(int major, int minor)
{
    int its_major = 0;
    int its_minor = 0;
    sscanf(driver_version(), "%d.%d", &its_major, &its_minor);
    return its_major > major || (its_major == major && its_minor >= minor);
}

static int may_configure(void)
{
    return is_root() && !in_virtual_machine() && (!in_container() || is_administrator());
}

static int has_share_flag(const struct sim_npu *npu)
{
    return npu->family != FAMILY_910A && driver_is_at_least(25, 5);
}

EXPORT int dcmi_get_device_share_enable(int card, int chip, int *is_shared)
{
    WITH_NPU(card, chip, is_shared != NULL);
    if (!has_share_flag(npu))
        return DCMI_UNSUPPORTED;
    *is_shared = (int)npu->is_shared;
    return DCMI_OK;
}

/* The kernel's EBUSY reaches the caller under another name. */
static int set_share_flag(struct sim_npu *npu, unsigned is_shared)
{
    if (npu->is_shared != is_shared && is_occupied(npu))
        return DCMI_NOT_IN_CONTAINER;
    npu->is_shared = is_shared;
    return DCMI_OK;
}

/* A 910C's dies are set one after the other, so a failure at the second leaves the first changed. */
EXPORT int dcmi_set_device_share_enable(int card, int chip, int is_shared)
{
    if (machine && !may_configure())
        return DCMI_NOT_PERMITTED;
    WITH_NPU(card, chip, is_shared == 0 || is_shared == 1);
    if (!has_share_flag(npu))
        return DCMI_UNSUPPORTED;
    int result = DCMI_OK;
    sim_lock(machine);
    for (struct sim_npu *die = machine->npus; die < machine->npus + machine->npu_count; die++) {
        int is_meant = die == npu || (npu->family == FAMILY_910C && die->card == card);
        if (is_meant && result == DCMI_OK)
            result = set_share_flag(die, (unsigned)is_shared);
    }
    sim_unlock(machine);
    return result;
}

static int has_multi_die_policy(void)
{
    return machine->npus[0].family == FAMILY_910C && driver_is_at_least(26, 0);
}

EXPORT int dcmi_get_multi_die_policy(unsigned *policy)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!has_multi_die_policy())
        return DCMI_UNSUPPORTED;
    if (!policy)
        return DCMI_BAD_ARGUMENT;
    *policy = machine->ascend_host.multi_die_policy;
    return DCMI_OK;
}

EXPORT int dcmi_set_multi_die_policy(unsigned policy)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!may_configure())
        return DCMI_NOT_PERMITTED;
    if (!has_multi_die_policy())
        return DCMI_UNSUPPORTED;
    if (policy > DCMI_DIES_APART)
        return DCMI_BAD_ARGUMENT;
    machine->ascend_host.multi_die_policy = policy;
    return DCMI_OK;
}

/* Unless its dies may work apart, DCMI leaves out a 910C of which the caller has only one. */
int lacks_a_die(const struct sim_npu *npu)
{
    if (npu->family != FAMILY_910C || machine->ascend_host.multi_die_policy == DCMI_DIES_APART)
        return 0;
    for (struct sim_npu *die = machine->npus; die < machine->npus + machine->npu_count; die++)
        if (die->card == npu->card && !may_open_npu(die))
            return 1;
    return 0;
}
