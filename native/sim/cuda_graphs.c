/* Graphs. Nodes run in the order they were added. Their memory is taken at upload or launch, and kept until a trim. */
#include "cuda_sim.h"

#include <stdlib.h>

#define NODE_BYTES 8192 /* of an instantiated graph. A context has room for less than a page of them. */

/* A node that can't be summed up with the rest: it takes or frees memory, or its graph has a wait in it. */
struct step {
    CUgraphNodeType type;
    struct object *range;
    struct work work;
};

struct object *add_node(struct object *graph, CUgraphNodeType type, const struct work *work, struct object *range)
{
    struct object *node = new_object(NODE, NULL, NULL);
    node->node.type = type;
    node->node.work = work ? *work : (struct work){0};
    node->node.range = range;
    struct object **nodes = realloc(graph->owned, (graph->graph.count + 1) * sizeof *nodes);
    if (!nodes)
        abort();
    graph->owned = nodes;
    nodes[graph->graph.count++] = node;
    return node;
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags)
{
    LOCKED;
    REQUIRE(out && !flags, CUDA_ERROR_INVALID_VALUE);
    *out = (CUgraph)new_object(GRAPH, NULL, NULL);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle)
{
    LOCKED;
    WITH(graph, handle, GRAPH);
    for (size_t at = 0; at < graph->graph.count; at++)
        end_object(((struct object **)graph->owned)[at]);
    end_object(graph);
    return CUDA_SUCCESS;
}

#define ADDING(graph, handle, valid)                                                                                   \
    LOCKED;                                                                                                            \
    WITH(graph, handle, GRAPH);                                                                                        \
    REQUIRE(out && (after || !count) && (valid), CUDA_ERROR_INVALID_VALUE)

CUresult cuGraphAddKernelNode_v2(CUgraphNode *out, CUgraph handle, const CUgraphNode *after, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS *kernel)
{
    ADDING(graph, handle, kernel);
    struct shape shape = {kernel->gridDimX,  kernel->gridDimY,  kernel->gridDimZ,
                          kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ};
    struct work work;
    TRY(kernel_work(kernel->func, shape, kernel->kernelParams, kernel->extra, &work));
    *out = (CUgraphNode)add_node(graph, CU_GRAPH_NODE_TYPE_KERNEL, &work, NULL);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph handle, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    ADDING(graph, handle, allocation);
    WITH_DEVICE(device, allocation->poolProps.location.id);
    struct object *range;
    TRY(new_range(GRAPH_OWNED, device, allocation->bytesize, &range));
    allocation->dptr = (uintptr_t)range->range.start;
    *out = (CUgraphNode)add_node(graph, CU_GRAPH_NODE_TYPE_MEM_ALLOC, NULL, range);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *out, CUgraph handle, const CUgraphNode *after, size_t count,
                               CUdeviceptr address)
{
    ADDING(graph, handle, range_at(address) && range_at(address)->range.source == GRAPH_OWNED);
    *out = (CUgraphNode)add_node(graph, CU_GRAPH_NODE_TYPE_MEM_FREE, NULL, range_at(address));
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count)
{
    LOCKED;
    WITH(graph, handle, GRAPH);
    REQUIRE(count, CUDA_ERROR_INVALID_VALUE);
    *count = nodes ? least(*count, graph->graph.count) : graph->graph.count;
    for (size_t at = 0; nodes && at < *count; at++)
        nodes[at] = (CUgraphNode)((struct object **)graph->owned)[at];
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType *type)
{
    LOCKED;
    WITH(node, handle, NODE);
    *type = node->node.type;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS *allocation)
{
    LOCKED;
    WITH(node, handle, NODE);
    REQUIRE(allocation && node->node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_ERROR_INVALID_VALUE);
    struct object *range = node->node.range;
    *allocation = (CUDA_MEM_ALLOC_NODE_PARAMS){.bytesize = range->range.size, .dptr = (uintptr_t)range->range.start};
    allocation->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    allocation->poolProps.location.id = ordinal_of(range->device);
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode handle, CUdeviceptr *address)
{
    LOCKED;
    WITH(node, handle, NODE);
    REQUIRE(address && node->node.type == CU_GRAPH_NODE_TYPE_MEM_FREE, CUDA_ERROR_INVALID_VALUE);
    *address = (uintptr_t)node->node.range->range.start;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph handle, unsigned long long flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    WITH(graph, handle, GRAPH);
    REQUIRE(out && flags < 16, CUDA_ERROR_INVALID_VALUE);
    struct object *exec = new_object(EXEC, context, context->device);
    CUresult result = take_memory(exec, graph->graph.count * NODE_BYTES / PAGE_BYTES * PAGE_BYTES);
    if (result != CUDA_SUCCESS) {
        end_object(exec);
        return result;
    }
    struct step *steps = calloc(graph->graph.count + 1, sizeof *steps);
    exec->owned = steps;
    struct object **nodes = graph->owned;
    for (size_t at = 0; at < graph->graph.count; at++)
        if (nodes[at]->node.work.wait.kind != NO_WAIT)
            exec->exec.waits = 1;
    for (size_t at = 0; at < graph->graph.count; at++) {
        struct object *node = nodes[at];
        exec->exec.work.ns += node->node.work.ns;
        for (unsigned counter = 0; counter < SIM_COUNTERS; counter++)
            exec->exec.work.amounts[counter] += node->node.work.amounts[counter];
        if (node->node.range || exec->exec.waits)
            steps[exec->exec.count++] = (struct step){node->node.type, node->node.range, node->node.work};
    }
    *out = (CUgraphExec)exec;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options)
{
    REQUIRE(options, CUDA_ERROR_INVALID_VALUE);
    TRY(cuGraphInstantiateWithFlags(out, graph, options->flags));
    options->result_out = 0;
    if (options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        return cuGraphUpload(*out, options->hUploadStream);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size)
{
    (void)failed;
    (void)log;
    (void)size;
    return cuGraphInstantiateWithFlags(out, graph, 0);
}

CUresult cuGraphInstantiate(CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size)
{
    return cuGraphInstantiate_v2(out, graph, failed, log, size);
}

static void set_live(struct object *range, int live)
{
    uint64_t bytes = round_up(range->range.size, PAGE_BYTES);
    if (live && !range->range.live)
        range->device->graph_used += bytes;
    if (!live && range->range.live)
        range->device->graph_used -= bytes;
    range->range.live = live;
}

/* Grows each device's graph memory to the most that is allocated at any step. */
static CUresult run_steps(struct object *exec, int for_real)
{
    struct step *steps = exec->owned;
    int *was_live = calloc(exec->exec.count + 1, sizeof *was_live);
    CUresult result = CUDA_SUCCESS;
    size_t done = 0;
    for (; done < exec->exec.count && result == CUDA_SUCCESS; done++) {
        struct object *range = steps[done].range;
        if (!range)
            continue;
        struct device *device = range->device;
        was_live[done] = range->range.live;
        set_live(range, steps[done].type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
        if (device->graph_used > device->graph_reserved) {
            result = take_memory(&(struct object){.device = device}, device->graph_used - device->graph_reserved);
            if (result == CUDA_SUCCESS)
                device->graph_reserved = device->graph_used;
        }
    }
    bool must_undo = !for_real || result != CUDA_SUCCESS;
    while (must_undo && done > 0) {
        done--;
        if (steps[done].range)
            set_live(steps[done].range, was_live[done]);
    }
    free(was_live);
    return result;
}

CUresult cuGraphUpload(CUgraphExec uploaded, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    WITH(exec, uploaded, EXEC);
    return run_steps(exec, 0);
}

static CUresult enqueue_one_by_one(struct object *stream, const struct object *exec)
{
    for (size_t at = 0; exec->kind == EXEC && at < exec->exec.count; at++) {
        struct work work = ((struct step *)exec->owned)[at].work;
        TRY(enqueue(stream, &work));
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec launched, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    WITH(exec, launched, EXEC);
    REQUIRE(!stream->stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (exec->exec.count)
        TRY(run_steps(exec, 1));
    if (exec->exec.waits)
        return enqueue_one_by_one(stream, exec);
    struct work work = exec->exec.work; /* The graph may end while the queue is full. */
    return enqueue(stream, &work);
}

CUresult cuGraphExecDestroy(CUgraphExec handle)
{
    LOCKED;
    WITH(exec, handle, EXEC);
    end_object(exec);
    return CUDA_SUCCESS;
}

/* This counts all that graphs hold as used, whether or not a launch has left it allocated. */
CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
            CUDA_ERROR_NOT_SUPPORTED);
    *(cuuint64_t *)value = device->graph_reserved;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    if (device->graph_reserved > device->graph_used)
        engine_return_memory(&device->channel, device->graph_reserved - device->graph_used);
    device->graph_reserved = device->graph_used;
    return CUDA_SUCCESS;
}
