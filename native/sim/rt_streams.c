/* Streams. A process's streams on one chip run in the order of submission. */
#include "rt_sim.h"

rtError_t find_stream(rtStream_t handle, struct object **out)
{
    REQUIRE(!handle || as(handle, STREAM), ACL_ERROR_RT_INVALID_HANDLE);
    WITH_CONTEXT(context);
    *out = handle ? handle : context->context.default_stream;
    return RT_ERROR_NONE;
}

rtError_t enqueue(struct object *stream, struct work work)
{
    struct object *model = stream->stream.capture;
    if (model) {
        REQUIRE(!model->model.is_invalidated, ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED);
        add_to_model(model, work);
        return RT_ERROR_NONE;
    }
    struct device *device = stream->device;
    REQUIRE(!device->npu->lost, ACL_ERROR_RT_LOST_HEARTBEAT);
    while (device->channel.done_ns < device->launch_ends[device->launches % QUEUE_DEPTH])
        wait_for(device, device->launch_ends[(device->launches + QUEUE_DEPTH / 8) % QUEUE_DEPTH], NO_TIMEOUT);
    if (work.wait.kind != NO_WAIT)
        add_wait(&device->waits, &device->channel, work.wait);
    engine_submit(&device->channel, work.ns);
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

static rtError_t create(rtStream_t *out, uint32_t flags)
{
    LOCKED;
    VALID(out);
    WITH_CONTEXT(context);
    struct object *stream = new_object(STREAM, context, context->device);
    stream->stream.flags = flags;
    *out = stream;
    return RT_ERROR_NONE;
}

rtError_t rtStreamCreate(rtStream_t *out, int32_t priority)
{
    (void)priority;
    return create(out, 0);
}

rtError_t rtStreamCreateWithFlags(rtStream_t *out, int32_t priority, uint32_t flags)
{
    (void)priority;
    return create(out, flags);
}

rtError_t rtStreamGetFlags(rtStream_t handle, uint32_t *flags)
{
    LOCKED;
    VALID(flags);
    struct object *stream;
    TRY(find_stream(handle, &stream));
    *flags = stream->stream.flags;
    return RT_ERROR_NONE;
}

/* Only "at least" is simulated. A real value must be in a chip's memory, and this one may be the host's too. */
rtError_t rtsValueWait(const void *address, uint64_t value, uint32_t comparison, rtStream_t on)
{
    LOCKED;
    VALID(address);
    REQUIRE(!comparison, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    WITH_OWN_STREAM(stream, on);
    struct wait wait = {.kind = LONG_VALUE, .long_word = (_Atomic uint64_t *)address, .value = value};
    return enqueue(stream, (struct work){.wait = wait, .ns = 2});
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
