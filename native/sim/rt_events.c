/* Events. Their times are the clock's, so the neighbours' turns are in them. */
#include "rt_sim.h"

static rtError_t create(rtEvent_t *out, uint32_t flags, int may_be_captured)
{
    LOCKED;
    VALID(out && flags);
    WITH_CONTEXT(context);
    struct object *event = new_object(EVENT, NULL, context->device);
    event->event.is_timed = (flags & RT_EVENT_TIME_LINE) != 0;
    event->event.may_be_captured = may_be_captured;
    *out = event;
    return RT_ERROR_NONE;
}

rtError_t rtEventCreate(rtEvent_t *out)
{
    return create(out, RT_EVENT_DDSYNC | RT_EVENT_TIME_LINE | RT_EVENT_STREAM_MARK, 0);
}

rtError_t rtEventCreateWithFlag(rtEvent_t *out, uint32_t flags)
{
    return create(out, flags, 0);
}

rtError_t rtEventCreateExWithFlag(rtEvent_t *out, uint32_t flags)
{
    return create(out, flags, 1);
}

rtError_t rtEventDestroy(rtEvent_t handle)
{
    LOCKED;
    WITH(event, handle, EVENT);
    end_object(event);
    return RT_ERROR_NONE;
}

/* For a timed event that has completed. */
static uint64_t event_time(struct object *event)
{
    if (!event->event.time)
        event->event.time = engine_mark_time(&event->device->channel, event->event.mark);
    return event->event.time;
}

/* Marks are a ring, so the oldest must be reached, and read by its event, before another is made. */
static void make_room_for_mark(struct device *device)
{
    struct sim_seat *seat = device->channel.seat;
    if (seat->marks_made < SIM_MARKS)
        return;
    while (device->channel.done_ns < seat->marks[seat->marks_made % SIM_MARKS].work_ns)
        wait_for(device, seat->marks[seat->marks_made % SIM_MARKS].work_ns, NO_TIMEOUT);
    struct object *event = as(device->marked[seat->marks_made % SIM_MARKS], EVENT);
    if (!event || event->device != device || !event->event.is_recorded || !event->event.is_timed)
        return;
    if (event->event.mark + SIM_MARKS == seat->marks_made)
        event_time(event);
}

rtError_t rtEventRecord(rtEvent_t handle, rtStream_t on)
{
    LOCKED;
    WITH(event, handle, EVENT);
    WITH_OWN_STREAM(stream, on);
    VALID(event->device == stream->device);
    REQUIRE(!stream->stream.capture || event->event.may_be_captured, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    event->event.capture = stream->stream.capture;
    if (event->event.capture)
        return RT_ERROR_NONE;
    struct device *device = event->device;
    if (event->event.is_timed) {
        make_room_for_mark(device);
        event->event.mark = engine_mark(&device->channel);
        device->marked[event->event.mark % SIM_MARKS] = event;
    }
    event->event.is_recorded = 1;
    event->event.time = 0;
    event->event.work_ns = device->channel.submitted_ns;
    stream->stream.work_ns = device->channel.submitted_ns;
    return RT_ERROR_NONE;
}

/* A stream that waits for a captured event joins the capture. */
rtError_t rtStreamWaitEvent(rtStream_t on, rtEvent_t handle)
{
    LOCKED;
    WITH(event, handle, EVENT);
    WITH_OWN_STREAM(stream, on);
    if (event->event.capture)
        stream->stream.capture = event->event.capture;
    else if (event->device == stream->device)
        stream->stream.work_ns = most(stream->stream.work_ns, event->event.work_ns);
    return RT_ERROR_NONE;
}

rtError_t rtEventSynchronize(rtEvent_t handle)
{
    LOCKED;
    WITH(event, handle, EVENT);
    REQUIRE(!event->event.capture, ACL_ERROR_RT_EVENT_CAPTURED);
    return finish(event->device, event->event.work_ns, NO_TIMEOUT);
}

static rtError_t query(struct object *event)
{
    REQUIRE(!event->event.capture, ACL_ERROR_RT_EVENT_CAPTURED);
    return has_finished(event->device, event->event.work_ns) ? RT_ERROR_NONE : ACL_ERROR_RT_EVENT_NOT_COMPLETE;
}

/* This one is refused for an event of rtEventCreateExWithFlag's. */
rtError_t rtEventQuery(rtEvent_t handle)
{
    LOCKED;
    WITH(event, handle, EVENT);
    REQUIRE(!event->event.may_be_captured, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    return query(event);
}

rtError_t rtEventQueryStatus(rtEvent_t handle, rtEventStatus_t *status)
{
    LOCKED;
    WITH(event, handle, EVENT);
    VALID(status);
    rtError_t result = query(event);
    REQUIRE(result != ACL_ERROR_RT_EVENT_CAPTURED, result);
    /* Of the events that were never recorded, only the newer kind count as complete. */
    int is_complete = result == RT_ERROR_NONE && (event->event.is_recorded || event->event.may_be_captured);
    *status = is_complete ? RT_EVENT_RECORDED : RT_EVENT_INIT;
    return RT_ERROR_NONE;
}

rtError_t rtEventElapsedTime(float *ms, rtEvent_t first, rtEvent_t second)
{
    LOCKED;
    VALID(ms);
    WITH(start, first, EVENT);
    WITH(end, second, EVENT);
    REQUIRE(!start->event.capture && !end->event.capture, ACL_ERROR_RT_EVENT_CAPTURED);
    REQUIRE(start->event.is_recorded && end->event.is_recorded, ACL_ERROR_RT_INTERNAL_ERROR);
    REQUIRE(start->event.is_timed && end->event.is_timed, ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID);
    REQUIRE(query(start) == RT_ERROR_NONE && query(end) == RT_ERROR_NONE, ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID);
    *ms = (float)((double)(int64_t)(event_time(end) - event_time(start)) / MS);
    return RT_ERROR_NONE;
}
