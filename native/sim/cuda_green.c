/* Green contexts. Multiprocessors aren't simulated, so each has the whole GPU and its resources are not read. */
#include "cuda_sim.h"

#define WITH_GREEN(name, handle)                                                                                       \
    struct object *name = as(handle, CONTEXT);                                                                         \
    REQUIRE(name && name->ctx.is_green, CUDA_ERROR_INVALID_CONTEXT)

CUresult cuGreenCtxCreate(CUgreenCtx *out, CUdevResourceDesc resources, CUdevice ordinal, unsigned flags)
{
    (void)resources;
    REQUIRE(out && flags <= 1, CUDA_ERROR_INVALID_VALUE);
    TRY(cuDevicePrimaryCtxRetain(&(CUcontext){0}, ordinal));
    LOCKED;
    struct object *green = new_object(CONTEXT, NULL, device_at(ordinal));
    green->ctx.active = 1;
    green->ctx.is_green = 1;
    *out = (CUgreenCtx)green;
    return CUDA_SUCCESS;
}

static CUresult end_green(CUgreenCtx handle, CUdevice *ordinal)
{
    LOCKED;
    WITH_GREEN(green, handle);
    *ordinal = ordinal_of(green->device);
    for (struct object *object = all_objects; object; object = object->next) {
        if (object->context != green)
            continue;
        if (object->kind == STREAM || object->kind == EVENT)
            end_object(object);
        else
            object->context = green->device->primary; /* Memory and code were the primary context's all along. */
    }
    end_object(green);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle)
{
    CUdevice ordinal;
    TRY(end_green(handle, &ordinal));
    return cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuCtxFromGreenCtx(CUcontext *out, CUgreenCtx handle)
{
    LOCKED;
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    WITH_GREEN(green, handle);
    *out = (CUcontext)green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *out, CUgreenCtx handle, unsigned flags, int priority)
{
    (void)priority;
    LOCKED;
    REQUIRE(out && flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    WITH_GREEN(green, handle);
    struct object *stream = new_object(STREAM, green, green->device);
    stream->stream.flags = flags;
    stream->stream.is_green = 1;
    *out = (CUstream)stream;
    return CUDA_SUCCESS;
}
