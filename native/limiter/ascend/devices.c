/* Matches the runtime's devices to the grant's slices, and refuses the others. */
#include "ascend_limiter.h"

enum { MAX_DEVICES = 64 };

static const struct slice *_Atomic by_number[MAX_DEVICES];

static const char *grant_problem(void)
{
    if (!grant()->problem && grant()->has_unknown_npu_mode)
        return "an NPU's mode is unknown to this limiter";
    return grant()->problem;
}

bool npus_are_left_alone(void)
{
    return !grant_problem() && !grant()->is_soft;
}

/* A device's number depends on ASCEND_RT_VISIBLE_DEVICES and on the container. Its physical id doesn't. */
static const struct slice *granted(int32_t device)
{
    uint32_t physical_id;
    if (RUNTIME(rtGetDevicePhyIdByIndex, (uint32_t)device, &physical_id) != RT_ERROR_NONE)
        return NULL;
    for (const struct slice *slice = grant()->slices; slice < grant()->slices + grant()->count; slice++)
        if (slice->physical_id == physical_id)
            return slice;
    return NULL;
}

static bool device_exists(int32_t device)
{
    int32_t count = 0;
    return device >= 0 && RUNTIME(rtGetDeviceCount, &count) == RT_ERROR_NONE && device < count;
}

const struct slice *npu_slice_of(int32_t device)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    bool is_in_range = device >= 0 && device < MAX_DEVICES;
    if (is_in_range && by_number[device])
        return by_number[device];
    if (!can_apply_limits("Ascend's runtime", grant_problem()) || !device_exists(device))
        return NULL;
    const struct slice *slice = is_in_range ? granted(device) : NULL;
    if (slice)
        by_number[device] = slice;
    else if (!atomic_flag_test_and_set(&said))
        say("NPU %d is not in this job's grant. Leave ASCEND_RT_VISIBLE_DEVICES as it was set: the job's own NPUs are "
            "then numbered from 0.",
            device);
    return slice;
}

rtError_t refusal_of(int32_t device)
{
    return device_exists(device) ? ACL_ERROR_RT_NO_PERMISSION : ACL_ERROR_RT_INVALID_DEVICEID;
}

bool current_device(int32_t *device)
{
    return RUNTIME(rtGetDevice, device) == RT_ERROR_NONE;
}

const struct slice *current_npu_slice(void)
{
    int32_t device;
    return current_device(&device) ? npu_slice_of(device) : NULL;
}

int npu_number_of(const struct slice *slice)
{
    int device = 0;
    while (device < MAX_DEVICES - 1 && by_number[device] != slice)
        device++;
    return device;
}
