/* AscendCL's memory calls. */
#include "acl_sim.h"

#include <string.h>

enum { ALIGNMENT = 32, APPLICATION = 33 }; /* The second is the module that the driver's statistics will name. */

static int is_size(size_t bytes)
{
    return bytes && bytes <= SIZE_MAX - 2 * ALIGNMENT;
}

/* Older chips' kernels may read a little past a block's end. */
static uint64_t padded(size_t bytes, aclrtMemMallocPolicy policy)
{
    const char *chip = aclrtGetSocNameImpl();
    int is_950 = chip && strncmp(chip, "Ascend950", strlen("Ascend950")) == 0;
    int is_giant = policy == RT_MEM_MALLOC_HUGE1G_ONLY || policy == RT_MEM_MALLOC_HUGE1G_ONLY_P2P;
    return round_up(bytes, ALIGNMENT) + (is_950 || is_giant ? 0 : ALIGNMENT);
}

/* 1 is huge pages, and 2 those of 1 GiB. */
static uint32_t page_type(aclrtMemAttr kind)
{
    static const unsigned giant_kinds = 1 << 10 | 1 << 11 | 1 << 14 | 1 << 17;
    return (unsigned)kind <= RT_MEMORYINFO_P2P_HUGE1G && giant_kinds >> kind & 1 ? 2 : 1;
}

aclError aclrtMallocImpl(void **out, size_t bytes, aclrtMemMallocPolicy policy)
{
    GIVEN(out && is_size(bytes));
    return rtMalloc(out, padded(bytes, policy), type_of_policy(policy), APPLICATION);
}

aclError aclrtMallocAlign32Impl(void **out, size_t bytes, aclrtMemMallocPolicy policy)
{
    GIVEN(out && is_size(bytes));
    return rtMalloc(out, round_up(bytes, ALIGNMENT), type_of_policy(policy), APPLICATION);
}

aclError aclrtMallocCachedImpl(void **out, size_t bytes, aclrtMemMallocPolicy policy)
{
    GIVEN(out && is_size(bytes));
    return rtMallocCached(out, padded(bytes, policy), type_of_policy(policy), APPLICATION);
}

aclError aclrtMallocWithCfgImpl(void **out, size_t bytes, aclrtMemMallocPolicy policy, aclrtMallocConfig *config)
{
    GIVEN(out && bytes);
    return rtsMalloc(out, bytes, policy, RT_MEM_ADVISE_NONE, config);
}

aclError aclrtMallocForTaskSchedulerImpl(void **out, size_t bytes, aclrtMemMallocPolicy policy,
                                         aclrtMallocConfig *config)
{
    GIVEN(out && bytes);
    return rtsMalloc(out, bytes, policy, RT_MEM_ADVISE_TS, config);
}

aclError aclrtFreeImpl(void *address)
{
    GIVEN(address);
    return rtFree(address);
}

aclError aclrtFreeWithDevSyncImpl(void *address)
{
    GIVEN(address);
    return rtFreeWithDevSync(address);
}

aclError aclrtMallocHostImpl(void **out, size_t bytes)
{
    GIVEN(out && bytes);
    return rtMallocHost(out, bytes, APPLICATION);
}

aclError aclrtFreeHostImpl(void *address)
{
    GIVEN(address);
    return rtFreeHost(address);
}

aclError aclrtMallocPhysicalImpl(aclrtDrvMemHandle *out, size_t bytes, const aclrtPhysicalMemProp *properties,
                                 uint64_t flags)
{
    GIVEN(out && bytes && properties && !flags);
    GIVEN(!properties->handleType && !properties->allocationType);
    rtDrvMemProp_t passed = {.side = properties->location.type,
                             .devid = properties->location.id,
                             .module_id = APPLICATION,
                             .pg_type = page_type(properties->memAttr)};
    return rtMallocPhysical(out, bytes, &passed, flags);
}

aclError aclrtFreePhysicalImpl(aclrtDrvMemHandle handle)
{
    GIVEN(handle);
    return rtFreePhysical(handle);
}

aclError aclrtReserveMemAddressImpl(void **out, size_t bytes, size_t alignment, void *wanted, uint64_t flags)
{
    GIVEN(out && bytes);
    return rtReserveMemAddress(out, bytes, alignment, wanted, flags);
}

aclError aclrtReleaseMemAddressImpl(void *address)
{
    GIVEN(address);
    return rtReleaseMemAddress(address);
}

aclError aclrtMapMemImpl(void *address, size_t bytes, size_t offset, aclrtDrvMemHandle handle, uint64_t flags)
{
    GIVEN(address && bytes && handle);
    return rtMapMem(address, bytes, offset, handle, flags);
}

aclError aclrtUnmapMemImpl(void *address)
{
    GIVEN(address);
    return rtUnmapMem(address);
}

aclError aclrtMemPoolCreateImpl(aclrtMemPool *out, const aclrtMemPoolProps *properties)
{
    GIVEN(out && properties && properties->location.type == ACL_MEM_LOCATION_TYPE_DEVICE);
    rtMemPoolProps passed = {.side = ACL_MEM_LOCATION_TYPE_DEVICE,
                             .devId = properties->location.id,
                             .handleType = properties->handleType,
                             .maxSize = properties->maxSize};
    return rtMemPoolCreate(out, &passed);
}

aclError aclrtMemPoolDestroyImpl(aclrtMemPool pool)
{
    GIVEN(pool);
    return rtMemPoolDestroy(pool);
}

aclError aclrtMemPoolSetAttrImpl(aclrtMemPool pool, aclrtMemPoolAttr attribute, void *value)
{
    GIVEN(pool && value);
    return rtMemPoolSetAttr(pool, attribute, value);
}

aclError aclrtMemPoolGetAttrImpl(aclrtMemPool pool, aclrtMemPoolAttr attribute, void *value)
{
    GIVEN(pool && value);
    return rtMemPoolGetAttr(pool, attribute, value);
}

aclError aclrtMemPoolTrimToImpl(aclrtMemPool pool, size_t kept_bytes)
{
    GIVEN(pool);
    return rtMemPoolTrimTo(pool, kept_bytes);
}

aclError aclrtMemPoolMallocAsyncImpl(void **out, size_t bytes, aclrtMemPool pool, aclrtStream stream)
{
    GIVEN(out && pool && stream);
    return bytes ? rtMemPoolMallocAsync(out, bytes, pool, stream) : RT_ERROR_NONE;
}

aclError aclrtMemPoolFreeAsyncImpl(void *address, aclrtStream stream)
{
    GIVEN(address);
    return rtMemPoolFreeAsync(address, stream);
}

aclError aclrtGetMemInfoImpl(aclrtMemAttr kind, size_t *free_bytes, size_t *total_bytes)
{
    GIVEN(free_bytes && total_bytes);
    return rtMemGetInfoEx(kind, free_bytes, total_bytes);
}

aclError aclrtMemcpyImpl(void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind)
{
    GIVEN(to && from);
    return rtMemcpy(to, room, from, bytes, kind);
}

aclError aclrtMemcpyAsyncImpl(void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind,
                              aclrtStream stream)
{
    GIVEN(to && from);
    return rtMemcpyAsync(to, room, from, bytes, kind, stream);
}

aclError aclrtMemsetImpl(void *to, size_t room, int32_t value, size_t bytes)
{
    GIVEN(to);
    return rtMemset(to, room, (uint32_t)value, bytes);
}

aclError aclrtMemsetAsyncImpl(void *to, size_t room, int32_t value, size_t bytes, aclrtStream stream)
{
    GIVEN(to);
    return rtMemsetAsync(to, room, (uint32_t)value, bytes, stream);
}
