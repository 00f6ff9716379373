/* Streams, capture and events. A process's streams on one device run in the order of submission. */
#include "cuda_sim.h"

static unsigned captures;
static _Thread_local CUstreamCaptureMode thread_mode;
static _Thread_local struct object *thread_streams[SIM_DEVICES];
static struct object *legacy_streams[SIM_DEVICES];

enum { LEGACY = 1 << 8, PER_THREAD = 1 << 9 };

CUresult find_stream(CUstream handle, int invalidating, struct object **out)
{
    if (!handle)
        handle = per_thread_default_stream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *out = as(handle, STREAM);
        return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    }

    WITH_CONTEXT(context);
    unsigned flags = handle == CU_STREAM_LEGACY ? LEGACY : PER_THREAD;
    struct object **by_device = flags == LEGACY ? legacy_streams : thread_streams;
    struct object **known = &by_device[ordinal_of(context->device)];
    if (!as(*known, STREAM) || (*known)->context != context || (*known)->stream.flags != flags) {
        *known = new_object(STREAM, context, context->device);
        (*known)->stream.flags = flags;
    }
    *out = *known;
    if (!captures || flags != LEGACY)
        return CUDA_SUCCESS;
    /* The legacy stream waits for every blocking stream, which it can't do for one that is only being captured. */
    for (struct object *other = all_objects; other; other = other->next) {
        bool is_captured = other->kind == STREAM && other->context == context && other->stream.capture;
        if (!is_captured || other->stream.flags & CU_STREAM_NON_BLOCKING)
            continue;
        if (invalidating)
            other->stream.capture->graph.invalidated = 1;
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    return CUDA_SUCCESS;
}

/* For calls that may synchronise: they break this thread's captures and others' global ones, unless relaxed. */
CUresult forbid_during_capture(void)
{
    CUresult result = CUDA_SUCCESS;
    if (!captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    for (struct object *graph = all_objects; graph; graph = graph->next) {
        if (graph->kind != GRAPH || !graph->graph.origin || graph->graph.mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        int both_global = graph->graph.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == graph->graph.mode;
        if (both_global || pthread_equal(graph->graph.thread, pthread_self())) {
            graph->graph.invalidated = 1;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    return result;
}

/* Returns at once unless the queue is full. */
CUresult submit(struct device *device, const struct work *work)
{
    REQUIRE(!device->gpu->lost, CUDA_ERROR_UNKNOWN);
    while (device->channel.done_ns < device->launch_ends[device->launches % QUEUE_DEPTH])
        wait_for(device, device->launch_ends[(device->launches + QUEUE_DEPTH / 8) % QUEUE_DEPTH]);
    if (work->wait.kind != NO_WAIT)
        add_wait(&device->waits, &device->channel, work->wait);
    engine_submit(&device->channel, work->ns);
    engine_account(&device->channel, work->amounts);
    device->launch_ends[device->launches++ % QUEUE_DEPTH] = device->channel.submitted_ns;
    return CUDA_SUCCESS;
}

CUresult enqueue(struct object *stream, const struct work *work)
{
    struct device *device = stream->device;
    TRY(submit(device, work));
    if (stream->kind == STREAM)
        stream->stream.work_ns = device->channel.submitted_ns;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    struct object *stream = new_object(STREAM, context, context->device);
    stream->stream.flags = flags;
    *out = (CUstream)stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(out, flags);
}

CUresult cuStreamDestroy_v2(CUstream handle)
{
    LOCKED;
    WITH(stream, handle, STREAM);
    end_object(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    return cuStreamDestroy_v2(stream);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *out)
{
    LOCKED;
    struct object *stream = NULL;
    CUresult result = find_stream(handle, 0, &stream);
    REQUIRE(stream, result);
    REQUIRE(!stream->stream.is_green, CUDA_ERROR_NOT_SUPPORTED); /* as in CUDA 12.6, the most awkward version */
    *out = (CUcontext)stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *out, CUgreenCtx *green)
{
    LOCKED;
    struct object *stream = NULL;
    CUresult result = find_stream(handle, 0, &stream);
    REQUIRE(stream, result);
    struct object *context = stream->context;
    *out = (CUcontext)(context->ctx.is_green ? context->device->primary : context);
    if (green)
        *green = context->ctx.is_green ? (CUgreenCtx)context : NULL;
    return CUDA_SUCCESS;
}

static CUresult finish(struct device *device, uint64_t work_ns, int waiting)
{
    TRY(forbid_during_capture());
    if (waiting) {
        wait_for(device, work_ns);
        shrink_pools();
    } else if (device->channel.done_ns < work_ns) {
        engine_submit(&device->channel, 0);
    }
    return device->channel.done_ns < work_ns ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult finish_stream(CUstream handle, int waiting)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    if (stream->stream.capture) {
        stream->stream.capture->graph.invalidated = 1;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    int legacy = stream->stream.flags == LEGACY;
    return finish(stream->device, legacy ? stream->device->channel.submitted_ns : stream->stream.work_ns, waiting);
}

CUresult cuStreamQuery(CUstream stream)
{
    return finish_stream(stream, 0);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return finish_stream(stream, 1);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    WITH(event, awaited, EVENT);
    REQUIRE(flags < 2, CUDA_ERROR_INVALID_VALUE);
    if (event->event.capture)
        stream->stream.capture = event->event.capture;
    else if (event->device == stream->device)
        stream->stream.work_ns = most(stream->stream.work_ns, event->event.work_ns);
    return CUDA_SUCCESS;
}

/* Into a new graph, unless one is given. */
static CUresult begin_capture(CUstream handle, CUgraph given, CUstreamCaptureMode mode)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    REQUIRE(stream->stream.flags != LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    struct object *graph = given ? as(given, GRAPH) : new_object(GRAPH, NULL, NULL);
    REQUIRE(graph, CUDA_ERROR_INVALID_HANDLE);
    stream->stream.capture = graph;
    graph->graph.origin = stream;
    graph->graph.mode = mode;
    graph->graph.thread = pthread_self();
    captures++;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream)
{
    return begin_capture(stream, NULL, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    return begin_capture(stream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    (void)edges;
    REQUIRE(graph && (after || !count), CUDA_ERROR_INVALID_VALUE);
    return begin_capture(stream, graph, mode);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    struct object *graph = stream->stream.capture;
    REQUIRE(out && graph && graph->graph.origin == stream, CUDA_ERROR_ILLEGAL_STATE);
    for (struct object *object = all_objects; object; object = object->next) {
        if (object->kind == STREAM && object->stream.capture == graph)
            object->stream.capture = NULL;
        if (object->kind == EVENT && object->event.capture == graph)
            object->event.capture = NULL;
    }
    graph->graph.origin = NULL;
    captures--;
    *out = graph->graph.invalidated ? NULL : (CUgraph)graph;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    LOCKED;
    REQUIRE(status, CUDA_ERROR_INVALID_VALUE);
    struct object *stream;
    TRY(find_stream(handle, 0, &stream));
    struct object *graph = stream->stream.capture;
    if (!graph)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (graph->graph.invalidated)
        *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out && flags < 8, CUDA_ERROR_INVALID_VALUE);
    struct object *event = new_object(EVENT, context, context->device);
    event->event.flags = flags;
    *out = (CUevent)event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle)
{
    LOCKED;
    WITH(event, handle, EVENT);
    end_object(event);
    return CUDA_SUCCESS;
}

/* For an event that has completed. The time is the clock's, so neighbours' turns are in it. */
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
    while (device->channel.done_ns < seat->marks[seat->marks_made % SIM_MARKS].work_ns && seat->marks_made >= SIM_MARKS)
        wait_for(device, seat->marks[seat->marks_made % SIM_MARKS].work_ns);
    struct object *event = as(device->marked[seat->marks_made % SIM_MARKS], EVENT);
    if (event && event->device == device && event->event.recorded &&
        event->event.mark + SIM_MARKS == seat->marks_made && !(event->event.flags & CU_EVENT_DISABLE_TIMING))
        event_time(event);
}

CUresult cuEventRecord(CUevent recorded, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    WITH(event, recorded, EVENT);
    REQUIRE(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
    struct device *device = event->device;
    event->event.capture = stream->stream.capture;
    event->event.captured = event->event.capture != NULL;
    if (event->event.captured)
        return CUDA_SUCCESS;
    if (!(event->event.flags & CU_EVENT_DISABLE_TIMING)) {
        make_room_for_mark(device);
        event->event.mark = engine_mark(&device->channel);
        device->marked[event->event.mark % SIM_MARKS] = event;
    }
    event->event.recorded = 1;
    event->event.time = 0;
    stream->stream.work_ns = device->channel.submitted_ns;
    event->event.work_ns = device->channel.submitted_ns;
    return CUDA_SUCCESS;
}

static CUresult finish_event(CUevent handle, int waiting)
{
    LOCKED;
    WITH(event, handle, EVENT);
    if (event->event.capture)
        event->event.capture->graph.invalidated = 1;
    REQUIRE(!event->event.captured, CUDA_ERROR_CAPTURED_EVENT);
    return finish(event->device, event->event.work_ns, waiting);
}

CUresult cuEventQuery(CUevent event)
{
    return finish_event(event, 0);
}

CUresult cuEventSynchronize(CUevent event)
{
    return finish_event(event, 1);
}

CUresult cuEventElapsedTime_v2(float *ms, CUevent first, CUevent second)
{
    TRY(cuEventQuery(first));
    TRY(cuEventQuery(second));
    LOCKED;
    WITH(start, first, EVENT);
    WITH(end, second, EVENT);
    REQUIRE(ms, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(start->event.recorded && end->event.recorded, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!((start->event.flags | end->event.flags) & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
    *ms = (float)((double)(int64_t)(event_time(end) - event_time(start)) / MS);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end)
{
    return cuEventElapsedTime_v2(ms, start, end);
}
