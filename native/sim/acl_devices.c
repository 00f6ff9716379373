/* AscendCL's start and end, devices and contexts. */
#include "acl_sim.h"

#include <stdatomic.h>

static atomic_int is_initialized, is_finalized;

aclError aclInitImpl(const char *config_path)
{
    (void)config_path;
    if (atomic_exchange(&is_initialized, 1))
        return ACL_ERROR_REPEAT_INITIALIZE;
    is_finalized = 0;
    return RT_ERROR_NONE;
}

aclError aclFinalizeImpl(void)
{
    if (atomic_exchange(&is_finalized, 1))
        return ACL_ERROR_REPEAT_FINALIZE;
    is_initialized = 0;
    return RT_ERROR_NONE;
}

const char *aclrtGetSocNameImpl(void)
{
    static _Thread_local char name[128];
    return rtGetSocVersion(name, sizeof name) == RT_ERROR_NONE ? name : NULL;
}

aclError aclrtGetDeviceCountImpl(uint32_t *count)
{
    GIVEN(count);
    return rtGetDeviceCount((int32_t *)count);
}

aclError aclrtSetDeviceImpl(int32_t device)
{
    return rtSetDevice(device);
}

aclError aclrtGetDeviceImpl(int32_t *device)
{
    GIVEN(device);
    return rtGetDevice(device);
}

aclError aclrtResetDeviceImpl(int32_t device)
{
    return rtDeviceReset(device);
}

aclError aclrtResetDeviceForceImpl(int32_t device)
{
    return rtDeviceResetForce(device);
}

aclError aclrtSynchronizeDeviceImpl(void)
{
    return rtDeviceSynchronize();
}

aclError aclrtSynchronizeDeviceWithTimeoutImpl(int32_t timeout_ms)
{
    return rtDeviceSynchronizeWithTimeout(timeout_ms);
}

aclError aclrtGetLogicDevIdByUserDevIdImpl(int32_t device, int32_t *logic)
{
    GIVEN(logic);
    return rtGetLogicDevIdByUserDevId(device, logic);
}

aclError aclrtCreateContextImpl(aclrtContext *out, int32_t device)
{
    GIVEN(out);
    return rtCtxCreateEx(out, 0, device);
}

aclError aclrtDestroyContextImpl(aclrtContext context)
{
    GIVEN(context);
    return rtCtxDestroyEx(context);
}

aclError aclrtSetCurrentContextImpl(aclrtContext context)
{
    GIVEN(context);
    return rtCtxSetCurrent(context);
}

aclError aclrtGetCurrentContextImpl(aclrtContext *out)
{
    GIVEN(out);
    return rtCtxGetCurrent(out);
}
