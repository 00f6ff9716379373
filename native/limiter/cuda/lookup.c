/* Which of the driver's functions have hooks, for programs that find them through dlsym or cuGetProcAddress. */
#include "cuda_limiter.h"

#include <string.h>

#define ONE(name) .name = name
#define TWINS(name) ONE(name), ONE(name##_ptsz)

static const struct driver always = {
    ONE(cuInit),
    ONE(cuGetProcAddress),
    ONE(cuGetProcAddress_v2),
    ONE(cuDeviceTotalMem_v2),
    ONE(cuMemGetInfo_v2),
    ONE(cuDevicePrimaryCtxRetain),
    ONE(cuDevicePrimaryCtxRelease),
    ONE(cuDevicePrimaryCtxRelease_v2),
    ONE(cuDevicePrimaryCtxReset),
    ONE(cuDevicePrimaryCtxReset_v2),
    ONE(cuCtxCreate_v2),
    ONE(cuCtxCreate_v3),
    ONE(cuCtxCreate_v4),
    ONE(cuCtxDestroy),
    ONE(cuCtxDestroy_v2),
    ONE(cuGreenCtxCreate),
    ONE(cuGreenCtxDestroy),
    ONE(cuCtxSetLimit),
    ONE(cuModuleLoad),
    ONE(cuModuleLoadData),
    ONE(cuModuleLoadDataEx),
    ONE(cuModuleLoadFatBinary),
    ONE(cuModuleUnload),
    ONE(cuModuleGetFunction),
    ONE(cuLibraryLoadData),
    ONE(cuLibraryLoadFromFile),
    ONE(cuLibraryUnload),
    ONE(cuLibraryGetModule),
    ONE(cuLibraryGetKernel),
    ONE(cuKernelGetFunction),
    ONE(cuMemAlloc_v2),
    ONE(cuMemAllocPitch_v2),
    ONE(cuMemAllocManaged),
    ONE(cuMemFree_v2),
    ONE(cuArrayCreate_v2),
    ONE(cuArray3DCreate_v2),
    ONE(cuArrayDestroy),
    ONE(cuMipmappedArrayCreate),
    ONE(cuMipmappedArrayDestroy),
    ONE(cuMemCreate),
    ONE(cuMemRelease),
    ONE(cuMemRetainAllocationHandle),
    ONE(cuMemMap),
    ONE(cuMemUnmap),
    ONE(cuMemPoolCreate),
    ONE(cuMemPoolDestroy),
    ONE(cuMemPoolTrimTo),
    TWINS(cuMemAllocAsync),
    TWINS(cuMemAllocFromPoolAsync),
    TWINS(cuMemFreeAsync),
    ONE(cuCtxSynchronize),
    ONE(cuCtxSynchronize_v2),
    ONE(cuEventSynchronize),
    TWINS(cuStreamSynchronize),
    ONE(cuGraphInstantiate),
    ONE(cuGraphInstantiate_v2),
    ONE(cuGraphInstantiateWithFlags),
    TWINS(cuGraphInstantiateWithParams),
    TWINS(cuGraphUpload),
    TWINS(cuGraphLaunch),
    ONE(cuGraphExecDestroy),
    ONE(cuDeviceGraphMemTrim),
};

static const struct driver for_taking_turns = {
    TWINS(cuLaunchKernel),
    TWINS(cuLaunchKernelEx),
    TWINS(cuLaunchCooperativeKernel),
    ONE(cuLaunchCooperativeKernelMultiDevice),
    ONE(cuLaunch),
    ONE(cuLaunchGrid),
    ONE(cuLaunchGridAsync),
    TWINS(cuStreamBeginCapture),
    TWINS(cuStreamBeginCapture_v2),
    TWINS(cuStreamBeginCaptureToGraph),
    TWINS(cuStreamEndCapture),
    ONE(cuStreamDestroy),
    ONE(cuStreamDestroy_v2),
};

static void *exported_hook(const struct driver_call *call)
{
    void *hook = function_in(&always, call);
    return hook ? hook : function_in(&for_taking_turns, call);
}

static void *needed_hook(const struct driver_call *call)
{
    if (stepped_aside() || !function_in(&real, call))
        return NULL;
    return may_take_turns() ? exported_hook(call) : function_in(&always, call);
}

static const struct driver_call *hooked_call(const char *symbol)
{
    for (const struct driver_call *call = driver_calls; call->symbol; call++)
        if (!strcmp(call->symbol, symbol))
            return exported_hook(call) ? call : NULL;
    return NULL;
}

void *cuda_hook_for(const char *name, void **original)
{
    const struct driver_call *call = hooked_call(name);
    if (!call)
        return nvml_hook(name, original);
    if (!load_driver(false))
        return NULL;
    *original = function_in(&real, call);
    return needed_hook(call);
}

void *cuda_export_named(const char *name)
{
    const struct driver_call *call = name[0] == 'c' ? hooked_call(name) : NULL;
    return call ? exported_hook(call) : nvml_hook(name, NULL);
}

/* The driver has chosen among a function's versions. Ask it for each that we know, to learn which this one is. */
static CUresult substitute(CUresult result, const char *name, void **function, int version)
{
    if (result != CUDA_SUCCESS || !*function)
        return result;
    bool expected = false;
    for (const struct driver_call *call = driver_calls; call->symbol; call++) {
        if (strcmp(call->base, name))
            continue;
        void *hook = needed_hook(call);
        if (!hook)
            continue;
        expected = true;
        bool is_this_one = *function == function_in(&real, call) || *function == hook;
        if (!is_this_one) {
            cuuint64_t flags =
                call->per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
            void *known = NULL;
            DRIVER(cuGetProcAddress, name, &known, call->since, flags);
            is_this_one = *function == known;
        }
        if (is_this_one) {
            *function = hook;
            return result;
        }
    }
    /* Those from before CUDA 3.2 take 32-bit addresses, and no 64-bit context accepts them. */
    if (expected && version >= 3020)
        say("this version of %s is unknown to the limiter, and is not limited.", name);
    return result;
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags)
{
    load_driver(true);
    return substitute(DRIVER(cuGetProcAddress, name, out, version, flags), name, out, version);
}

CUresult cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    load_driver(true);
    return substitute(DRIVER(cuGetProcAddress_v2, name, out, version, flags, status), name, out, version);
}
