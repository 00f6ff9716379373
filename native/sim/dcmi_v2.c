/* The calls of the Ascend 950, which name a chip by its logic id in place of a card and a chip. */
#include "dcmi_sim.h"

#include <stdio.h>

_Thread_local int is_v2_call;

int speaks_only_v2(void)
{
    return machine->npus[0].family == FAMILY_950;
}

static int check(int id, int outputs_given)
{
    if (!machine)
        return DCMI_NOT_READY;
    if (!speaks_only_v2())
        return DCMI_UNSUPPORTED;
    if (!outputs_given)
        return DCMI_BAD_ARGUMENT;
    return id >= 0 && (unsigned)id < machine->npu_count ? DCMI_OK : DCMI_BAD_DEVICE_ID;
}

/* Returns what the older call gives for the same chip. */
#define PASS_ON(function, id, ...)                                                                                     \
    int result = check(id, 1);                                                                                         \
    if (result != DCMI_OK)                                                                                             \
        return result;                                                                                                 \
    is_v2_call = 1;                                                                                                    \
    result = function(machine->npus[id].card, machine->npus[id].chip, __VA_ARGS__);                                    \
    is_v2_call = 0;                                                                                                    \
    return result

EXPORT int dcmiv2_init(void)
{
    struct sim_machine *found = sim_beside_library();
    if (!found || !found->npu_count)
        return DCMI_NO_DEVICE;
    machine = found;
    return check(0, 1);
}

EXPORT int dcmiv2_get_driver_version(char *version, unsigned size)
{
    int result = check(0, version != NULL);
    if (result == DCMI_OK)
        snprintf(version, size, "%s", driver_version());
    return result;
}

EXPORT int dcmiv2_get_device_list(int *ids, int *count, int room)
{
    int result = check(0, ids && count);
    if (result != DCMI_OK)
        return result;
    if (room < (int)machine->npu_count)
        return DCMI_BAD_ARGUMENT;
    *count = 0;
    for (int id = 0; id < (int)machine->npu_count; id++)
        if (may_open_npu(&machine->npus[id]))
            ids[(*count)++] = id;
    return DCMI_OK;
}

EXPORT int dcmiv2_get_chip_phy_id_by_dev_id(int id, unsigned *physical)
{
    int result = check(id, physical != NULL);
    if (result == DCMI_OK)
        *physical = machine->npus[id].physical;
    return result;
}

EXPORT int dcmiv2_get_device_chip_info(int id, struct chip_info_v2 *info)
{
    PASS_ON(dcmi_get_device_chip_info_v2, id, info);
}

EXPORT int dcmiv2_get_device_die_id(int id, int kind, unsigned *die)
{
    PASS_ON(dcmi_get_device_die_v2, id, kind, die);
}

EXPORT int dcmiv2_get_device_health(int id, unsigned *health)
{
    PASS_ON(dcmi_get_device_health, id, health);
}

EXPORT int dcmiv2_get_device_info(int id, int command, unsigned query, void *out, unsigned *size)
{
    PASS_ON(dcmi_get_device_info, id, command, query, out, size);
}

EXPORT int dcmiv2_get_device_hbm_info(int id, struct hbm_info *info)
{
    PASS_ON(dcmi_get_device_hbm_info, id, info);
}

EXPORT int dcmiv2_get_device_utilization_rate(int id, int kind, unsigned *percent)
{
    PASS_ON(dcmi_get_device_utilization_rate, id, kind, percent);
}

EXPORT int dcmiv2_get_device_multi_utilization_rate(int id, struct utilization_info *info)
{
    PASS_ON(dcmi_get_device_multi_utilization_rate, id, info);
}

EXPORT int dcmiv2_get_device_temperature(int id, int *celsius)
{
    PASS_ON(dcmi_get_device_temperature, id, celsius);
}

EXPORT int dcmiv2_get_device_power_info(int id, int *deciwatts)
{
    PASS_ON(dcmi_get_device_power_info, id, deciwatts);
}

EXPORT int dcmiv2_get_device_voltage(int id, unsigned *centivolts)
{
    PASS_ON(dcmi_get_device_voltage, id, centivolts);
}

EXPORT int dcmiv2_get_device_frequency(int id, int kind, unsigned *mhz)
{
    PASS_ON(dcmi_get_device_frequency, id, kind, mhz);
}

EXPORT int dcmiv2_get_device_error_code_list(int id, int *count, unsigned *codes, unsigned room)
{
    PASS_ON(dcmi_get_device_errorcode_v2, id, count, codes, room);
}

EXPORT int dcmiv2_get_device_ecc_info(int id, int kind, struct ecc_info *info)
{
    PASS_ON(dcmi_get_device_ecc_info, id, kind, info);
}

EXPORT int dcmiv2_get_device_network_health(int id, unsigned *health)
{
    PASS_ON(dcmi_get_device_network_health, id, health);
}

EXPORT int dcmiv2_get_device_pcie_info(int id, struct pcie_info *info)
{
    PASS_ON(dcmi_get_device_pcie_info_v2, id, info);
}

EXPORT int dcmiv2_get_device_proc_mem_info(int id, struct process_info *processes, int *count)
{
    PASS_ON(dcmi_get_device_resource_info, id, processes, count);
}

EXPORT int dcmiv2_get_device_share_enable(int id, int *is_shared)
{
    PASS_ON(dcmi_get_device_share_enable, id, is_shared);
}

EXPORT int dcmiv2_set_device_share_enable(int id, int is_shared)
{
    PASS_ON(dcmi_set_device_share_enable, id, is_shared);
}
