/* AscendCL's streams, models and events. */
#include "acl_sim.h"

aclError aclrtCreateStreamImpl(aclrtStream *out)
{
    GIVEN(out);
    return rtStreamCreate(out, 0);
}

aclError aclrtCreateStreamWithConfigImpl(aclrtStream *out, uint32_t priority, uint32_t flags)
{
    GIVEN(out);
    return rtStreamCreateWithFlags(out, (int32_t)priority, flags);
}

aclError aclrtDestroyStreamImpl(aclrtStream stream)
{
    GIVEN(stream);
    return rtStreamDestroy(stream);
}

aclError aclrtDestroyStreamForceImpl(aclrtStream stream)
{
    GIVEN(stream);
    return rtStreamDestroyForce(stream);
}

aclError aclrtSynchronizeStreamImpl(aclrtStream stream)
{
    return rtStreamSynchronize(stream);
}

aclError aclrtSynchronizeStreamWithTimeoutImpl(aclrtStream stream, int32_t timeout_ms)
{
    return rtStreamSynchronizeWithTimeout(stream, timeout_ms);
}

aclError aclrtStreamQueryImpl(aclrtStream stream, aclrtStreamStatus *status)
{
    GIVEN(status);
    rtError_t result = rtStreamQuery(stream);
    if (result != RT_ERROR_NONE && result != ACL_ERROR_RT_STREAM_NOT_COMPLETE)
        return result;
    *status = result == RT_ERROR_NONE ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
    return RT_ERROR_NONE;
}

aclError aclrtStreamWaitEventImpl(aclrtStream stream, aclrtEvent event)
{
    GIVEN(event);
    return rtStreamWaitEvent(stream, event);
}

aclError aclmdlRICaptureBeginImpl(aclrtStream stream, aclmdlRICaptureMode mode)
{
    return rtStreamBeginCapture(stream, mode);
}

aclError aclmdlRICaptureEndImpl(aclrtStream stream, aclmdlRI *out)
{
    GIVEN(out);
    return rtStreamEndCapture(stream, out);
}

aclError aclmdlRICaptureGetInfoImpl(aclrtStream stream, aclmdlRICaptureStatus *status, aclmdlRI *model)
{
    GIVEN(status || model);
    return rtStreamGetCaptureInfo(stream, status, model);
}

aclError aclmdlRICaptureThreadExchangeModeImpl(aclmdlRICaptureMode *mode)
{
    GIVEN(mode);
    return rtThreadExchangeCaptureMode(mode);
}

aclError aclmdlRIDestroyImpl(aclmdlRI model)
{
    GIVEN(model);
    return rtModelDestroy(model);
}

aclError aclmdlRIExecuteImpl(aclmdlRI model, int32_t timeout_ms)
{
    GIVEN(model);
    return rtsModelExecute(model, timeout_ms);
}

aclError aclmdlRIExecuteAsyncImpl(aclmdlRI model, aclrtStream stream)
{
    GIVEN(model);
    return rtModelExecute(model, stream, 0);
}

aclError aclrtCreateEventImpl(aclrtEvent *out)
{
    GIVEN(out);
    return rtEventCreate(out);
}

aclError aclrtCreateEventWithFlagImpl(aclrtEvent *out, uint32_t flags)
{
    GIVEN(out);
    return rtEventCreateWithFlag(out, flags);
}

aclError aclrtCreateEventExWithFlagImpl(aclrtEvent *out, uint32_t flags)
{
    GIVEN(out);
    return rtEventCreateExWithFlag(out, flags);
}

aclError aclrtDestroyEventImpl(aclrtEvent event)
{
    GIVEN(event);
    return rtEventDestroy(event);
}

aclError aclrtRecordEventImpl(aclrtEvent event, aclrtStream stream)
{
    GIVEN(event);
    return rtEventRecord(event, stream);
}

aclError aclrtSynchronizeEventImpl(aclrtEvent event)
{
    GIVEN(event);
    return rtEventSynchronize(event);
}

aclError aclrtQueryEventStatusImpl(aclrtEvent event, aclrtEventRecordedStatus *status)
{
    GIVEN(event && status);
    return rtEventQueryStatus(event, status);
}

aclError aclrtEventElapsedTimeImpl(float *ms, aclrtEvent start, aclrtEvent end)
{
    GIVEN(ms && start && end);
    return rtEventElapsedTime(ms, start, end);
}
