/* libnvidia-ml.so.1 for a simulated machine: starting it, its errors and its versions. */
#include "nvml_sim.h"

struct sim_machine *machine;
static _Atomic int users;
static struct sim_gpu *found_gpus[SIM_DEVICES]; /* A container numbers only the GPUs that it was given. */

struct sim_gpu *gpu_at(unsigned index)
{
    return index < SIM_DEVICES ? found_gpus[index] : NULL;
}

unsigned index_of(const struct sim_gpu *gpu)
{
    unsigned index = 0;
    while (gpu_at(index) != gpu && gpu_at(index))
        index++;
    return index;
}

static void find_gpus(void)
{
    unsigned count = 0;
    for (struct sim_gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++)
        if (may_open(machine, gpu))
            found_gpus[count++] = gpu;
}

nvmlReturn_t check_call(int arguments_given)
{
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    return arguments_given ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t check_device(const struct sim_gpu *gpu, int arguments_given, int may_be_instance)
{
    TRY(check_call(arguments_given));
    int whole = gpu >= machine->gpus && gpu < machine->gpus + machine->gpu_count;
    int instance = gpu >= machine->instances && gpu < machine->instances + SIM_DEVICES && gpu->stage == SIM_READY;
    if (!whole && !(instance && may_be_instance))
        return NVML_ERROR_INVALID_ARGUMENT;
    sim_wait_while_hung(gpu);
    return gpu->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t copy_text(char *out, unsigned size, const char *text)
{
    if (!out)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (strlen(text) >= size)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(out, text);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    struct sim_machine *found = sim_beside_library();
    if (!found || !found->gpu_count)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    machine = found;
    find_gpus();
    users++;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlInit_v2(void)
{
    return nvmlInitWithFlags(0);
}

EXPORT nvmlReturn_t nvmlShutdown(void)
{
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    users--;
    return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_UNINITIALIZED:
        return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
        return "Insufficient Permissions";
    case NVML_ERROR_IN_USE:
        return "In use by another client";
    case NVML_ERROR_INSUFFICIENT_RESOURCES:
        return "Insufficient Resources";
    case NVML_ERROR_MEMORY:
        return "Insufficient Memory";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    case NVML_ERROR_TIMEOUT:
        return "Timeout";
    case NVML_ERROR_OPERATING_SYSTEM:
        return "GPU access blocked by the operating system";
    case NVML_ERROR_GPU_IS_LOST:
        return "GPU is lost";
    default:
        return "Unknown Error";
    }
}

static int is_driver_615(void)
{
    return machine && machine->nvidia_driver == 615;
}

EXPORT nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    return users ? copy_text(version, size, is_driver_615() ? "615.71" : "580.65.06") : NVML_ERROR_UNINITIALIZED;
}

EXPORT nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned size)
{
    return copy_text(version, size, is_driver_615() ? "13.615.71" : "13.580.65.06");
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = 13000;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

/* The driver keeps each function's first version, which has no suffix, for programs built long ago. */
EXPORT nvmlReturn_t nvmlInit(void)
{
    return nvmlInit_v2();
}
