/* What the shared part of the limiter asks of CUDA. */
#include "compute.h"
#include "cuda_limiter.h"

static bool context_of(void *stream, void **context)
{
    CUcontext found = NULL;
    bool is_known = context_of_stream(stream, &found);
    *context = found;
    return is_known;
}

static void *context_to_tell_apart(void *stream)
{
    CUcontext context = NULL;
    if (is_default_stream(stream) && has_had_several_contexts())
        DRIVER(cuCtxGetCurrent, &context);
    return context;
}

static const struct slice *slice_in(void *context)
{
    return slice_of_context(context);
}

static bool make_current(void *context)
{
    return DRIVER(cuCtxSetCurrent, context) == CUDA_SUCCESS;
}

static bool is_per_thread(void *stream)
{
    return stream == CU_STREAM_PER_THREAD;
}

static bool can_query_streams(void)
{
    return real.cuStreamQuery != NULL;
}

static bool stream_is_done(void *stream)
{
    return DRIVER(cuStreamQuery, stream) != CUDA_ERROR_NOT_READY;
}

static void *new_event(void *context)
{
    CUevent event = NULL;
    if (DRIVER(cuCtxPushCurrent_v2, context) == CUDA_SUCCESS) {
        DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
        DRIVER(cuCtxPopCurrent_v2, &(CUcontext){0});
    }
    return event;
}

static bool record_event(void *event, void *stream)
{
    return DRIVER(cuEventRecord, event, stream) == CUDA_SUCCESS;
}

static bool event_is_reached(void *event)
{
    return DRIVER(cuEventQuery, event) != CUDA_ERROR_NOT_READY;
}

static bool is_being_captured(void *stream)
{
    return is_capturing(stream);
}

static int relax_capture_mode(void)
{
    return (int)swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void restore_capture_mode(int mode)
{
    swap_capture_mode((CUstreamCaptureMode)mode);
}

static struct hooked_library libraries[] = {
    {.name = "libcuda.so.1", .prefix = "cu", .hooked_function = "cuInit"},
    {.name = "libnvidia-ml.so.1", .prefix = "nvml", .hooked_function = "nvmlDeviceGetMemoryInfo"},
    {0},
};

const struct vendor cuda_vendor = {
    .device_noun = "CUDA device",
    .pod_limit = "the container's GPU memory limit",
    .context_takes = "a CUDA context takes",
    .overhead_took = "for stacks, code and graphs the driver has taken",
    .number_of = ordinal_of,
    .after_fork = overhead_after_fork,
    .prefixes = (const char *const[]){"cu", "nv", NULL},
    .libraries = libraries,
    .export_named = cuda_export_named,
    .hook_for = cuda_hook_for,
    .context_of_stream = context_of,
    .context_to_tell_apart = context_to_tell_apart,
    .slice_of_context = slice_in,
    .make_current = make_current,
    .is_per_thread = is_per_thread,
    .can_query_streams = can_query_streams,
    .stream_is_done = stream_is_done,
    .new_event = new_event,
    .record_event = record_event,
    .event_is_reached = event_is_reached,
    .is_capturing = is_being_captured,
    .relax_capture_mode = relax_capture_mode,
    .restore_capture_mode = restore_capture_mode,
    .host_pid = host_pid,
    .device_is_idle = gpu_is_idle,
    .share_of = sampled_share,
};
