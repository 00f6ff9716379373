/* The meter's thread asks the program's streams whether they have work. It must not ask one that is being captured,
 * which would break the capture, or one that has been destroyed. These calls wait for it to finish its round. */
#include "compute.h"

static void expect_capture(void)
{
    limiting();
    lock(POLLING_LOCK);
    captures++;
    unlock(POLLING_LOCK);
}

/* One that began unseen was never counted. */
static void uncount_capture(void)
{
    unsigned count = captures;
    while (count && !atomic_compare_exchange_weak(&captures, &count, count - 1))
        ;
}

static CUresult began(CUresult result)
{
    if (result != CUDA_SUCCESS)
        uncount_capture();
    return result;
}

CUresult cuStreamBeginCapture(CUstream stream)
{
    expect_capture();
    return began(DRIVER(cuStreamBeginCapture, stream));
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    expect_capture();
    return began(DRIVER(cuStreamBeginCapture_v2, stream, mode));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    expect_capture();
    return began(DRIVER(cuStreamBeginCaptureToGraph, stream, graph, after, edges, count, mode));
}

/* Some errors end the capture and some don't, so the stream is asked. */
CUresult cuStreamEndCapture(CUstream stream, CUgraph *out)
{
    limiting();
    bool was_capturing = is_capturing(stream);
    CUresult result = DRIVER(cuStreamEndCapture, stream, out);
    if (was_capturing && !is_capturing(stream))
        uncount_capture();
    return result;
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    return cuStreamBeginCapture(own_default(stream));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    return cuStreamBeginCapture_v2(own_default(stream), mode);
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                          const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    return cuStreamBeginCaptureToGraph(own_default(stream), graph, after, edges, count, mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *out)
{
    return cuStreamEndCapture(own_default(stream), out);
}

/* A stream's work goes on after it is destroyed, so its tail gets a mark first. */
static void expect_destruction(CUstream handle)
{
    if (!limiting() || unmetered || !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
        return;
    lock(POLLING_LOCK);
    lock(METER_LOCK);
    struct stream *stream = find_stream(handle, NULL);
    if (stream) {
        if (can_be_queried(stream) && most(stream->marked, stream->finished) < stream->launched)
            mark_stream(stream);
        stream->is_destroyed = true;
    }
    unlock(METER_LOCK);
    unlock(POLLING_LOCK);
}

CUresult cuStreamDestroy(CUstream stream)
{
    expect_destruction(stream);
    return DRIVER(cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    expect_destruction(stream);
    return DRIVER(cuStreamDestroy_v2, stream);
}
