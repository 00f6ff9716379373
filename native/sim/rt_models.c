/* Models, which are what CUDA calls graphs: work that was captured from streams, to be run again and again. */
#include "rt_sim.h"

#include <stdlib.h>

static unsigned captures;
static _Thread_local rtStreamCaptureMode thread_mode;

/* What follows a wait is summed up, until the next one. */
void add_to_model(struct object *model, struct work work)
{
    struct work *works = model->owned;
    if (model->model.count && work.wait.kind == NO_WAIT) {
        works[model->model.count - 1].ns += work.ns;
        return;
    }
    works = realloc(works, (model->model.count + 1) * sizeof *works);
    if (!works)
        abort();
    works[model->model.count++] = work;
    model->owned = works;
}

/* For synchronous copies and fills: they break this thread's captures and others' global ones, unless relaxed. */
rtError_t forbid_during_capture(void)
{
    rtError_t result = RT_ERROR_NONE;
    if (!captures || thread_mode == RT_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    EACH_OBJECT (model) {
        if (model->kind != MODEL || !model->model.origin || model->model.mode == RT_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        int both_global = model->model.mode == RT_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == model->model.mode;
        if (both_global || pthread_equal(model->model.thread, pthread_self())) {
            model->model.is_invalidated = 1;
            result = ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT;
        }
    }
    return result;
}

rtError_t rtThreadExchangeCaptureMode(rtStreamCaptureMode *mode)
{
    VALID(mode && *mode <= RT_STREAM_CAPTURE_MODE_RELAXED);
    rtStreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return RT_ERROR_NONE;
}

static int has_models(void)
{
    return machine->npus[0].family != FAMILY_910A;
}

rtError_t rtStreamBeginCapture(rtStream_t on, rtStreamCaptureMode mode)
{
    LOCKED;
    REQUIRE(has_models(), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    VALID(on && mode <= RT_STREAM_CAPTURE_MODE_RELAXED);
    WITH_OWN_STREAM(stream, on);
    REQUIRE(stream != stream->parent->context.default_stream, ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT);
    REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
    struct object *model = new_object(MODEL, stream->parent, stream->device);
    model->model.origin = stream;
    model->model.mode = mode;
    model->model.thread = pthread_self();
    stream->stream.capture = model;
    captures++;
    return RT_ERROR_NONE;
}

rtError_t rtStreamEndCapture(rtStream_t on, rtModel_t *out)
{
    LOCKED;
    VALID(on && out);
    WITH_OWN_STREAM(stream, on);
    struct object *model = stream->stream.capture;
    REQUIRE(model && model->model.origin == stream, ACL_ERROR_RT_STREAM_NOT_CAPTURED);
    EACH_OBJECT (object) {
        if (object->kind == STREAM && object->stream.capture == model)
            object->stream.capture = NULL;
        if (object->kind == EVENT && object->event.capture == model)
            object->event.capture = NULL;
    }
    model->model.origin = NULL;
    captures--;
    *out = model->model.is_invalidated ? NULL : model;
    if (*out)
        return RT_ERROR_NONE;
    end_object(model);
    return ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED;
}

rtError_t rtStreamGetCaptureInfo(rtStream_t on, rtStreamCaptureStatus *status, rtModel_t *out)
{
    LOCKED;
    REQUIRE(has_models(), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    VALID(status || out);
    WITH(stream, on, STREAM);
    struct object *model = stream->stream.capture;
    if (out)
        *out = model;
    if (status && !model)
        *status = RT_STREAM_CAPTURE_STATUS_NONE;
    else if (status)
        *status = model->model.is_invalidated ? RT_STREAM_CAPTURE_STATUS_INVALIDATED : RT_STREAM_CAPTURE_STATUS_ACTIVE;
    return RT_ERROR_NONE;
}

rtError_t rtModelDestroy(rtModel_t handle)
{
    LOCKED;
    WITH(model, handle, MODEL);
    REQUIRE(!model->model.origin, ACL_ERROR_RT_MODEL_CAPTURED);
    end_object(model);
    return RT_ERROR_NONE;
}

/* The older calls wait for the model's end only on a stream that was made for that. */
enum call { RETURNS_AT_ONCE, BLOCKS, BLOCKS_BY_STREAM };

static rtError_t execute(rtModel_t handle, rtStream_t on, enum call call, int32_t timeout_ms)
{
    LOCKED;
    VALID(timeout_ms > 0 || timeout_ms == NO_TIMEOUT);
    WITH(model, handle, MODEL);
    WITH_OWN_STREAM(stream, on);
    REQUIRE(model->parent == stream->parent, ACL_ERROR_RT_MODEL_CONTEXT);
    REQUIRE(!model->model.origin, ACL_ERROR_RT_MODEL_CAPTURED);
    REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
    struct device *device = stream->device;
    int blocks = call == BLOCKS || (call == BLOCKS_BY_STREAM && stream->stream.flags & RT_STREAM_FORBIDDEN_DEFAULT);
    for (size_t at = 0; as(model, MODEL) && at < model->model.count; at++)
        TRY(enqueue(stream, ((struct work *)model->owned)[at]));
    return blocks ? finish(device, device->channel.submitted_ns, timeout_ms) : RT_ERROR_NONE;
}

rtError_t rtModelExecute(rtModel_t model, rtStream_t stream, uint32_t flags)
{
    (void)flags;
    return execute(model, stream, BLOCKS_BY_STREAM, NO_TIMEOUT);
}

rtError_t rtsModelExecuteAsync(rtModel_t model, rtStream_t stream)
{
    return execute(model, stream, RETURNS_AT_ONCE, NO_TIMEOUT);
}

rtError_t rtModelExecuteSync(rtModel_t model, rtStream_t stream, uint32_t flags, int32_t timeout_ms)
{
    (void)flags;
    return execute(model, stream, BLOCKS_BY_STREAM, timeout_ms);
}

rtError_t rtsModelExecute(rtModel_t model, int32_t timeout_ms)
{
    return execute(model, NULL, BLOCKS, timeout_ms);
}
