/* Tells the meter of captures, and of streams that end. */
#include "compute.h"
#include "cuda_limiter.h"

static void before_capture(void)
{
    limiting();
    expect_capture();
}

static CUresult began(CUresult result)
{
    if (result != CUDA_SUCCESS)
        uncount_capture();
    return result;
}

CUresult cuStreamBeginCapture(CUstream stream)
{
    before_capture();
    return began(DRIVER(cuStreamBeginCapture, stream));
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    before_capture();
    return began(DRIVER(cuStreamBeginCapture_v2, stream, mode));
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    before_capture();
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

static void before_destruction(CUstream handle)
{
    if (limiting() && !unmetered && handle && !is_default_stream(handle))
        retire_stream(handle);
}

CUresult cuStreamDestroy(CUstream stream)
{
    before_destruction(stream);
    return DRIVER(cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    before_destruction(stream);
    return DRIVER(cuStreamDestroy_v2, stream);
}
