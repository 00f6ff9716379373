/* MIG devices. Each simulated GPU instance has one compute instance, which fills it. */
#include "nvml_sim.h"

GETTER(nvmlDeviceGetMaxMigDeviceCount, unsigned, 1, has_mig(gpu) ? SIM_MIG_SLICES : 0)

EXPORT nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    WITH_GPU(device, current && pending);
    SUPPORTED_IF(has_mig(gpu));
    *current = gpu->mig;
    *pending = *current;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *out)
{
    WITH_GPU(device, out && index < SIM_MIG_SLICES);
    SUPPORTED_IF(has_mig(gpu));
    EACH_INSTANCE (instance, machine, gpu)
        if (index-- == 0) {
            *out = (nvmlDevice_t)instance;
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *is_instance)
{
    WITH_GPU_OR_INSTANCE(device, is_instance != NULL);
    *is_instance = gpu->parent != 0;
    return NVML_SUCCESS;
}

#define INSTANCE_GETTER(function, type, ...)                                                                           \
    EXPORT nvmlReturn_t function(nvmlDevice_t device, type *out)                                                       \
    {                                                                                                                  \
        WITH_GPU_OR_INSTANCE(device, out != NULL);                                                                     \
        SUPPORTED_IF(gpu->parent);                                                                                     \
        *out = (type){__VA_ARGS__};                                                                                    \
        return NVML_SUCCESS;                                                                                           \
    }

INSTANCE_GETTER(nvmlDeviceGetGpuInstanceId, unsigned, gpu->instance_id)
INSTANCE_GETTER(nvmlDeviceGetComputeInstanceId, unsigned, 0)
INSTANCE_GETTER(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, nvmlDevice_t, (nvmlDevice_t)sim_whole(machine, gpu))
INSTANCE_GETTER(nvmlDeviceGetAttributes_v2, nvmlDeviceAttributes_t, .multiprocessorCount = gpu->multiprocessors,
                .gpuInstanceSliceCount = gpu->slices, .computeInstanceSliceCount = gpu->slices,
                .memorySizeMB = gpu->memory_bytes / MIB)
