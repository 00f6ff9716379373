/* libdcmi.so for a simulated machine. A chip's logic id is its position in the machine. */
#include "dcmi_sim.h"

#include <stdio.h>
#include <string.h>

int find_npu(int card, int chip, int outputs_given, struct sim_npu **found)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!outputs_given)
        return DCMI_BAD_ARGUMENT;
    if (speaks_only_v2() && !is_v2_call)
        return DCMI_UNSUPPORTED;
    for (unsigned i = 0; i < machine->npu_count; i++) {
        *found = &machine->npus[i];
        if ((*found)->card != card || (*found)->chip != chip || !may_open_npu(*found))
            continue;
        while ((*found)->hung)
            sleep_ns(10 * MS);
        return (*found)->lost ? DCMI_IOCTL_FAILED : DCMI_OK;
    }
    return DCMI_BAD_DEVICE_ID;
}

EXPORT int dcmi_init(void)
{
    struct sim_machine *found = sim_beside_library();
    if (!found || !found->npu_count)
        return DCMI_NO_DEVICE;
    machine = found;
    if (is_locked_out())
        return DCMI_OCCUPIED;
    return speaks_only_v2() ? DCMI_UNSUPPORTED : DCMI_OK;
}

/* By default, a release that has all that the machine's chips can do. */
const char *driver_version(void)
{
    if (*machine->ascend_version)
        return machine->ascend_version;
    for (unsigned i = 0; i < machine->npu_count; i++)
        if (machine->npus[i].family & (FAMILY_910C | FAMILY_950))
            return "26.0.0";
    return "25.5.0";
}

EXPORT int dcmi_get_driver_version(char *version, unsigned size)
{
    if (!machine)
        return DCMI_NO_DEVICE;
    if (speaks_only_v2())
        return DCMI_UNSUPPORTED;
    snprintf(version, size, "%s", driver_version());
    return DCMI_OK;
}

EXPORT int dcmi_get_vdevice_mode(int *mode)
{
    if (!machine)
        return DCMI_NO_DEVICE;
    unsigned family = machine->npus[0].family;
    int allowed = is_root();
    if (family == FAMILY_310P)
        allowed = allowed && (in_virtual_machine() || !in_container());
    else
        allowed = allowed && !in_virtual_machine() && (family == FAMILY_910B || !in_container());
    if (!allowed)
        return DCMI_NOT_PERMITTED;
    *mode = machine->vnpu_mode;
    return DCMI_OK;
}

/* Whether a server's first-generation 910s work apart (0, AMP) or as one (1, SMP). */
EXPORT int dcmi_get_npu_work_mode(int card, unsigned char *mode)
{
    WITH_FAMILY(FAMILY_910A, card, 0, mode != NULL);
    *mode = (unsigned char)machine->ascend_host.is_smp;
    return DCMI_OK;
}

EXPORT int dcmi_get_card_list(int *count, int *cards, int room)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!count || !cards)
        return DCMI_BAD_ARGUMENT;
    if (speaks_only_v2())
        return DCMI_UNSUPPORTED;
    *count = 0;
    for (unsigned i = 0; i < machine->npu_count; i++) {
        int is_listed = *count > 0 && cards[*count - 1] == machine->npus[i].card;
        if (is_listed || !may_open_npu(&machine->npus[i]) || lacks_a_die(&machine->npus[i]))
            continue;
        if (*count >= room)
            return DCMI_BAD_ARGUMENT;
        cards[(*count)++] = machine->npus[i].card;
    }
    return DCMI_OK;
}

/* The older name, which Ascend Docker Runtime calls. */
EXPORT int dcmi_get_card_num_list(int *count, int *cards, int room)
{
    return dcmi_get_card_list(count, cards, room);
}

EXPORT int dcmi_get_device_num_in_card(int card, int *count)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!count)
        return DCMI_BAD_ARGUMENT;
    *count = 0;
    for (unsigned i = 0; i < machine->npu_count; i++)
        if (machine->npus[i].card == card)
            *count += 1;
    return *count ? DCMI_OK : DCMI_BAD_DEVICE_ID;
}

EXPORT int dcmi_get_device_logic_id(int *logic, int card, int chip)
{
    WITH_NPU(card, chip, logic != NULL);
    *logic = (int)(npu - machine->npus);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_phyid_from_logicid(unsigned logic, unsigned *physical)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!physical || logic >= machine->npu_count)
        return DCMI_BAD_ARGUMENT;
    if (speaks_only_v2())
        return DCMI_UNSUPPORTED;
    *physical = machine->npus[logic].physical;
    return DCMI_OK;
}

EXPORT int dcmi_get_device_logicid_from_phyid(unsigned physical, unsigned *logic)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!logic)
        return DCMI_BAD_ARGUMENT;
    for (*logic = 0; *logic < machine->npu_count; ++*logic)
        if (machine->npus[*logic].physical == physical)
            return DCMI_OK;
    return DCMI_BAD_DEVICE_ID;
}

EXPORT int dcmi_get_card_id_device_id_from_phyid(int *card, int *chip, unsigned physical)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!card || !chip)
        return DCMI_BAD_ARGUMENT;
    if (speaks_only_v2())
        return DCMI_UNSUPPORTED;
    for (struct sim_npu *npu = machine->npus; npu < machine->npus + machine->npu_count; npu++) {
        if (npu->physical != physical || !may_open_npu(npu))
            continue;
        *card = npu->card;
        *chip = npu->chip;
        return DCMI_OK;
    }
    return DCMI_BAD_DEVICE_ID;
}

EXPORT int dcmi_get_device_chip_info(int card, int chip, struct chip_info *info)
{
    WITH_NPU(card, chip, info != NULL);
    /* The name has to match a catalog's, so it is the version that says what this is. */
    *info = (struct chip_info){.type = "Ascend", .version = "V1 (simulated)", .ai_cores = npu->ai_cores};
    memcpy(info->name, npu->name, sizeof info->name);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_chip_info_v2(int card, int chip, struct chip_info_v2 *info)
{
    WITH_NPU(card, chip, info != NULL);
    memcpy(info->variant, *npu->variant ? npu->variant : npu->name, sizeof info->variant);
    return dcmi_get_device_chip_info(card, chip, &info->basic);
}

EXPORT int dcmi_get_product_type(int card, int chip, char *product, int size)
{
    WITH_FAMILY(FAMILY_310P, card, chip, product && size >= (int)sizeof npu->product);
    memcpy(product, npu->product, sizeof npu->product);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_die_v2(int card, int chip, int kind, unsigned die[5])
{
    WITH_NPU(card, chip, die != NULL);
    if (kind != DCMI_DDIE && (kind != DCMI_VDIE || npu->family == FAMILY_950))
        return DCMI_UNSUPPORTED;
    memcpy(die, npu->die, sizeof npu->die);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_health(int card, int chip, unsigned *health)
{
    WITH_NPU(card, chip, health != NULL);
    *health = npu->health;
    return DCMI_OK;
}
