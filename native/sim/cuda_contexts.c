/* Contexts, and each thread's stack of current ones. */
#include "cuda_sim.h"

static _Thread_local struct object *stack[32];
static _Thread_local unsigned depth;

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
    device->retains--;
    if (!device->retains)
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
    if (result != CUDA_SUCCESS) {
        end_object(context);
        return result;
    }
    stack[depth++] = context;
    *out = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext handle)
{
    LOCKED;
    struct object *context = as(handle, CONTEXT);
    REQUIRE(context && context != context->device->primary, CUDA_ERROR_INVALID_CONTEXT);
    if (depth && stack[depth - 1] == context)
        depth--;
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
    if (depth)
        depth--;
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
