/* Every way to wait for a chip's work: calls that block, and questions that a program asks in a loop. */
#include "compute.h"
#include "gates.h"

enum { ACL_EVENT_STATUS_COMPLETE = 0 };

/* When the wait began, or 0 for a job with no cap, whose waits aren't timed. */
static uint64_t begin_wait(void)
{
    return grant()->capped ? now_ns() : 0;
}

static void end_wait(uint64_t began_at, bool is_over)
{
    const struct slice *slice = began_at ? current_npu_slice() : NULL;
    if (slice && is_capped(slice))
        note_wait(slice, began_at, is_over);
}

/* The work is over if the call succeeds, and its answer then meets the condition. */
#define POLLS(name, parameters, arguments, condition)                                                                  \
    HOOK(WAITING, name, parameters, arguments)                                                                         \
    {                                                                                                                  \
        uint64_t began_at = begin_wait();                                                                              \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        end_wait(began_at, result == RT_ERROR_NONE && (condition));                                                    \
        return result;                                                                                                 \
    }
#define WAITS(name, parameters, arguments) POLLS(name, parameters, arguments, true)

WAITS(rtEventSynchronize, (rtEvent_t event), (event))
WAITS(rtEventSynchronizeWithTimeout, (rtEvent_t event, int32_t timeout_ms), (event, timeout_ms))
WAITS(rtsEventSynchronize, (rtEvent_t event, int32_t timeout_ms), (event, timeout_ms))
WAITS(aclrtSynchronizeEvent, (rtEvent_t event), (event))
WAITS(aclrtSynchronizeEventWithTimeout, (rtEvent_t event, int32_t timeout_ms), (event, timeout_ms))
WAITS(rtEventQuery, (rtEvent_t event), (event))
WAITS(rtStreamQuery, (rtStream_t stream), (stream))
WAITS(rtsStreamQuery, (rtStream_t stream), (stream))
POLLS(rtEventQueryStatus, (rtEvent_t event, rtEventStatus_t *out), (event, out), *out == RT_EVENT_RECORDED)
POLLS(rtsEventQueryStatus, (rtEvent_t event, rtEventStatus_t *out), (event, out), *out == RT_EVENT_RECORDED)
POLLS(aclrtQueryEventStatus, (rtEvent_t event, rtEventStatus_t *out), (event, out), *out == RT_EVENT_RECORDED)
POLLS(aclrtQueryEvent, (rtEvent_t event, int *out), (event, out), *out == ACL_EVENT_STATUS_COMPLETE)
POLLS(aclrtStreamQuery, (rtStream_t stream, aclrtStreamStatus *out), (stream, out), *out == ACL_STREAM_STATUS_COMPLETE)

#define SYNCHRONIZES(name, parameters, arguments)                                                                      \
    HOOK(SETTLING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        uint64_t began_at = begin_wait();                                                                              \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        end_wait(began_at, result == RT_ERROR_NONE);                                                                   \
        if (result == RT_ERROR_NONE)                                                                                   \
            settle_after_synchronizing();                                                                              \
        return result;                                                                                                 \
    }

SYNCHRONIZES(rtDeviceSynchronize, (void), ())
SYNCHRONIZES(rtDeviceSynchronizeWithTimeout, (int32_t timeout_ms), (timeout_ms))
SYNCHRONIZES(rtStreamSynchronize, (rtStream_t stream), (stream))
SYNCHRONIZES(rtStreamSynchronizeWithTimeout, (rtStream_t stream, int32_t timeout_ms), (stream, timeout_ms))
SYNCHRONIZES(rtsDeviceSynchronize, (int32_t timeout_ms), (timeout_ms))
SYNCHRONIZES(rtsStreamSynchronize, (rtStream_t stream, int32_t timeout_ms), (stream, timeout_ms))
SYNCHRONIZES(aclrtSynchronizeDevice, (void), ())
SYNCHRONIZES(aclrtSynchronizeDeviceWithTimeout, (int32_t timeout_ms), (timeout_ms))
SYNCHRONIZES(aclrtSynchronizeStream, (aclrtStream stream), (stream))
SYNCHRONIZES(aclrtSynchronizeStreamWithTimeout, (aclrtStream stream, int32_t timeout_ms), (stream, timeout_ms))
