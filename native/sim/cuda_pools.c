/* Stream-ordered pools. They grow in chunks, and keep freed memory until a synchronisation or a trim. */
#include "cuda_sim.h"

#define CHUNK_BYTES (32 * MIB)

static unsigned pool_count;

static struct object *new_pool(struct device *device)
{
    pool_count++;
    return new_object(POOL, NULL, device);
}

void shrink_pool(struct object *pool, uint64_t keep)
{
    uint64_t wanted = round_up(most(keep, pool->pool.used), CHUNK_BYTES);
    if (pool->bytes > wanted) {
        engine_return_memory(&pool->device->channel, pool->bytes - wanted);
        pool->bytes = wanted;
    }
}

void shrink_pools(void)
{
    if (!pool_count)
        return;
    for (struct object *object = all_objects; object; object = object->next)
        if (object->kind == POOL)
            shrink_pool(object, object->pool.threshold);
}

#define WITH_POOL(name, handle)                                                                                        \
    struct object *name = as(handle, POOL);                                                                            \
    REQUIRE(name && !name->pool.destroyed, CUDA_ERROR_INVALID_VALUE)

static struct object *default_pool(struct device *device)
{
    if (!device->default_pool)
        device->default_pool = new_pool(device);
    return device->default_pool;
}

static struct object *current_pool(struct device *device)
{
    return device->current_pool ? device->current_pool : default_pool(device);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice ordinal)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    *out = (CUmemoryPool)default_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *out, CUdevice ordinal)
{
    LOCKED;
    WITH_DEVICE(device, ordinal);
    *out = (CUmemoryPool)current_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle)
{
    LOCKED;
    WITH_POOL(pool, handle);
    REQUIRE(pool->device == device_at(ordinal), CUDA_ERROR_INVALID_VALUE);
    pool->device->current_pool = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *where)
{
    LOCKED;
    REQUIRE(out && where && where->location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_INVALID_VALUE);
    WITH_DEVICE(device, where->location.id);
    *out = (CUmemoryPool)new_pool(device);
    return CUDA_SUCCESS;
}

/* What is still allocated from it stays until it is freed. */
CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    LOCKED;
    WITH_POOL(pool, handle);
    REQUIRE(pool != pool->device->default_pool, CUDA_ERROR_INVALID_VALUE);
    if (pool->device->current_pool == pool)
        pool->device->current_pool = NULL;
    pool->pool.destroyed = 1;
    pool->pool.threshold = 0;
    shrink_pool(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep)
{
    LOCKED;
    WITH_POOL(pool, handle);
    shrink_pool(pool, keep);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    LOCKED;
    WITH_POOL(pool, handle);
    REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        *(cuuint64_t *)value = pool->pool.threshold;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        *(cuuint64_t *)value = pool->bytes;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        *(cuuint64_t *)value = pool->pool.used;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    LOCKED;
    WITH_POOL(pool, handle);
    REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED);
    pool->pool.threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *out, size_t bytes, struct object *pool, struct object *stream)
{
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    struct object *range;
    struct object *graph = stream->stream.capture;
    TRY(new_range(graph ? GRAPH_OWNED : POOLED, pool->device, bytes, &range));
    if (graph) {
        add_node(graph, CU_GRAPH_NODE_TYPE_MEM_ALLOC, NULL, range);
    } else {
        range->range.from = pool;
        pool->pool.used += round_up(bytes, 512);
        uint64_t growth = round_up(minus(pool->pool.used, pool->bytes), CHUNK_BYTES);
        if (growth && take_memory(pool, growth) != CUDA_SUCCESS) {
            end_object(range);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    *out = (uintptr_t)range->range.start;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    return allocate(out, bytes, current_pool(stream->device), stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool from, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    WITH_POOL(pool, from);
    return allocate(out, bytes, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    if (!stream->stream.capture)
        return free_range(address);
    struct object *range = range_at(address);
    REQUIRE(range && range->range.source == GRAPH_OWNED, CUDA_ERROR_INVALID_VALUE);
    add_node(stream->stream.capture, CU_GRAPH_NODE_TYPE_MEM_FREE, NULL, range);
    return CUDA_SUCCESS;
}
