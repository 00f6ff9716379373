/* Pools. One keeps what is freed into it, and deals only in whole huge pages. */
#include "rt_sim.h"

rtError_t rtMemPoolCreate(rtMemPool_t *out, const rtMemPoolProps *properties)
{
    LOCKED;
    VALID(out && properties && properties->side == ACL_MEM_LOCATION_TYPE_DEVICE);
    WITH_CONTEXT(context);
    WITH_DEVICE(device, (int32_t)properties->devId);
    uint64_t total_bytes = engine_of(device->npu)->memory_bytes;
    uint64_t most_bytes = properties->maxSize ? round_up(properties->maxSize, HUGE_PAGE_BYTES) : total_bytes;
    VALID(most_bytes <= total_bytes);
    struct object *pool = new_object(POOL, NULL, device);
    pool->pool.most = most_bytes;
    *out = pool;
    return RT_ERROR_NONE;
}

rtError_t rtMemPoolDestroy(rtMemPool_t handle)
{
    LOCKED;
    WITH(pool, handle, POOL);
    end_family(pool);
    return RT_ERROR_NONE;
}

rtError_t rtMemPoolSetAttr(rtMemPool_t handle, rtMemPoolAttr attribute, void *value)
{
    LOCKED;
    WITH(pool, handle, POOL);
    VALID(value);
    REQUIRE(attribute == rtMemPoolAttrReleaseThreshold, ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    pool->pool.threshold = *(uint64_t *)value;
    return RT_ERROR_NONE;
}

rtError_t rtMemPoolGetAttr(rtMemPool_t handle, rtMemPoolAttr attribute, void *value)
{
    LOCKED;
    WITH(pool, handle, POOL);
    VALID(value);
    if (attribute == rtMemPoolAttrReleaseThreshold)
        *(uint64_t *)value = pool->pool.threshold;
    else if (attribute == rtMemPoolAttrReservedMemCurrent)
        *(uint64_t *)value = pool->bytes;
    else if (attribute == rtMemPoolAttrUsedMemCurrent)
        *(uint64_t *)value = pool->pool.used;
    else
        return ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
    return RT_ERROR_NONE;
}

static void shrink_pool(struct object *pool, uint64_t kept_bytes)
{
    uint64_t spare = minus(pool->bytes, most(pool->pool.used, round_up(kept_bytes, HUGE_PAGE_BYTES)));
    if (!spare)
        return;
    pool->bytes -= spare;
    engine_return_memory(&pool->device->channel, spare);
}

static int was_used;

void shrink_pools(void)
{
    if (!was_used)
        return;
    EACH_OBJECT (pool)
        if (pool->kind == POOL)
            shrink_pool(pool, pool->pool.threshold);
}

rtError_t rtMemPoolTrimTo(rtMemPool_t handle, uint64_t kept_bytes)
{
    LOCKED;
    WITH(pool, handle, POOL);
    shrink_pool(pool, kept_bytes);
    return RT_ERROR_NONE;
}

rtError_t rtMemPoolMallocAsync(void **out, uint64_t bytes, rtMemPool_t handle, rtStream_t on)
{
    LOCKED;
    VALID(out && bytes);
    WITH(pool, handle, POOL);
    REQUIRE(on, ACL_ERROR_RT_INTERNAL_ERROR);
    WITH_OWN_STREAM(stream, on);
    VALID(stream->device == pool->device);
    bytes = round_up(bytes, HUGE_PAGE_BYTES);
    REQUIRE(pool->pool.used + bytes <= pool->pool.most, ACL_ERROR_RT_MEMORY_ALLOCATION);
    was_used = 1;
    TRY(take_memory(pool, minus(pool->pool.used + bytes, pool->bytes)));
    struct object *block;
    TRY(new_block(POOLED, pool->device, bytes, &block));
    block->parent = pool;
    pool->pool.used += bytes;
    *out = block->block.start;
    return RT_ERROR_NONE;
}

void return_to_pool(struct object *block)
{
    block->parent->pool.used -= block->block.size;
    end_object(block);
}

rtError_t rtMemPoolFreeAsync(void *address, rtStream_t on)
{
    LOCKED;
    REQUIRE(on, ACL_ERROR_RT_INTERNAL_ERROR);
    WITH_OWN_STREAM(stream, on);
    struct object *block = block_at(address, POOLED);
    VALID(block);
    return_to_pool(block);
    return RT_ERROR_NONE;
}
