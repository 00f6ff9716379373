/* A green context is some of a GPU's multiprocessors, within the primary context, with its own streams and events. */
#include "cuda_limiter.h"

/* The driver retains the primary context unseen. We retain it too, which checks the device and charges for it. */
CUresult cuGreenCtxCreate(CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device, unsigned flags)
{
    if (refuses_device(device))
        return CUDA_ERROR_NOT_PERMITTED;
    const struct slice *slice = limiting() ? slice_of(device) : NULL;
    if (!slice)
        return DRIVER(cuGreenCtxCreate, out, resources, device, flags);

    CUcontext primary;
    CUresult result = cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuGreenCtxCreate, out, resources, device, flags);
    if (result != CUDA_SUCCESS) {
        cuDevicePrimaryCtxRelease_v2(device);
        return result;
    }
    track((struct tracked){.kind = GREEN_CONTEXT, .key = (uintptr_t)*out, .slice = slice});
    count_context();
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    struct tracked made;
    if (!limiting() || !untrack(GREEN_CONTEXT, (uintptr_t)green, &made))
        return DRIVER(cuGreenCtxDestroy, green);

    CUcontext context;
    if (DRIVER(cuCtxFromGreenCtx, &context, green) == CUDA_SUCCESS)
        meter_forget_context(context);
    CUresult result = DRIVER(cuGreenCtxDestroy, green);
    cuDevicePrimaryCtxRelease_v2(ordinal_of(made.slice));
    return result;
}

bool context_of_stream(CUstream stream, CUcontext *out)
{
    CUresult result = DRIVER(cuStreamGetCtx, stream, out);
    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return result == CUDA_SUCCESS;
    /* That is CUDA 12.6's answer for a green context's stream. */
    CUgreenCtx green = NULL;
    if (DRIVER(cuStreamGetCtx_v2, stream, out, &green) != CUDA_SUCCESS)
        return false;
    return !green || DRIVER(cuCtxFromGreenCtx, out, green) == CUDA_SUCCESS;
}
