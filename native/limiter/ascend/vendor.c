/* What the shared part of the limiter asks of Ascend's runtime. */
#include "ascend_limiter.h"
#include "compute.h"

#include <stdlib.h>

/* The runtime's event, or for a blocking call only a flag. */
struct event {
    rtEvent_t handle;
    atomic_bool is_call_under_way;
};

char blocking_calls;
static _Thread_local struct event *blocking_call;

/* The runtime can't name a stream's context, but refuses a launch unless that is the current one. */
static void *current_context(void *stream)
{
    (void)stream;
    rtContext_t context = NULL;
    return RUNTIME(rtCtxGetCurrent, &context) == RT_ERROR_NONE ? context : NULL;
}

static bool context_of_stream(void *stream, void **context)
{
    *context = current_context(stream);
    return *context != NULL;
}

static const struct slice *slice_of_current(void *context)
{
    (void)context;
    return current_npu_slice();
}

static bool make_current(void *context)
{
    return RUNTIME(rtCtxSetCurrent, context) == RT_ERROR_NONE;
}

static bool is_per_thread(void *stream)
{
    return stream == &blocking_calls;
}

static bool can_query_streams(void)
{
    return runtime.rtStreamQuery != NULL;
}

static bool stream_is_done(void *stream)
{
    return RUNTIME(rtStreamQuery, stream) != ACL_ERROR_RT_STREAM_NOT_COMPLETE;
}

static void *new_event(void *context)
{
    (void)context;
    return calloc(1, sizeof(struct event));
}

/* An event of this kind only shows a stream's progress, so it takes none of the chip's scarce event ids. */
static bool record_event(void *recorded, void *stream)
{
    struct event *event = recorded;
    event->is_call_under_way = stream == &blocking_calls;
    if (event->is_call_under_way) {
        blocking_call = event;
        return true;
    }
    if (!event->handle && RUNTIME(rtEventCreateExWithFlag, &event->handle, RT_EVENT_STREAM_MARK) != RT_ERROR_NONE)
        return false;
    return RUNTIME(rtEventRecord, event->handle, stream) == RT_ERROR_NONE;
}

void end_blocking_call(void)
{
    if (blocking_call)
        blocking_call->is_call_under_way = false;
    blocking_call = NULL;
}

static bool event_is_reached(void *recorded)
{
    const struct event *event = recorded;
    if (event->is_call_under_way)
        return false;
    rtEventStatus_t status = RT_EVENT_RECORDED;
    return !event->handle || RUNTIME(rtEventQueryStatus, event->handle, &status) != RT_ERROR_NONE ||
           status == RT_EVENT_RECORDED;
}

static bool is_capturing(void *stream)
{
    return stream != &blocking_calls && runs_nothing(stream);
}

/* A capture forbids only blocking copies, and the limiter makes none. */
static int relax_capture_mode(void)
{
    return 0;
}

static void restore_capture_mode(int mode)
{
    (void)mode;
}

/* A process in a container can't learn it. */
static unsigned host_pid(void)
{
    return 0;
}

/* DCMI's figure for the AI cores is 0 while the vector cores or the AI CPUs work. */
static bool device_is_idle(const struct slice *slice)
{
    (void)slice;
    return false;
}

/* DCMI has no figure for a process's use of the cores, so the board alone says how many share the chip. */
static struct share share_by_census(const struct slice *slice, uint64_t busy_ns, bool may_miss_work,
                                    const struct census *census, uint64_t now)
{
    (void)slice;
    (void)may_miss_work;
    (void)now;
    return (struct share){.used_ns = busy_ns / (1 + census->busy)};
}

static struct hooked_library libraries[] = {
    {.name = "libruntime.so", .prefix = "rt", .hooked_function = "rtMalloc"},
    {.name = "libruntime.so", .prefix = "acl", .hooked_function = "aclrtMalloc"},
    {.name = "libacl_rt.so", .prefix = "acl", .hooked_function = "aclrtMalloc"},
    {.name = "libascendcl.so", .prefix = "acl", .hooked_function = "aclrtMalloc"},
    {0},
};

const struct vendor ascend_vendor = {
    .device_noun = "NPU",
    .pod_limit = "the container's NPU memory limit",
    .context_takes = "opening the NPU takes",
    .overhead_took = "for its queues, code and models the runtime has taken",
    .number_of = npu_number_of,
    .after_fork = npu_overhead_after_fork,
    .prefixes = (const char *const[]){"rt", "ac", NULL},
    .libraries = libraries,
    .export_named = ascend_export_named,
    .hook_for = ascend_hook_for,
    .context_of_stream = context_of_stream,
    .context_to_tell_apart = current_context,
    .slice_of_context = slice_of_current,
    .make_current = make_current,
    .is_per_thread = is_per_thread,
    .can_query_streams = can_query_streams,
    .stream_is_done = stream_is_done,
    .new_event = new_event,
    .record_event = record_event,
    .event_is_reached = event_is_reached,
    .is_capturing = is_capturing,
    .relax_capture_mode = relax_capture_mode,
    .restore_capture_mode = restore_capture_mode,
    .is_always_metered = true,
    .host_pid = host_pid,
    .device_is_idle = device_is_idle,
    .share_of = share_by_census,
};
