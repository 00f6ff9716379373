/* Contexts. A thread's current one is the last that it set or made, and rtSetDevice sets the device's primary one. */
#include "rt_sim.h"

/* What the runtime takes for its own queues and tables in each process. Huawei doesn't publish the figure. */
#define PROCESS_BYTES (112 * MIB)

static _Thread_local struct object *current;

struct object *current_context(void)
{
    return as(current, CONTEXT);
}

static rtError_t new_context(struct device *device, struct object **out)
{
    struct channel *channel = &device->channel;
    REQUIRE(!device->npu->lost && !has_vnpus(device->npu), ACL_ERROR_RT_DEV_SETUP_ERROR);
    REQUIRE(channel->seat || engine_open(channel, engine_of(device->npu)), ACL_ERROR_RT_DEV_SETUP_ERROR);
    if (!channel->seat->contexts)
        REQUIRE(engine_take_memory(channel, PROCESS_BYTES), ACL_ERROR_RT_DEV_SETUP_ERROR);
    channel->seat->contexts++;
    *out = new_object(CONTEXT, NULL, device);
    (*out)->context.default_stream = new_object(STREAM, *out, device);
    return RT_ERROR_NONE;
}

/* Memory belongs to no context. It goes back when the last one ends, and the process closes the chip. */
static void end_context(struct object *context)
{
    struct device *device = context->device;
    end_family(context);
    if (--device->channel.seat->contexts)
        return;
    EACH_OBJECT (object)
        if (object->device == device)
            end_object(object);
    engine_return_memory(&device->channel, PROCESS_BYTES);
}

rtError_t rtSetDevice(int32_t number)
{
    LOCKED;
    WITH_DEVICE(device, number);
    if (!device->primary)
        TRY(new_context(device, &device->primary));
    device->retains++;
    current = device->primary;
    return RT_ERROR_NONE;
}

/* The primary context ends once each rtSetDevice has had its reset. */
static rtError_t reset(int32_t number, int is_forced)
{
    LOCKED;
    WITH_DEVICE(device, number);
    if (is_forced || device->retains == 1)
        wait_for(device, device->channel.submitted_ns, NO_TIMEOUT);
    REQUIRE(device->retains, ACL_ERROR_RT_CONTEXT_RELEASE_ERROR);
    device->retains = is_forced ? 0 : device->retains - 1;
    if (device->retains)
        return RT_ERROR_NONE;
    if (current == device->primary)
        current = NULL;
    end_context(device->primary);
    device->primary = NULL;
    return RT_ERROR_NONE;
}

rtError_t rtDeviceReset(int32_t number)
{
    return reset(number, 0);
}

rtError_t rtDeviceResetForce(int32_t number)
{
    return reset(number, 1);
}

static rtError_t create(rtContext_t *out, int32_t number)
{
    LOCKED;
    VALID(out);
    WITH_DEVICE(device, number);
    TRY(new_context(device, &current));
    *out = current;
    return RT_ERROR_NONE;
}

rtError_t rtCtxCreate(rtContext_t *out, uint32_t flags, int32_t number)
{
    (void)flags;
    return create(out, number);
}

rtError_t rtCtxCreateEx(rtContext_t *out, uint32_t flags, int32_t number)
{
    (void)flags;
    return create(out, number);
}

static rtError_t destroy(rtContext_t handle)
{
    LOCKED;
    WITH(context, handle, CONTEXT);
    VALID(context != context->device->primary);
    if (current == context)
        current = NULL;
    end_context(context);
    return RT_ERROR_NONE;
}

rtError_t rtCtxDestroy(rtContext_t handle)
{
    return destroy(handle);
}

rtError_t rtCtxDestroyEx(rtContext_t handle)
{
    return destroy(handle);
}

rtError_t rtCtxSetCurrent(rtContext_t handle)
{
    LOCKED;
    VALID(handle);
    REQUIRE(as(handle, CONTEXT), ACL_ERROR_RT_CONTEXT_NULL);
    current = handle;
    return RT_ERROR_NONE;
}

rtError_t rtCtxGetCurrent(rtContext_t *out)
{
    LOCKED;
    VALID(out);
    WITH_CONTEXT(context);
    *out = context;
    return RT_ERROR_NONE;
}

rtError_t rtCtxGetCurrentDefaultStream(rtStream_t *out)
{
    LOCKED;
    VALID(out);
    WITH_CONTEXT(context);
    *out = context->context.default_stream;
    return RT_ERROR_NONE;
}
