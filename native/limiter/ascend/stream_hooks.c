/* Tells the meter of the streams that it must leave alone.
 *
 * Launches don't run while their stream is captured, is bound to a model, or updates a captured model's tasks. An event
 * of ours in such a stream would become part of the model, or be refused.
 */
#include "compute.h"
#include "gates.h"

static atomic_uint idle_streams;

/* A chip that can't capture logs an error for the question, so it is asked only while there is a capture. A stream can
 * join another's by waiting for its event. */
static bool is_captured(rtStream_t stream)
{
    rtStreamCaptureStatus status = RT_STREAM_CAPTURE_STATUS_NONE;
    if (captures && stream)
        RUNTIME(rtStreamGetCaptureInfo, stream, &status, &(rtModel_t){0});
    return status != RT_STREAM_CAPTURE_STATUS_NONE;
}

bool runs_nothing(rtStream_t stream)
{
    return (idle_streams && find_tracked(IDLE_STREAM, (uintptr_t)stream, &(struct tracked){0})) || is_captured(stream);
}

#define BEGINS_CAPTURE(name, parameters, arguments)                                                                    \
    HOOK(WATCHING_STREAMS, name, parameters, arguments)                                                                \
    {                                                                                                                  \
        retire_stream(stream);                                                                                         \
        expect_capture();                                                                                              \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        if (result != RT_ERROR_NONE)                                                                                   \
            uncount_capture();                                                                                         \
        return result;                                                                                                 \
    }

/* Some errors end the capture and some don't, so the stream is asked. */
#define ENDS_CAPTURE(name)                                                                                             \
    HOOK(WATCHING_STREAMS, name, (rtStream_t stream, rtModel_t *out), (stream, out))                                   \
    {                                                                                                                  \
        bool was_captured = is_captured(stream);                                                                       \
        rtError_t result = ORIGINAL(name)(stream, out);                                                                \
        if (was_captured && !is_captured(stream))                                                                      \
            uncount_capture();                                                                                         \
        return result;                                                                                                 \
    }

BEGINS_CAPTURE(rtStreamBeginCapture, (rtStream_t stream, rtStreamCaptureMode mode), (stream, mode))
BEGINS_CAPTURE(aclmdlRICaptureBegin, (rtStream_t stream, rtStreamCaptureMode mode), (stream, mode))
BEGINS_CAPTURE(rtStreamBeginCaptureToModel, (rtStream_t stream, rtModel_t model, rtStreamCaptureMode mode),
               (stream, model, mode))
BEGINS_CAPTURE(aclmdlRICaptureToModelRIBegin, (rtStream_t stream, rtModel_t model, rtStreamCaptureMode mode),
               (stream, model, mode))
ENDS_CAPTURE(rtStreamEndCapture)
ENDS_CAPTURE(aclmdlRICaptureEnd)

static void count_idle(rtStream_t stream)
{
    idle_streams++;
    track((struct tracked){.kind = IDLE_STREAM, .key = (uintptr_t)stream});
}

static bool uncount_idle(rtStream_t stream)
{
    bool was_idle = untrack(IDLE_STREAM, (uintptr_t)stream, &(struct tracked){0});
    if (was_idle)
        idle_streams--;
    return was_idle;
}

#define MAKES_IDLE(name, parameters, arguments)                                                                        \
    HOOK(WATCHING_STREAMS, name, parameters, arguments)                                                                \
    {                                                                                                                  \
        retire_stream(stream);                                                                                         \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        if (result == RT_ERROR_NONE && stream)                                                                         \
            count_idle(stream);                                                                                        \
        return result;                                                                                                 \
    }

/* An update that fails is over too. */
#define ENDS_IDLENESS(name, parameters, arguments)                                                                     \
    HOOK(WATCHING_STREAMS, name, parameters, arguments)                                                                \
    {                                                                                                                  \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        uncount_idle(stream);                                                                                          \
        return result;                                                                                                 \
    }

MAKES_IDLE(rtModelBindStream, (rtModel_t model, rtStream_t stream, uint32_t flags), (model, stream, flags))
MAKES_IDLE(rtsModelBindStream, (rtModel_t model, rtStream_t stream, uint32_t flags), (model, stream, flags))
MAKES_IDLE(aclmdlRIBindStream, (rtModel_t model, rtStream_t stream, uint32_t flags), (model, stream, flags))
MAKES_IDLE(rtsStreamBeginTaskUpdate, (rtStream_t stream, void *tasks), (stream, tasks))
MAKES_IDLE(aclmdlRICaptureTaskUpdateBegin, (rtStream_t stream, void *tasks), (stream, tasks))
ENDS_IDLENESS(rtModelUnbindStream, (rtModel_t model, rtStream_t stream), (model, stream))
ENDS_IDLENESS(rtsModelUnbindStream, (rtModel_t model, rtStream_t stream), (model, stream))
ENDS_IDLENESS(aclmdlRIUnbindStream, (rtModel_t model, rtStream_t stream), (model, stream))
ENDS_IDLENESS(rtsStreamEndTaskUpdate, (rtStream_t stream), (stream))
ENDS_IDLENESS(aclmdlRICaptureTaskUpdateEnd, (rtStream_t stream), (stream))

/* A new stream may get the same handle. */
#define DESTROYS_STREAM(name, parameters, arguments)                                                                   \
    HOOK(WATCHING_STREAMS, name, parameters, arguments)                                                                \
    {                                                                                                                  \
        retire_stream(stream);                                                                                         \
        while (uncount_idle(stream))                                                                                   \
            ;                                                                                                          \
        return ORIGINAL(name) arguments;                                                                               \
    }

DESTROYS_STREAM(rtStreamDestroy, (rtStream_t stream), (stream))
DESTROYS_STREAM(rtStreamDestroyForce, (rtStream_t stream), (stream))
DESTROYS_STREAM(rtsStreamDestroy, (rtStream_t stream, uint64_t flags), (stream, flags))
DESTROYS_STREAM(aclrtDestroyStream, (rtStream_t stream), (stream))
DESTROYS_STREAM(aclrtDestroyStreamForce, (rtStream_t stream), (stream))
