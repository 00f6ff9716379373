/* XID events. A reader that falls far behind loses the oldest. */
#include "nvml_sim.h"

struct event_set {
    unsigned char watched[SIM_DEVICES];
    unsigned delivered[SIM_DEVICES];
};

EXPORT nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    TRY(check_call(set != NULL));
    *set = calloc(1, sizeof(struct event_set));
    return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

EXPORT nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    free(set);
    return NVML_SUCCESS;
}

/* Nothing from before the registration is delivered. */
EXPORT nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t handle)
{
    WITH_GPU(device, handle != NULL);
    struct event_set *set = (struct event_set *)handle;
    size_t index = (size_t)(gpu - machine->gpus);
    if (types & nvmlEventTypeXidCriticalError && !set->watched[index]) {
        set->watched[index] = 1;
        set->delivered[index] = gpu->xid_count;
    }
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t handle, nvmlEventData_t *event, unsigned timeout_ms)
{
    TRY(check_call(handle && event));
    struct event_set *set = (struct event_set *)handle;
    uint64_t deadline = now_ns() + timeout_ms * MS;
    for (;;) {
        for (unsigned i = 0; i < machine->gpu_count; i++) {
            struct sim_gpu *gpu = &machine->gpus[i];
            if (set->watched[i] && set->delivered[i] != gpu->xid_count) {
                set->delivered[i] = (unsigned)most(set->delivered[i], minus(gpu->xid_count, SIM_XIDS));
                unsigned code = gpu->xids[set->delivered[i] % SIM_XIDS];
                set->delivered[i]++;
                *event = (nvmlEventData_t){.device = (nvmlDevice_t)gpu,
                                           .eventType = nvmlEventTypeXidCriticalError,
                                           .eventData = code,
                                           .gpuInstanceId = NO_INSTANCE,
                                           .computeInstanceId = NO_INSTANCE};
                return NVML_SUCCESS;
            }
        }
        if (now_ns() >= deadline)
            return NVML_ERROR_TIMEOUT;
        sleep_ns(5 * MS);
    }
}
