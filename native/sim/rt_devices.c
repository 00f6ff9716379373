/* Which chips a process has, and their three numbers.
 *
 * A physical id is the machine's own. Logic ids count the chips that the driver shows: on the host all of them, and in
 * an unprivileged container those whose device files it has, by physical id. A program's device numbers count the
 * logic ids in ASCEND_RT_VISIBLE_DEVICES.
 */
#include "rt_sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct device devices[SIM_DEVICES];
static int device_count;
static rtError_t state = ACL_ERROR_RT_NO_DEVICE;
static rtError_t choice_error; /* what is wrong with the variable, which only the count reports */

/* Fills `chips` by logic id, and returns how many there are. */
static int list_chips(struct sim_npu *chips[SIM_DEVICES])
{
    int count = 0;
    if (!is_confined_to_chips()) {
        for (; count < (int)machine->npu_count; count++)
            chips[count] = &machine->npus[count];
        return count;
    }
    for (unsigned physical = 0; physical < SIM_DEVICES; physical++)
        for (struct sim_npu *npu = machine->npus; npu < machine->npus + machine->npu_count; npu++)
            if (npu->physical == physical && has_device_file(physical))
                chips[count++] = npu;
    return count;
}

static void add_device(struct sim_npu *npu, int logic_id)
{
    devices[device_count].npu = npu;
    devices[device_count].logic_id = logic_id;
    device_count++;
}

/* The list ends at the first entry that isn't a chip's logic id. It is refused whole unless it ascends. */
static rtError_t choose_devices(const char *list, struct sim_npu *chips[], int chip_count)
{
    for (const char *entry = list;;) {
        size_t length = strcspn(entry, ",");
        if (!length || strspn(entry, "0123456789") != length)
            break;
        unsigned long logic_id = strtoul(entry, NULL, 10);
        if (logic_id >= (unsigned long)chip_count)
            break;
        if (device_count && (int)logic_id <= devices[device_count - 1].logic_id) {
            device_count = 0;
            break;
        }
        add_device(chips[logic_id], (int)logic_id);
        if (!entry[length])
            break;
        entry += length + 1;
    }
    return device_count ? RT_ERROR_NONE : ACL_ERROR_RT_NO_DEVICE;
}

/* A child can't use a chip that its parent had open. */
static void after_fork(void)
{
    for (struct device *device = devices; device < devices + device_count; device++)
        if (device->channel.seat)
            state = ACL_ERROR_RT_DRV_INTERNAL_ERROR;
}

static void start(void)
{
    machine = sim_beside_library();
    struct sim_npu *chips[SIM_DEVICES];
    int chip_count = machine ? list_chips(chips) : 0;
    if (!chip_count)
        return;
    state = occupy_chips() ? RT_ERROR_NONE : ACL_ERROR_RT_DRV_INTERNAL_ERROR;
    pthread_atfork(NULL, NULL, after_fork);
    const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    if (list) {
        choice_error = choose_devices(list, chips, chip_count);
        return;
    }
    for (int logic_id = 0; logic_id < chip_count; logic_id++)
        add_device(chips[logic_id], logic_id);
}

rtError_t readiness(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return state;
}

struct device *device_at(int32_t number)
{
    return number >= 0 && number < device_count ? &devices[number] : NULL;
}

rtError_t rtGetDeviceCount(int32_t *count)
{
    VALID(count);
    TRY(readiness());
    TRY(choice_error);
    *count = device_count;
    return RT_ERROR_NONE;
}

rtError_t rtGetDevice(int32_t *number)
{
    LOCKED;
    VALID(number);
    WITH_CONTEXT(context);
    *number = (int32_t)(context->device - devices);
    return RT_ERROR_NONE;
}

rtError_t rtGetDevicePhyIdByIndex(uint32_t number, uint32_t *physical)
{
    TRY(readiness());
    VALID(physical);
    WITH_DEVICE(device, (int32_t)number);
    *physical = device->npu->physical;
    return RT_ERROR_NONE;
}

rtError_t rtGetLogicDevIdByUserDevId(int32_t number, int32_t *logic_id)
{
    TRY(readiness());
    VALID(logic_id);
    WITH_DEVICE(device, number);
    *logic_id = device->logic_id;
    return RT_ERROR_NONE;
}

/* Such as Ascend910B3, or for a 910C, Ascend910_9382. Programs choose their kernels by it, so it is the real name. */
rtError_t rtGetSocVersion(char *name, uint32_t size)
{
    TRY(readiness());
    VALID(name);
    const struct sim_npu *npu = device_count ? devices[0].npu : &machine->npus[0];
    const char *make = strncmp(npu->name, "Ascend", strlen("Ascend")) ? "Ascend" : "";
    int length = snprintf(name, size, "%s%s%s%s", make, npu->name, *npu->variant ? "_" : "", npu->variant);
    VALID((uint32_t)length < size);
    return RT_ERROR_NONE;
}
