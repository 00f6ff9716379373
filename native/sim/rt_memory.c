/* Plain allocations, and how much memory there is. Every kind of a chip's memory comes out of one store. */
#include "rt_sim.h"

#define SMALL_PAGE_BYTES UINT64_C(4096)
#define GIANT_PAGE_BYTES (1024 * MIB)

enum { POLICY_BYTE = 0xFF };

/* By default, a block of more than 1 MiB gets huge pages. */
static uint64_t page_bytes(uint64_t bytes, rtMemType_t type)
{
    if (type & (RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY | RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY_P2P))
        return GIANT_PAGE_BYTES;
    if (type & (RT_MEMORY_POLICY_HUGE_PAGE_ONLY | RT_MEMORY_POLICY_HUGE_PAGE_ONLY_P2P))
        return HUGE_PAGE_BYTES;
    if (type & (RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY | RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY_P2P))
        return SMALL_PAGE_BYTES;
    return bytes > MIB ? HUGE_PAGE_BYTES : SMALL_PAGE_BYTES;
}

static rtError_t allocate(enum source source, void **out, uint64_t bytes, rtMemType_t type)
{
    LOCKED;
    VALID(out && bytes);
    WITH_CONTEXT(context);
    bytes = round_up(bytes, 32);
    struct object *block;
    TRY(new_block(source, context->device, bytes, &block));
    rtError_t result = source == ON_HOST ? RT_ERROR_NONE : take_memory(block, round_up(bytes, page_bytes(bytes, type)));
    if (result == RT_ERROR_NONE)
        *out = block->block.start;
    else
        end_object(block);
    return result;
}

rtError_t rtMalloc(void **out, uint64_t bytes, rtMemType_t type, uint16_t module)
{
    (void)module;
    return allocate(PLAIN, out, bytes, type);
}

rtError_t rtMallocCached(void **out, uint64_t bytes, rtMemType_t type, uint16_t module)
{
    (void)module;
    return allocate(PLAIN, out, bytes, type);
}

rtError_t rtMemAlloc(void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise advice, rtMallocConfig_t *config)
{
    (void)config;
    VALID(advice <= RT_MEM_ADVISE_CACHED);
    return allocate(PLAIN, out, bytes, type_of_policy(policy & POLICY_BYTE));
}

/* Huawei's calls the other by its public name too, which before CANN 9.2 a preloaded library sees. */
rtError_t rtsMalloc(void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise advice, rtMallocConfig_t *config)
{
    return rtMemAlloc(out, bytes, policy, advice, config);
}

rtError_t rtMemAllocManaged(void **out, uint64_t bytes, uint32_t flags, uint16_t module)
{
    (void)module;
    return allocate(MANAGED, out, bytes, flags == RT_MEMORY_ATTACH_GLOBAL ? RT_MEMORY_POLICY_HUGE_PAGE_ONLY : 0);
}

rtError_t rtDvppMalloc(void **out, uint64_t bytes, uint16_t module)
{
    (void)module;
    return allocate(PLAIN, out, bytes, RT_MEMORY_DEFAULT);
}

rtError_t rtDvppMallocWithFlag(void **out, uint64_t bytes, uint32_t flags, uint16_t module)
{
    (void)module;
    return allocate(PLAIN, out, bytes, flags);
}

rtError_t rtMallocHost(void **out, uint64_t bytes, uint16_t module)
{
    (void)module;
    return allocate(ON_HOST, out, bytes, RT_MEMORY_DEFAULT);
}

/* It needs no context, and doesn't wait for work that may still use the block. */
static rtError_t release(void *address, enum source source)
{
    LOCKED;
    struct object *pooled = source == PLAIN ? block_at(address, POOLED) : NULL;
    if (pooled) {
        return_to_pool(pooled);
        return RT_ERROR_NONE;
    }
    struct object *block = block_at(address, source);
    VALID(block);
    end_object(block);
    return RT_ERROR_NONE;
}

rtError_t rtFree(void *address)
{
    return release(address, PLAIN);
}

rtError_t rtsFree(void *address)
{
    return release(address, PLAIN);
}

rtError_t rtFreeWithDevSync(void *address)
{
    VALID(address);
    TRY(rtDeviceSynchronize());
    return release(address, PLAIN);
}

rtError_t rtDvppFree(void *address)
{
    return release(address, PLAIN);
}

rtError_t rtMemFreeManaged(void *address)
{
    return release(address, MANAGED);
}

rtError_t rtFreeHost(void *address)
{
    return release(address, ON_HOST);
}

/* A 310P has DDR, and answers for HBM with that. The other chips' DDR is not for programs. */
static int has_kind(const struct sim_npu *npu, rtMemInfoType_t kind)
{
    static const unsigned kinds_of_ddr = 1 << 0 | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 7;
    return npu->family == FAMILY_310P || !(kinds_of_ddr >> kind & 1);
}

static rtError_t report(rtMemInfoType_t kind, size_t *free_bytes, size_t *total_bytes)
{
    LOCKED;
    VALID(free_bytes && total_bytes);
    REQUIRE((unsigned)kind <= RT_MEMORYINFO_P2P_HUGE1G, ACL_ERROR_RT_INVALID_MEMORY_TYPE);
    WITH_CONTEXT(context);
    struct sim_gpu *engine = context->device->channel.gpu;
    *total_bytes = has_kind(context->device->npu, kind) ? engine->memory_bytes : 0;
    *free_bytes = minus(*total_bytes, engine_memory_used(engine));
    return RT_ERROR_NONE;
}

rtError_t rtMemGetInfoEx(rtMemInfoType_t kind, size_t *free_bytes, size_t *total_bytes)
{
    return report(kind, free_bytes, total_bytes);
}

rtError_t rtsMemGetInfo(rtMemInfoType kind, size_t *free_bytes, size_t *total_bytes)
{
    return rtMemGetInfoEx(kind, free_bytes, total_bytes);
}

rtError_t rtMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    return report(RT_MEMORYINFO_HBM_HUGE, free_bytes, total_bytes);
}
