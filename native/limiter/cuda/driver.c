/* Reaches the real driver, past our own exports. */
#include "cuda_limiter.h"

#include <dlfcn.h>
#include <string.h>

struct driver real;

const struct driver_call driver_calls[] = {
#define CALL(base, suffix, since, parameters)                                                                          \
    {#base #suffix, #base, since, false, offsetof(struct driver, base##suffix)},
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    {#base #suffix, #base, since, false, offsetof(struct driver, base##suffix)},                                       \
        {#base #suffix "_ptsz", #base, ptsz_since, true, offsetof(struct driver, base##suffix##_ptsz)},
#include "cuda_calls.h"
    {0},
};

void *function_in(const struct driver *table, const struct driver_call *call)
{
    void *function;
    memcpy(&function, (const char *)table + call->offset, sizeof function);
    return function;
}

bool load_driver(bool even_if_unused)
{
    static atomic_bool loaded;
    if (loaded)
        return true;
    /* No lock of ours is held here: a library's constructor may be calling in, with the loader's lock held. */
    void *library = real_dlopen()("libcuda.so.1", RTLD_LAZY | (even_if_unused ? 0 : RTLD_NOLOAD));
    struct driver found;
    for (const struct driver_call *call = driver_calls; library && call->symbol; call++) {
        void *function = real_dlsym()(library, call->symbol);
        memcpy((char *)&found + call->offset, &function, sizeof function);
    }
    dlerror();
    if (!library)
        return false;
    lock(SETUP_LOCK);
    if (!loaded)
        real = found;
    loaded = true;
    unlock(SETUP_LOCK);
    return true;
}

CUstreamCaptureMode swap_capture_mode(CUstreamCaptureMode mode)
{
    DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

/* Also true for a stream that can't be used, whose launch the driver will refuse by itself. */
bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!real.cuStreamIsCapturing)
        return false;
    CUresult result = real.cuStreamIsCapturing(stream, &status);
    return result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}
