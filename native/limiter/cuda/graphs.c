/* Learns at instantiation how much memory a graph's launch will take. */
#include "cuda_limiter.h"

#include <stdlib.h>

static atomic_uint execs_with_memory;

struct live {
    CUdeviceptr address;
    uint64_t bytes;
};

/* The most that is allocated at once, taking the nodes in the order they were added. */
static void measure(const CUgraphNode *nodes, size_t count, struct live *live, struct tracked *exec)
{
    uint64_t held = 0;
    size_t live_count = 0;
    for (size_t at = 0; at < count; at++) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
        CUDA_MEM_ALLOC_NODE_PARAMS allocation;
        CUdeviceptr freed;
        DRIVER(cuGraphNodeGetType, nodes[at], &type);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
            if (DRIVER(cuGraphMemAllocNodeGetParams, nodes[at], &allocation) != CUDA_SUCCESS)
                continue;
            uint64_t bytes = round_up(allocation.bytesize, 2 * MIB);
            live[live_count++] = (struct live){.address = allocation.dptr, .bytes = bytes};
            held += bytes;
            exec->bytes = most(exec->bytes, held);
            if (!exec->slice)
                exec->slice = slice_of(allocation.poolProps.location.id);
        } else if (type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
            if (DRIVER(cuGraphMemFreeNodeGetParams, nodes[at], &freed) != CUDA_SUCCESS)
                continue;
            for (size_t which = live_count; which-- > 0;)
                if (live[which].address == freed) {
                    held -= live[which].bytes;
                    live[which] = live[--live_count];
                    break;
                }
        }
    }
    exec->leaves_memory = live_count > 0;
}

static void forget(CUgraphExec exec)
{
    if (execs_with_memory && untrack(EXEC, (uintptr_t)exec, &(struct tracked){0}))
        execs_with_memory--;
}

static CUresult instantiated(CUresult result, const CUgraphExec *out, CUgraph graph)
{
    size_t count = 0;
    if (result != CUDA_SUCCESS || !limiting() || DRIVER(cuGraphGetNodes, graph, NULL, &count) != CUDA_SUCCESS)
        return result;
    if (!overhead_fits()) {
        cuGraphExecDestroy(*out);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    forget(*out); /* An earlier exec with this address may have ended with its context. */
    struct tracked exec = {.kind = EXEC, .key = (uintptr_t)*out};
    CUgraphNode *nodes = calloc(count + 1, sizeof *nodes);
    struct live *live = calloc(count + 1, sizeof *live);
    if (nodes && live && count && DRIVER(cuGraphGetNodes, graph, nodes, &count) == CUDA_SUCCESS)
        measure(nodes, count, live, &exec);
    free(nodes);
    free(live);
    if (exec.slice) {
        track(exec);
        execs_with_memory++;
    }
    expect_overhead_anywhere(0); /* Its first launch uploads it. */
    return result;
}

CUresult run_graph(CUresult (*call)(CUgraphExec, CUstream), CUgraphExec exec, CUstream stream)
{
    struct tracked known;
    if (!call)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (execs_with_memory && find_tracked(EXEC, (uintptr_t)exec, &known))
        return with_graph_memory(&known, call, stream);
    return call(exec, stream);
}

CUresult cuGraphInstantiate(CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size)
{
    limiting();
    return instantiated(DRIVER(cuGraphInstantiate, out, graph, failed, log, size), out, graph);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size)
{
    limiting();
    return instantiated(DRIVER(cuGraphInstantiate_v2, out, graph, failed, log, size), out, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags)
{
    limiting();
    return instantiated(DRIVER(cuGraphInstantiateWithFlags, out, graph, flags), out, graph);
}

/* An upload would take memory before we know how much, so it is made as a second step. */
static CUresult instantiate_then_upload(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options,
                                        bool per_thread)
{
    bool upload = limiting() && options && (options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
    if (upload)
        options->flags &= ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = per_thread ? DRIVER(cuGraphInstantiateWithParams_ptsz, out, graph, options)
                                 : DRIVER(cuGraphInstantiateWithParams, out, graph, options);
    result = instantiated(result, out, graph);
    if (upload)
        options->flags |= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    if (upload && result == CUDA_SUCCESS) {
        CUstream stream = options->hUploadStream;
        result = per_thread ? cuGraphUpload_ptsz(*out, stream) : cuGraphUpload(*out, stream);
        if (result != CUDA_SUCCESS)
            cuGraphExecDestroy(*out);
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    return instantiate_then_upload(out, graph, options, false);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    return instantiate_then_upload(out, graph, options, true);
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    limiting();
    CUresult result = run_graph(real.cuGraphUpload, exec, stream);
    expect_overhead_anywhere(0);
    return result;
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
    return cuGraphUpload(exec, own_default(stream));
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    limiting();
    forget(exec);
    CUresult result = DRIVER(cuGraphExecDestroy, exec);
    expect_overhead_anywhere(0);
    return result;
}
