/* Devices and contexts. */
#include "cuda_sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static struct device devices[SIM_DEVICES];
static int device_count;
static _Atomic CUresult state = CUDA_ERROR_NOT_INITIALIZED;
static _Thread_local struct object *stack[32];
static _Thread_local unsigned depth;

CUresult readiness(void)
{
    return state;
}

/* As on hardware, a child forked after cuInit can't use CUDA. */
static void after_fork(void)
{
    state = CUDA_ERROR_NOT_INITIALIZED;
}

static struct sim_gpu *gpu_named(struct sim_machine *machine, const char *name)
{
    char *end;
    unsigned long index = strtoul(name, &end, 10);
    if (end != name && !*end)
        return index < (unsigned long)device_count ? devices[index].gpu : NULL;
    return strlen(name) > 4 ? sim_by_uuid(machine, name, strlen(name)) : NULL;
}

/* A partitioned GPU stands for its first instance. */
static struct sim_gpu *runnable(struct sim_machine *machine, struct sim_gpu *gpu)
{
    EACH_INSTANCE (instance, machine, gpu)
        return instance;
    return gpu;
}

/* Keeps the GPUs that a variable lists, in its order, up to the first name that means none of them. */
static void narrow(struct sim_machine *machine, const char *list)
{
    struct sim_gpu *kept[SIM_DEVICES];
    int count = 0;
    char *names = strdup(list);
    char *rest;
    for (char *name = strtok_r(names, ",", &rest); name && count < device_count; name = strtok_r(NULL, ",", &rest)) {
        if (!(kept[count] = gpu_named(machine, name)))
            break;
        count++;
    }
    free(names);
    for (device_count = 0; device_count < count; device_count++)
        devices[device_count].gpu = kept[device_count];
}

/* A container finds only the GPUs whose device files it was given. Simulated ones are /dev/null under other names. */
static int has_device_file(const struct sim_gpu *gpu)
{
    struct stat control;
    struct stat null;
    struct stat own;
    if (stat("/dev/nvidiactl", &control) != 0 || stat("/dev/null", &null) != 0 || control.st_rdev != null.st_rdev)
        return 1; /* No container runtime has chosen among the simulated GPUs. */
    char path[32];
    snprintf(path, sizeof path, "/dev/nvidia%u", gpu->minor);
    return stat(path, &own) == 0;
}

static int comes_before(const struct sim_gpu *gpu, const struct sim_gpu *other)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    int by_bus = order && !strcmp(order, "PCI_BUS_ID");
    uint64_t speed = times(gpu->multiprocessors, gpu->sm_clock_mhz);
    uint64_t other_speed = times(other->multiprocessors, other->sm_clock_mhz);
    return by_bus || speed == other_speed ? gpu->bus < other->bus : speed > other_speed;
}

/* CUDA's indices are its own: the fastest GPU comes first, and one that is lost has none. */
static void enumerate(struct sim_machine *machine)
{
    for (struct sim_gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        if (gpu->lost || !has_device_file(gpu))
            continue;
        int at = device_count++;
        for (; at > 0 && comes_before(gpu, devices[at - 1].gpu); at--)
            devices[at].gpu = devices[at - 1].gpu;
        devices[at].gpu = gpu;
    }
}

static void start(void)
{
    struct sim_machine *machine = sim_beside_library();
    if (machine)
        enumerate(machine);
    if (machine && getenv("CUDA_VISIBLE_DEVICES"))
        narrow(machine, getenv("CUDA_VISIBLE_DEVICES"));
    for (int at = 0; at < device_count; at++)
        devices[at].gpu = runnable(machine, devices[at].gpu);
    pthread_atfork(NULL, NULL, after_fork);
    state = device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE);
    pthread_once(&once, start);
    return state;
}

struct device *device_at(CUdevice ordinal)
{
    return ordinal >= 0 && ordinal < device_count ? &devices[ordinal] : NULL;
}

CUdevice ordinal_of(const struct device *device)
{
    return (CUdevice)(device - devices);
}

#define DESCRIBE(gpu, ordinal, out)                                                                                    \
    TRY(readiness());                                                                                                  \
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);                                                                            \
    REQUIRE(device_at(ordinal), CUDA_ERROR_INVALID_DEVICE);                                                            \
    const struct sim_gpu *gpu = devices[ordinal].gpu

CUresult cuDeviceGetCount(int *count)
{
    TRY(readiness());
    REQUIRE(count, CUDA_ERROR_INVALID_VALUE);
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal)
{
    DESCRIBE(gpu, ordinal, out);
    *out = ordinal;
    return gpu->lost ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    DESCRIBE(gpu, device, name && size > 0);
    snprintf(name, (size_t)size, "%s", gpu->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
    DESCRIBE(gpu, device, text && size > 0);
    snprintf(text, (size_t)size, "0000:%02X:00.0", gpu->bus);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    DESCRIBE(gpu, device, uuid);
    const char *digits = gpu->uuid + strlen("GPU-");
    for (unsigned at = 0; at < sizeof uuid->bytes; at++, digits += 2) {
        digits += *digits == '-';
        uuid->bytes[at] = (char)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    DESCRIBE(gpu, device, bytes);
    *bytes = gpu->memory_bytes - gpu->reserved_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    DESCRIBE(gpu, device, value);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *value = 1024;
        break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        *value = 32;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = (int)gpu->multiprocessors;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        *value = (int)gpu->compute_mode;
        break;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *value = (int)gpu->bus;
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        *value = 2048;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = gpu->cc_major;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = gpu->cc_minor;
        break;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        *value = 1;
        break;
    default:
        *value = 0;
    }
    return CUDA_SUCCESS;
}

struct object *current_context(void)
{
    struct object *context = depth ? as(stack[depth - 1], CONTEXT) : NULL;
    return context && context->ctx.active ? context : NULL;
}

static int compute_mode_admits(struct device *device)
{
    struct sim_gpu *gpu = device->gpu;
    if (gpu->compute_mode != SIM_COMPUTE_EXCLUSIVE)
        return gpu->compute_mode != SIM_COMPUTE_PROHIBITED;
    for (struct sim_seat *seat = gpu->seats; seat < gpu->seats + gpu->seats_used; seat++)
        if (seat != device->channel.seat && engine_host_pid(seat))
            return 0;
    return 1;
}

static CUresult activate(struct object *context)
{
    if (!context->ctx.active) {
        REQUIRE(!context->device->gpu->lost, CUDA_ERROR_UNKNOWN);
        REQUIRE(compute_mode_admits(context->device), CUDA_ERROR_DEVICE_UNAVAILABLE);
        TRY(take_memory(context, (32 + 2 * context->device->gpu->multiprocessors) * MIB));
        context->device->channel.seat->contexts++;
        context->ctx.active = 1;
        reset_limits(context);
    }
    return CUDA_SUCCESS;
}

static void deactivate(struct object *context)
{
    if (!context || !context->ctx.active)
        return;
    struct channel *channel = &context->device->channel;
    context->ctx.active = 0;
    context->device->peers = 0;
    wait_for(context->device, channel->submitted_ns);
    for (struct object *object = all_objects; object; object = object->next)
        if (object->context == context)
            end_object(object);
    engine_return_memory(channel, context->bytes);
    context->bytes = 0;
    channel->seat->contexts--;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice ordinal)
{
    LOCKED;
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    WITH_DEVICE(device, ordinal);
    if (!device->primary)
        device->primary = new_object(CONTEXT, NULL, device);
    TRY(activate(device->primary));
    device->retains++;
    *out = (CUcontext)device->primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    REQUIRE(device->retains, CUDA_ERROR_INVALID_CONTEXT);
    if (!--device->retains)
        deactivate(device->primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    deactivate(device->primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active)
{
    LOCKED;
    REQUIRE(flags && active, CUDA_ERROR_INVALID_VALUE);
    WITH_DEVICE(device, ordinal);
    *flags = 0;
    *active = device->primary && device->primary->ctx.active;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags)
{
    TRY(readiness());
    REQUIRE(flags < 256, CUDA_ERROR_INVALID_VALUE);
    return device_at(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice ordinal)
{
    LOCKED;
    REQUIRE(out && flags < 256 && depth < COUNT(stack), CUDA_ERROR_INVALID_VALUE);
    WITH_DEVICE(device, ordinal);
    struct object *context = new_object(CONTEXT, NULL, device);
    CUresult result = activate(context);
    if (result == CUDA_SUCCESS)
        *out = (CUcontext)(stack[depth++] = context);
    else
        end_object(context);
    return result;
}

CUresult cuCtxDestroy_v2(CUcontext handle)
{
    LOCKED;
    struct object *context = as(handle, CONTEXT);
    REQUIRE(context && context != context->device->primary, CUDA_ERROR_INVALID_CONTEXT);
    depth -= depth && stack[depth - 1] == context;
    deactivate(context);
    end_object(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out)
{
    TRY(readiness());
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    *out = depth ? (CUcontext)stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    LOCKED;
    REQUIRE(as(context, CONTEXT) && depth < COUNT(stack), CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = (struct object *)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *out)
{
    TRY(readiness());
    REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (out)
        *out = (CUcontext)stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    TRY(readiness());
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *out, CUcontext handle)
{
    LOCKED;
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    struct object *context = handle ? as(handle, CONTEXT) : current_context();
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT);
    *out = ordinal_of(context->device);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext handle)
{
    LOCKED;
    struct object *context = handle ? as(handle, CONTEXT) : current_context();
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT);
    TRY(forbid_during_capture());
    wait_for(context->device, context->device->channel.submitted_ns);
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device)
{
    return affinity && count ? CUDA_ERROR_NOT_SUPPORTED : cuCtxCreate_v2(out, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *options, unsigned flags, CUdevice device)
{
    (void)options;
    return cuCtxCreate_v2(out, flags, device);
}

CUresult cuCtxDestroy(CUcontext context)
{
    return cuCtxDestroy_v2(context);
}

CUresult cuCtxGetDevice(CUdevice *out)
{
    return cuCtxGetDevice_v2(out, NULL);
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return cuDevicePrimaryCtxReset_v2(device);
}
