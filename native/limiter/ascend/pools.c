/* Stream-ordered pools. A block is charged as any other allocation is. What a pool keeps beyond its blocks is its
 * spare, which is charged too, since it is no use to a neighbour. */
#include "gates.h"

#include <stdlib.h>

#define BLOCK_UNIT_BYTES (2 * MIB)

/* The list is changed under POOLS_LOCK. */
static struct pool {
    rtMemPool_t handle;
    const struct slice *slice;
    uint64_t spare_bytes;
    struct pool *next;
} *pools;
static atomic_uint pool_count;

static bool has_npu_pools(void)
{
    return pool_count > 0;
}

static struct pool **link_to(rtMemPool_t handle)
{
    struct pool **link = &pools;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

static void drop(struct pool **link)
{
    struct pool *pool = *link;
    credit(pool->slice, pool->spare_bytes);
    *link = pool->next;
    pool_count--;
    free(pool);
}

static uint64_t spare_of(const struct pool *pool)
{
    uint64_t reserved_bytes;
    uint64_t used_bytes;
    if (RUNTIME(rtMemPoolGetAttr, pool->handle, rtMemPoolAttrReservedMemCurrent, &reserved_bytes) != RT_ERROR_NONE ||
        RUNTIME(rtMemPoolGetAttr, pool->handle, rtMemPoolAttrUsedMemCurrent, &used_bytes) != RT_ERROR_NONE)
        return pool->spare_bytes;
    return minus(reserved_bytes, used_bytes);
}

static bool try_to_settle(struct pool *pool, bool even_over_limit)
{
    uint64_t spare_bytes = spare_of(pool);
    if (spare_bytes <= pool->spare_bytes)
        credit(pool->slice, pool->spare_bytes - spare_bytes);
    else if (!counters_charge(pool->slice, spare_bytes - pool->spare_bytes, even_over_limit))
        return false;
    pool->spare_bytes = spare_bytes;
    return true;
}

static void trim(struct pool *pool)
{
    RUNTIME(rtMemPoolTrimTo, pool->handle, 0);
    try_to_settle(pool, true);
}

/* A spare that is in pieces too small for a block doesn't shrink as expected. */
static void settle(struct pool *pool)
{
    if (!try_to_settle(pool, false))
        trim(pool);
}

static void for_each_pool(const struct slice *slice, void (*act)(struct pool *pool))
{
    /* The runtime answers about pools only to a thread that has a device. */
    if (!has_npu_pools() || !current_device(&(int32_t){0}))
        return;
    lock(POOLS_LOCK);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->slice == slice)
            act(pool);
    unlock(POOLS_LOCK);
}

void settle_npu_pools(const struct slice *slice)
{
    for_each_pool(slice, settle);
}

/* As the runtime would when the chip is full, take back what pools keep unused. */
bool charge_trimming_pools(const struct slice *slice, uint64_t bytes)
{
    if (counters_charge(slice, bytes, false))
        return true;
    if (!has_npu_pools())
        return false;
    for_each_pool(slice, trim);
    return counters_charge(slice, bytes, false);
}

bool return_to_pool(const struct tracked *block)
{
    if (!block->handle)
        return false;
    lock(POOLS_LOCK);
    struct pool *pool = *link_to((rtMemPool_t)(uintptr_t)block->handle);
    if (pool)
        pool->spare_bytes += block->bytes;
    unlock(POOLS_LOCK);
    return pool != NULL;
}

void forget_npu_pools(const struct slice *slice)
{
    lock(POOLS_LOCK);
    for (struct pool **link = &pools; *link;) {
        if ((*link)->slice == slice)
            drop(link);
        else
            link = &(*link)->next;
    }
    unlock(POOLS_LOCK);
}

static rtError_t add_pool(const struct slice *slice, rtError_t result, const rtMemPool_t *handle)
{
    struct pool *pool = result == RT_ERROR_NONE ? malloc(sizeof *pool) : NULL;
    if (!pool)
        return result;
    lock(POOLS_LOCK);
    *pool = (struct pool){.handle = *handle, .slice = slice, .next = pools};
    pools = pool;
    pool_count++;
    unlock(POOLS_LOCK);
    return result;
}

#define CREATES_POOL(name, properties_type, device_field)                                                              \
    HOOK(CHARGING, name, (rtMemPool_t *out, const properties_type *properties), (out, properties))                     \
    {                                                                                                                  \
        if (!properties)                                                                                               \
            return ORIGINAL(name)(out, properties);                                                                    \
        int32_t device = (int32_t)properties->device_field;                                                            \
        const struct slice *slice = npu_slice_of(device);                                                              \
        return slice ? add_pool(slice, ORIGINAL(name)(out, properties), out) : refusal_of(device);                     \
    }

CREATES_POOL(rtMemPoolCreate, rtMemPoolProps, devId)
CREATES_POOL(aclrtMemPoolCreate, aclrtMemPoolProps, location.id)

/* `afterwards` takes the link to the pool. */
#define CHANGES_POOL(name, parameters, arguments, afterwards)                                                          \
    HOOK(CHARGING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        lock(POOLS_LOCK);                                                                                              \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        struct pool **link = link_to(pool);                                                                            \
        if (result == RT_ERROR_NONE && *link)                                                                          \
            afterwards(link);                                                                                          \
        unlock(POOLS_LOCK);                                                                                            \
        return result;                                                                                                 \
    }

static void settle_linked(struct pool **link)
{
    settle(*link);
}

CHANGES_POOL(rtMemPoolDestroy, (rtMemPool_t pool), (pool), drop)
CHANGES_POOL(aclrtMemPoolDestroy, (rtMemPool_t pool), (pool), drop)
CHANGES_POOL(rtMemPoolTrimTo, (rtMemPool_t pool, uint64_t kept_bytes), (pool, kept_bytes), settle_linked)
CHANGES_POOL(aclrtMemPoolTrimTo, (rtMemPool_t pool, size_t kept_bytes), (pool, kept_bytes), settle_linked)

/* Charges for a block out of its pool's spare, and what that lacks. Also finds the pool's slice. */
static bool charge_from_spare(struct tracked *block, rtMemPool_t handle)
{
    lock(POOLS_LOCK);
    struct pool *pool = *link_to(handle);
    bool is_charged = false;
    if (pool) {
        block->slice = pool->slice;
        uint64_t taken_bytes = least(pool->spare_bytes, block->bytes);
        is_charged = taken_bytes &&
                     (taken_bytes == block->bytes || counters_charge(pool->slice, block->bytes - taken_bytes, false));
        if (is_charged)
            pool->spare_bytes -= taken_bytes;
    }
    unlock(POOLS_LOCK);
    return is_charged;
}

static rtError_t allocate(rtMemPoolMallocAsync_function *original, void **out, uint64_t bytes, rtMemPool_t pool,
                          rtStream_t stream)
{
    struct tracked block = {.kind = ADDRESS, .bytes = round_up(bytes, BLOCK_UNIT_BYTES)};
    bool is_charged = charge_from_spare(&block, pool);
    if (!block.slice || !bytes)
        return original(out, bytes, pool, stream);
    if (is_charged) {
        block.context = (void *)block.slice;
        begin_moving(block.slice, block.bytes);
    } else {
        rtError_t refusal = begin_allocation(&block, ADDRESS, npu_number_of(block.slice), block.bytes);
        if (refusal)
            return refusal;
    }
    block.handle = (uintptr_t)pool;
    rtError_t result = finish_allocation(block, original(out, bytes, pool, stream), out);
    settle_npu_pools(block.slice);
    return result;
}

#define ALLOCATES_FROM_POOL(name)                                                                                      \
    HOOK(CHARGING, name, (void **out, uint64_t bytes, rtMemPool_t pool, rtStream_t stream),                            \
         (out, bytes, pool, stream))                                                                                   \
    {                                                                                                                  \
        return allocate(ORIGINAL(name), out, bytes, pool, stream);                                                     \
    }

ALLOCATES_FROM_POOL(rtMemPoolMallocAsync)
ALLOCATES_FROM_POOL(aclrtMemPoolMallocAsync)
