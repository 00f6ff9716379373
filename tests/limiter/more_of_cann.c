/* Part of a libascendcl.so that has the hooked functions which the simulator lacks. It is built around CANN 9.2's
 * runtime, whose code is reached by names that no hook stands for. */
#include "ascend_abi.h"

#include <dlfcn.h>
#include <stdlib.h>

#define CALL(name, parameters) rtError_t name##Impl parameters;
#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#include "acl_calls.h"
#undef LAUNCH_CALL

/* The test sets these. */
aclrtFuncHandle burn;
uint64_t burn_ns;

static rtError_t run(rtStream_t stream)
{
    return aclrtLaunchKernelImpl(burn, 1, &burn_ns, sizeof burn_ns, stream);
}

#define LAUNCH_CALL(name, parameters, arguments)                                                                       \
    rtError_t name parameters                                                                                          \
    {                                                                                                                  \
        return run(stream);                                                                                            \
    }
#include "../../native/limiter/ascend/rare_launches.h"

static rtStream_t configured_stream;

rtError_t rtConfigureCall(uint32_t blocks, void *cache, rtStream_t stream)
{
    configured_stream = stream;
    return RT_ERROR_NONE;
}

rtError_t rtLaunch(const void *stub)
{
    return run(configured_stream);
}

/* An event in a stream that is building or updating a model would spoil that. */
static rtStream_t idle_stream;

rtError_t rtEventRecord(rtEvent_t event, rtStream_t stream)
{
    if (stream && stream == idle_stream)
        abort();
    return ((__typeof__(&rtEventRecord))dlsym(RTLD_NEXT, "rtEventRecord"))(event, stream);
}

static rtError_t make_idle(rtStream_t stream)
{
    idle_stream = stream;
    return RT_ERROR_NONE;
}

rtError_t rtModelBindStream(rtModel_t model, rtStream_t stream, uint32_t flags)
{
    return make_idle(stream);
}

rtError_t rtModelUnbindStream(rtModel_t model, rtStream_t stream)
{
    return make_idle(NULL);
}

rtError_t aclmdlRICaptureTaskUpdateBegin(rtStream_t stream, void *tasks)
{
    return make_idle(stream);
}

rtError_t aclmdlRICaptureTaskUpdateEnd(rtStream_t stream)
{
    return make_idle(NULL);
}

rtError_t aclrtSetDeviceWithoutTsdVXX(int32_t device)
{
    return aclrtSetDeviceImpl(device);
}

rtError_t aclrtResetDeviceWithoutTsdVXX(int32_t device)
{
    return aclrtResetDeviceImpl(device);
}

rtError_t aclrtMemAllocManaged(void **out, uint64_t bytes, uint32_t flags)
{
    return aclrtMallocAlign32Impl(out, bytes, RT_MEM_MALLOC_HUGE_ONLY);
}

rtError_t aclrtGetDeviceInfo(uint32_t device, int attribute, int64_t *value)
{
    *value = INT64_C(64) << 30;
    return RT_ERROR_NONE;
}

/* The total and the free bytes, in small, huge and giant pages. */
rtError_t rtMemGetInfoByType(int32_t device, rtMemType_t type, uint64_t sizes[6])
{
    for (int at = 0; at < 6; at++)
        sizes[at] = UINT64_C(32) << 30;
    return RT_ERROR_NONE;
}
