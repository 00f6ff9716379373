/* Matches the grant to CUDA's devices once the driver is up. Until a program uses CUDA, nothing here runs. */
#include "cuda_limiter.h"

#include <stdio.h>
#include <string.h>

enum { MAX_ORDINALS = 64 };
enum mode {
    UNSTARTED,
    LIMITING,
    GUARDING, /* the job's GPUs are whole, and it can see others */
    ASIDE,
};

atomic_bool unmetered;
static _Atomic enum mode mode;
static const struct slice *by_ordinal[MAX_ORDINALS];

/* The device's slice, or NULL if the grant doesn't name it. */
static const struct slice *granted(CUdevice device)
{
    CUuuid uuid;
    if (DRIVER(cuDeviceGetUuid, &uuid, device) != CUDA_SUCCESS)
        return NULL;
    char text[UUID_TEXT] = "GPU";
    char *end = text + strlen(text);
    for (unsigned at = 0; at < sizeof uuid.bytes; at++) {
        bool starts_group = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
        end += sprintf(end, "%s%02x", starts_group ? "-" : "", (unsigned char)uuid.bytes[at]);
    }
    return slice_with_uuid(text);
}

static void start(void)
{
    int count;
    if (!load_driver(true) || DRIVER(cuDeviceGetCount, &count) != CUDA_SUCCESS)
        return;
    const struct slice *found[MAX_ORDINALS] = {0};
    bool all_whole = true, all_granted = true, any_granted = false;
    for (CUdevice device = 0; device < count && device < MAX_ORDINALS; device++) {
        size_t total = SIZE_MAX;
        DRIVER(cuDeviceTotalMem_v2, &total, device);
        found[device] = granted(device);
        if (!found[device]) {
            all_granted = false;
            continue;
        }
        any_granted = true;
        set_device_size(found[device], total);
        if (found[device]->granted.memory_bytes / MIB < total / MIB || is_capped(found[device]))
            all_whole = false;
        if (found[device]->is_always_counted && is_resizable())
            all_whole = false;
    }
    /* A job that has been resized up to whole GPUs may be resized down again. */
    if (all_whole && any_granted && !try_to_step_aside())
        all_whole = false;
    /* With no counters nothing can be charged, so no device can be used. */
    bool usable = all_whole || counters_open();
    lock(SETUP_LOCK);
    if (mode == UNSTARTED) {
        if (usable)
            memcpy(by_ordinal, found, sizeof found);
        if (!all_whole)
            mode = LIMITING;
        else
            mode = all_granted || grant()->is_mig ? ASIDE : GUARDING;
    }
    unlock(SETUP_LOCK);
    unmetered = !may_take_turns() || mode != LIMITING;
}

bool limiting(void)
{
    if (mode == UNSTARTED)
        start();
    return mode == LIMITING;
}

bool stepped_aside(void)
{
    return mode == ASIDE;
}

bool refuses_device(CUdevice device)
{
    limiting();
    if (mode == UNSTARTED || mode == ASIDE || slice_of(device))
        return false;
    if (DRIVER(cuDeviceGet, &(CUdevice){0}, device) != CUDA_SUCCESS)
        return false;
    say("CUDA device %d is not in this job's grant. Leave CUDA_VISIBLE_DEVICES as it was set: the job's own GPUs are "
        "then numbered from 0.",
        device);
    return true;
}

/* A job with whole GPUs has no counters. */
static bool may_have_whole_gpus(void)
{
    for (unsigned at = 0; at < grant()->count; at++)
        if (grant()->slices[at].granted.cores != 100)
            return false;
    return true;
}

static const char *grant_problem(void)
{
    bool names_gpu = grant()->is_mig || (grant()->count > 0 && !grant()->is_soft);
    return grant()->problem || names_gpu ? grant()->problem : "it names no GPU";
}

CUresult cuInit(unsigned flags)
{
    const char *problem = grant_problem();
    if (!problem && may_have_whole_gpus()) {
        load_driver(true);
        CUresult result = DRIVER(cuInit, flags);
        if (!limiting())
            return result;
    }
    if (!can_apply_limits("CUDA", problem))
        return CUDA_ERROR_NOT_PERMITTED;
    load_driver(true);
    CUresult result = DRIVER(cuInit, flags);
    limiting();
    return result;
}

const struct slice *slice_of(CUdevice device)
{
    return device >= 0 && device < MAX_ORDINALS ? by_ordinal[device] : NULL;
}

const struct slice *current_slice(void)
{
    CUdevice device;
    return DRIVER(cuCtxGetDevice, &device) == CUDA_SUCCESS ? slice_of(device) : NULL;
}

const struct slice *slice_of_context(CUcontext context)
{
    CUcontext current = NULL;
    DRIVER(cuCtxGetCurrent, &current);
    if (current == context)
        return current_slice();
    if (DRIVER(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS)
        return NULL;
    const struct slice *slice = current_slice();
    DRIVER(cuCtxPopCurrent_v2, &context);
    return slice;
}

CUdevice ordinal_of(const struct slice *slice)
{
    CUdevice device = 0;
    while (device < MAX_ORDINALS - 1 && by_ordinal[device] != slice)
        device++;
    return device;
}
