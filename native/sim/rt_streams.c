/* Streams. A process's streams on one chip run in the order of submission. */
#include "rt_sim.h"

rtError_t find_stream(rtStream_t handle, struct object **out)
{
    REQUIRE(!handle || as(handle, STREAM), ACL_ERROR_RT_INVALID_HANDLE);
    WITH_CONTEXT(context);
    *out = handle ? handle : context->context.default_stream;
    return RT_ERROR_NONE;
}

rtError_t enqueue(struct object *stream, uint64_t work_ns)
{
    struct object *model = stream->stream.capture;
    if (model) {
        REQUIRE(!model->model.is_invalidated, ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED);
        model->model.work_ns += work_ns;
        return RT_ERROR_NONE;
    }
    struct device *device = stream->device;
    REQUIRE(!device->npu->lost, ACL_ERROR_RT_LOST_HEARTBEAT);
    while (device->channel.done_ns < device->launch_ends[device->launches % QUEUE_DEPTH])
        wait_for(device, device->launch_ends[(device->launches + QUEUE_DEPTH / 8) % QUEUE_DEPTH], NO_TIMEOUT);
    engine_submit(&device->channel, work_ns);
    device->launch_ends[device->launches++ % QUEUE_DEPTH] = device->channel.submitted_ns;
    if (stream->kind == STREAM)
        stream->stream.work_ns = device->channel.submitted_ns;
    return RT_ERROR_NONE;
}

int has_finished(struct device *device, uint64_t work_ns)
{
    if (device->channel.done_ns < work_ns)
        engine_submit(&device->channel, 0);
    return device->channel.done_ns >= work_ns;
}

rtError_t finish(struct device *device, uint64_t work_ns, int32_t timeout_ms)
{
    VALID(timeout_ms > 0 || timeout_ms == NO_TIMEOUT);
    REQUIRE(!device->npu->lost, ACL_ERROR_RT_LOST_HEARTBEAT);
    REQUIRE(wait_for(device, work_ns, timeout_ms), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    shrink_pools();
    return RT_ERROR_NONE;
}

static rtError_t create(rtStream_t *out)
{
    LOCKED;
    VALID(out);
    WITH_CONTEXT(context);
    *out = new_object(STREAM, context, context->device);
    return RT_ERROR_NONE;
}

rtError_t rtStreamCreate(rtStream_t *out, int32_t priority)
{
    (void)priority;
    return create(out);
}

rtError_t rtStreamCreateWithFlags(rtStream_t *out, int32_t priority, uint32_t flags)
{
    (void)priority;
    (void)flags;
    return create(out);
}

static rtError_t destroy(rtStream_t handle, int waits)
{
    LOCKED;
    VALID(handle);
    WITH_OWN_STREAM(stream, handle);
    VALID(stream != stream->parent->context.default_stream);
    REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
    struct device *device = stream->device;
    uint64_t work_ns = stream->stream.work_ns;
    end_object(stream);
    if (waits)
        wait_for(device, work_ns, NO_TIMEOUT);
    return RT_ERROR_NONE;
}

rtError_t rtStreamDestroy(rtStream_t handle)
{
    return destroy(handle, 1);
}

rtError_t rtStreamDestroyForce(rtStream_t handle)
{
    return destroy(handle, 0);
}

static rtError_t finish_stream(rtStream_t handle, int32_t timeout_ms)
{
    LOCKED;
    struct object *stream;
    TRY(find_stream(handle, &stream));
    REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
    return finish(stream->device, stream->stream.work_ns, timeout_ms);
}

rtError_t rtStreamSynchronize(rtStream_t handle)
{
    return finish_stream(handle, NO_TIMEOUT);
}

rtError_t rtStreamSynchronizeWithTimeout(rtStream_t handle, int32_t timeout_ms)
{
    return finish_stream(handle, timeout_ms);
}

rtError_t rtStreamQuery(rtStream_t handle)
{
    LOCKED;
    struct object *stream;
    TRY(find_stream(handle, &stream));
    REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
    return has_finished(stream->device, stream->stream.work_ns) ? RT_ERROR_NONE : ACL_ERROR_RT_STREAM_NOT_COMPLETE;
}

/* Only the current context's streams count. */
static rtError_t finish_context(int32_t timeout_ms)
{
    LOCKED;
    WITH_CONTEXT(context);
    uint64_t work_ns = 0;
    EACH_OBJECT (stream) {
        if (stream->kind != STREAM || stream->parent != context)
            continue;
        REQUIRE(!stream->stream.capture, ACL_ERROR_RT_STREAM_CAPTURED);
        work_ns = most(work_ns, stream->stream.work_ns);
    }
    return finish(context->device, work_ns, timeout_ms);
}

rtError_t rtDeviceSynchronize(void)
{
    return finish_context(NO_TIMEOUT);
}

rtError_t rtDeviceSynchronizeWithTimeout(int32_t timeout_ms)
{
    return finish_context(timeout_ms);
}
