/* Stream-ordered pools and graph memory, charged by what the driver has reserved: freed memory that a pool keeps is
 * no use to a neighbour. The growth that a call may cause is charged first, and put right afterwards. */
#include "cuda_limiter.h"

#include <stdlib.h>

#define CHUNK_BYTES (32 * MIB)

struct pool {
    CUmemoryPool handle;       /* NULL for a device's graph memory */
    const struct slice *slice; /* NULL for a pool of host memory */
    uint64_t charged;
    bool holds_leftovers; /* a graph has left allocations in it */
    uint64_t last_exec;
    struct pool *next;
};

static struct pool *_Atomic pools;

static struct pool *find_pool(CUmemoryPool handle, const struct slice *slice)
{
    struct pool *pool = pools;
    while (pool && (pool->handle != handle || (!handle && pool->slice != slice)))
        pool = pool->next;
    return pool;
}

static struct pool *add_pool(CUmemoryPool handle, const struct slice *slice)
{
    struct pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = (struct pool){.handle = handle, .slice = slice, .next = pools};
        pools = pool;
    }
    return pool;
}

static uint64_t attribute_of(const struct pool *pool, CUmemPool_attribute attribute, uint64_t otherwise)
{
    cuuint64_t value;
    CUresult result;
    if (pool->handle)
        result = DRIVER(cuMemPoolGetAttribute, pool->handle, attribute, &value);
    else
        result = DRIVER(cuDeviceGetGraphMemAttribute, ordinal_of(pool->slice), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                        &value);
    return result == CUDA_SUCCESS ? value : otherwise;
}

/* False if the pool has grown past the limit, which it is then charged for only if `regardless`. */
static bool settle(struct pool *pool, bool regardless)
{
    uint64_t reserved = pool->slice ? attribute_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, pool->charged) : 0;
    if (reserved > pool->charged && !counters_charge(pool->slice, reserved - pool->charged, regardless))
        return false;
    if (reserved < pool->charged)
        credit(pool->slice, pool->charged - reserved);
    pool->charged = reserved;
    return true;
}

/* As the driver would when the device is full, take back what pools keep unused. */
static bool charge_trimming(const struct slice *slice, uint64_t bytes)
{
    if (counters_charge(slice, bytes, false))
        return true;
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->slice != slice)
            continue;
        if (pool->handle)
            DRIVER(cuMemPoolTrimTo, pool->handle, 0);
        else
            DRIVER(cuDeviceGraphMemTrim, ordinal_of(slice));
        settle(pool, true);
    }
    return counters_charge(slice, bytes, false);
}

static CUstreamCaptureMode enter(void)
{
    lock(POOLS_LOCK);
    return swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void leave(CUstreamCaptureMode mode)
{
    swap_capture_mode(mode);
    unlock(POOLS_LOCK);
}

/* What trimming may give back. The driver isn't asked how much of the graphs' memory is in use. */
static uint64_t spare_bytes(const struct slice *slice)
{
    uint64_t total = 0;
    for (const struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->slice != slice)
            continue;
        uint64_t in_use = pool->handle ? attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0) : 0;
        total += minus(pool->charged, in_use);
    }
    return total;
}

/* What a pool has given back and is still charged for would hide as much overhead. */
static uint64_t settle_all(const struct slice *slice)
{
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->slice == slice)
            settle(pool, true);
    uint64_t grown_bytes = measure_overhead(slice);
    uint64_t excess_bytes = grown_bytes ? minus(held_bytes(slice), memory_limit(slice)) : 0;
    if (excess_bytes && excess_bytes > spare_bytes(slice))
        note_overrun(slice, grown_bytes);
    return grown_bytes;
}

uint64_t settle_overhead(const struct slice *slice)
{
    CUstreamCaptureMode mode = enter();
    uint64_t grown_bytes = settle_all(slice);
    leave(mode);
    return grown_bytes;
}

bool try_charge(const struct slice *slice, uint64_t bytes)
{
    bool charged = counters_charge(slice, bytes, false);
    if (!charged && pools) {
        CUstreamCaptureMode mode = enter();
        charged = charge_trimming(slice, bytes);
        leave(mode);
    }
    return charged;
}

bool charge(const struct slice *slice, uint64_t bytes)
{
    bool charged = attempt_or_wish(slice, bytes, try_charge);
    if (!charged)
        note_refusal(slice, bytes);
    return charged;
}

bool charge_moving(const struct slice *slice, uint64_t bytes)
{
    if (overhead_is_due(slice, bytes))
        settle_overhead(slice);
    begin_moving(slice, bytes);
    bool charged = charge(slice, bytes);
    if (!charged)
        end_moving(slice, bytes);
    return charged;
}

void settle_pools(void)
{
    if (!pools)
        return;
    CUstreamCaptureMode mode = enter();
    for (struct pool *pool = pools; pool; pool = pool->next)
        settle(pool, true);
    leave(mode);
}

static bool expect_growth(struct pool *pool, uint64_t bytes, struct shortage *shortage)
{
    if (bytes && !charge_trimming(pool->slice, bytes)) {
        note_shortage(shortage, pool->slice, bytes);
        return false;
    }
    pool->charged += bytes;
    withdraw_wish(&shortage->wish);
    return true;
}

static struct pool *pool_for(CUmemoryPool handle, const struct slice *otherwise)
{
    struct pool *pool = find_pool(handle, NULL);
    if (pool)
        return pool;
    for (unsigned at = 0; at < grant()->count; at++) {
        CUmemoryPool usual = NULL;
        const struct slice *slice = &grant()->slices[at];
        if (DRIVER(cuDeviceGetDefaultMemPool, &usual, ordinal_of(slice)) == CUDA_SUCCESS && usual == handle)
            otherwise = slice;
    }
    return add_pool(handle, otherwise);
}

static CUresult allocate(CUdeviceptr *out, size_t bytes, struct pool *pool, CUstream stream, struct shortage *shortage)
{
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (pool->slice) {
        settle(pool, true);
        uint64_t spare = minus(pool->charged, attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0));
        /* If that is refused the pool has been trimmed, and has no spare to count on. */
        uint64_t growth = round_up(minus(bytes, spare), CHUNK_BYTES);
        if (overhead_is_due(pool->slice, growth))
            settle_all(pool->slice);
        if (growth && !counters_charge(pool->slice, growth, false)) {
            if (!expect_growth(pool, round_up(bytes, CHUNK_BYTES), shortage))
                return CUDA_ERROR_OUT_OF_MEMORY;
        } else {
            pool->charged += growth;
            withdraw_wish(&shortage->wish);
        }
    }
    CUresult result = DRIVER(cuMemAllocFromPoolAsync, out, bytes, pool->handle, stream);
    if (!settle(pool, result != CUDA_SUCCESS)) { /* Its spare memory was in pieces too small. */
        uint64_t needed = attribute_of(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0);
        DRIVER(cuMemFreeAsync, *out, stream);
        DRIVER(cuMemPoolTrimTo, pool->handle, 0);
        settle(pool, true);
        note_shortage(shortage, pool->slice, most(round_up(bytes, CHUNK_BYTES), minus(needed, pool->charged)));
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}

/* A captured allocation takes no memory until its graph is launched. */
static const struct slice *slice_to_charge(CUstream stream)
{
    CUcontext context;
    bool charging = limiting() && !is_capturing(stream) && DRIVER(cuStreamGetCtx, stream, &context) == CUDA_SUCCESS;
    return charging ? slice_of_context(context) : NULL;
}

static CUresult allocate_from(CUdeviceptr *out, size_t bytes, CUmemoryPool handle, CUstream stream,
                              const struct slice *slice)
{
    struct shortage shortage = {0};
    CUresult result;
    do {
        CUstreamCaptureMode mode = enter();
        result = allocate(out, bytes, pool_for(handle, slice), stream, &shortage);
        leave(mode);
    } while (may_try_again(&shortage, note_refusal));
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream stream)
{
    const struct slice *slice = slice_to_charge(stream);
    CUmemoryPool pool;
    if (!slice || DRIVER(cuDeviceGetMemPool, &pool, ordinal_of(slice)) != CUDA_SUCCESS)
        return DRIVER(cuMemAllocAsync, out, bytes, stream);
    return allocate_from(out, bytes, pool, stream, slice);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    const struct slice *slice = pool ? slice_to_charge(stream) : NULL;
    if (slice)
        return allocate_from(out, bytes, pool, stream, slice);
    if (!load_driver(true))
        return CUDA_ERROR_NOT_SUPPORTED;
    return DRIVER(cuMemAllocFromPoolAsync, out, bytes, pool, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t bytes, CUstream stream)
{
    return cuMemAllocAsync(out, bytes, own_default(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    return cuMemAllocFromPoolAsync(out, bytes, pool, own_default(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *where)
{
    bool counting = limiting(), on_device = where && where->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (on_device && refuses_device(where->location.id))
        return CUDA_ERROR_INVALID_DEVICE;
    lock(POOLS_LOCK);
    CUresult result = DRIVER(cuMemPoolCreate, out, where);
    if (result == CUDA_SUCCESS && counting)
        add_pool(*out, on_device ? slice_of(where->location.id) : NULL);
    unlock(POOLS_LOCK);
    return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    limiting();
    lock(POOLS_LOCK);
    struct pool *pool = handle ? find_pool(handle, NULL) : NULL;
    uint64_t in_use = pool ? attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0) : 0;
    CUresult result = DRIVER(cuMemPoolDestroy, handle);
    if (result == CUDA_SUCCESS && pool) {
        /* What is still allocated outlives the pool, which can't be asked any more. It stays charged. */
        if (pool->slice)
            credit(pool->slice, minus(pool->charged, round_up(in_use, CHUNK_BYTES)));
        struct pool *first = pools;
        struct pool **link = &first;
        while (*link != pool)
            link = &(*link)->next;
        *link = pool->next;
        pools = first;
        free(pool);
    }
    unlock(POOLS_LOCK);
    return result;
}

static CUresult try_graph(const struct tracked *exec, CUresult (*call)(CUgraphExec, CUstream), CUstream stream,
                          struct shortage *shortage)
{
    CUstreamCaptureMode mode = enter();
    struct pool *pool = find_pool(NULL, exec->slice);
    if (!pool)
        pool = add_pool(NULL, exec->slice);
    /* Graphs that free all they allocate take turns in the same memory. One that doesn't can be run again only once
     * its leftovers are freed, by the program or by the launch itself, and it gets the same addresses. */
    bool in_place = pool && (!pool->holds_leftovers || pool->last_exec == exec->key) && pool->charged >= exec->bytes;
    uint64_t growth = in_place ? 0 : exec->bytes;
    if (overhead_is_due(exec->slice, growth))
        settle_all(exec->slice);
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (pool && expect_growth(pool, growth, shortage)) {
        result = call((CUgraphExec)(uintptr_t)exec->key, stream);
        if (exec->leaves_memory)
            pool->holds_leftovers = true;
        pool->last_exec = result == CUDA_SUCCESS ? exec->key : 0;
        settle(pool, true);
    }
    leave(mode);
    return result;
}

CUresult with_graph_memory(const struct tracked *exec, CUresult (*call)(CUgraphExec, CUstream), CUstream stream)
{
    struct shortage shortage = {0};
    CUresult result;
    do
        result = try_graph(exec, call, stream, &shortage);
    while (may_try_again(&shortage, note_refusal));
    return result;
}

/* These are the moments at which a pool gives memory back, or a launch is seen to have taken some. The job's other
 * processes must hear of it. */
static CUresult then_settle(CUresult result)
{
    settle_pools();
    const struct grant *all = grant();
    for (const struct slice *slice = all->slices; slice < all->slices + all->count; slice++)
        if (overhead_is_due(slice, 0))
            settle_overhead(slice);
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    limiting();
    return then_settle(DRIVER(cuMemPoolTrimTo, pool, keep));
}

CUresult cuCtxSynchronize(void)
{
    limiting();
    return then_settle(DRIVER(cuCtxSynchronize, ));
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    limiting();
    return then_settle(DRIVER(cuCtxSynchronize_v2, context));
}

CUresult cuEventSynchronize(CUevent event)
{
    limiting();
    return then_settle(DRIVER(cuEventSynchronize, event));
}

CUresult cuStreamSynchronize(CUstream stream)
{
    limiting();
    return then_settle(DRIVER(cuStreamSynchronize, stream));
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    limiting();
    return then_settle(DRIVER(cuStreamSynchronize_ptsz, stream));
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    limiting();
    return then_settle(DRIVER(cuDeviceGraphMemTrim, device));
}
