/* Plain allocations: charged before the runtime is asked, and credited after it has let go. */
#include "gates.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define GIANT_PAGE_BYTES (1024 * MIB)

enum {
    GIANT_PAGES = RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY | RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY_P2P,
    HUGE_PAGES = RT_MEMORY_POLICY_HUGE_PAGE_ONLY | RT_MEMORY_POLICY_HUGE_PAGE_ONLY_P2P,
    SMALL_PAGES = RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY | RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY_P2P,
};
enum { SMALL_PAGE_BYTES = 4096, ACL_PADDING_BYTES = 32, POLICY_BYTE = 0xFF };

/* Unless its type says otherwise, a block of more than 1 MiB gets huge pages. */
static uint64_t footprint(uint64_t bytes, rtMemType_t type)
{
    if (type & GIANT_PAGES)
        return round_up(bytes, GIANT_PAGE_BYTES);
    bool has_huge_pages = type & HUGE_PAGES || (bytes > MIB && !(type & SMALL_PAGES));
    return round_up(bytes, has_huge_pages ? HUGE_PAGE_BYTES : SMALL_PAGE_BYTES);
}

static uint64_t configured_footprint(uint64_t bytes, rtMallocPolicy policy)
{
    return footprint(bytes, type_of_policy(policy & POLICY_BYTE));
}

/* aclrtMalloc adds a few bytes, so a size that is a whole number of pages takes one more. */
static uint64_t padded_footprint(uint64_t bytes, aclrtMemMallocPolicy policy)
{
    rtMemType_t type = type_of_policy(policy);
    bool is_padded = bytes > 0 && !(type & GIANT_PAGES);
    return footprint(least(bytes, HUGE_BYTES) + (is_padded ? ACL_PADDING_BYTES : 0), type);
}

bool device_for(const rtMallocConfig_t *config, int32_t *device)
{
    bool is_known = current_device(device);
    for (size_t at = 0; config && config->attrs && at < config->numAttrs; at++)
        if (config->attrs[at].attr == RT_MEM_MALLOC_ATTR_DEVICE_ID)
            *device = (int32_t)config->attrs[at].value.deviceId;
    return is_known;
}

rtError_t begin_allocation(struct tracked *item, enum kind kind, int32_t device, uint64_t bytes)
{
    const struct slice *slice = npu_slice_of(device);
    if (!slice)
        return refusal_of(device);
    *item = (struct tracked){.kind = kind, .bytes = bytes, .slice = slice, .context = (void *)slice, .references = 1};
    settle_before_allocating(slice, bytes);
    begin_moving(slice, bytes);
    if (attempt_or_wish(slice, bytes, charge_trimming_pools))
        return RT_ERROR_NONE;
    end_moving(slice, bytes);
    note_refusal(slice, bytes);
    return ACL_ERROR_RT_MEMORY_ALLOCATION;
}

rtError_t finish_allocation(struct tracked item, rtError_t result, void *const *key)
{
    if (result == RT_ERROR_NONE && key) {
        item.key = (uintptr_t)*key;
        track(item);
    } else {
        credit(item.slice, item.bytes);
    }
    end_moving(item.slice, item.bytes);
    return result;
}

/* With no device there is no slice to charge, and the runtime says so itself. */
#define ALLOCATES(name, parameters, arguments, config, charged_bytes)                                                  \
    HOOK(CHARGING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        int32_t device;                                                                                                \
        if (!device_for(config, &device))                                                                              \
            return ORIGINAL(name) arguments;                                                                           \
        struct tracked item;                                                                                           \
        rtError_t refusal = begin_allocation(&item, ADDRESS, device, charged_bytes);                                   \
        return refusal ? refusal : finish_allocation(item, ORIGINAL(name) arguments, out);                             \
    }

/* clang-format off */
ALLOCATES(rtMalloc, (void **out, uint64_t bytes, rtMemType_t type, uint16_t module),
          (out, bytes, type, module), NULL, footprint(bytes, type))
ALLOCATES(rtMallocCached, (void **out, uint64_t bytes, rtMemType_t type, uint16_t module),
          (out, bytes, type, module), NULL, footprint(bytes, type))
ALLOCATES(rtMemAlloc, (void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise use, rtMallocConfig_t *config),
          (out, bytes, policy, use, config), config, configured_footprint(bytes, policy))
ALLOCATES(rtsMalloc, (void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise use, rtMallocConfig_t *config),
          (out, bytes, policy, use, config), config, configured_footprint(bytes, policy))
ALLOCATES(rtMemAllocManaged, (void **out, uint64_t bytes, uint32_t flags, uint16_t module),
          (out, bytes, flags, module), NULL, footprint(bytes, flags == RT_MEMORY_ATTACH_GLOBAL ? HUGE_PAGES : 0))
ALLOCATES(rtDvppMalloc, (void **out, uint64_t bytes, uint16_t module),
          (out, bytes, module), NULL, footprint(bytes, RT_MEMORY_DEFAULT))
ALLOCATES(rtDvppMallocWithFlag, (void **out, uint64_t bytes, uint32_t flags, uint16_t module),
          (out, bytes, flags, module), NULL, footprint(bytes, RT_MEMORY_DEFAULT))
ALLOCATES(aclrtMalloc, (void **out, size_t bytes, aclrtMemMallocPolicy policy),
          (out, bytes, policy), NULL, padded_footprint(bytes, policy))
ALLOCATES(aclrtMallocCached, (void **out, size_t bytes, aclrtMemMallocPolicy policy),
          (out, bytes, policy), NULL, padded_footprint(bytes, policy))
ALLOCATES(aclrtMallocAlign32, (void **out, size_t bytes, aclrtMemMallocPolicy policy),
          (out, bytes, policy), NULL, footprint(bytes, type_of_policy(policy)))
ALLOCATES(aclrtMallocWithCfg, (void **out, size_t bytes, aclrtMemMallocPolicy policy, aclrtMallocConfig *config),
          (out, bytes, policy, config), config, configured_footprint(bytes, policy))
ALLOCATES(aclrtMallocForTaskScheduler,
          (void **out, size_t bytes, aclrtMemMallocPolicy policy, aclrtMallocConfig *config),
          (out, bytes, policy, config), config, configured_footprint(bytes, policy))
ALLOCATES(aclrtMemAllocManaged, (void **out, uint64_t bytes, uint32_t flags),
          (out, bytes, flags), NULL, footprint(bytes, HUGE_PAGES))
/* clang-format on */

/* Taken out of the table first, since the runtime may give the same address to another thread at once. */
static struct tracked begin_freeing(const void *address)
{
    struct tracked item = {0};
    untrack(ADDRESS, (uintptr_t)address, &item);
    begin_moving(item.slice, item.bytes);
    return item;
}

static rtError_t finish_freeing(struct tracked item, rtError_t result)
{
    if (!item.slice)
        return result;
    if (result != RT_ERROR_NONE)
        track(item);
    else if (!return_to_pool(&item))
        credit(item.slice, item.bytes);
    end_moving(item.slice, item.bytes);
    return result;
}

/* Any of them may be given a pool's block, or a plain one. */
#define FREES(name, parameters, arguments)                                                                             \
    HOOK(CHARGING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        struct tracked item = begin_freeing(address);                                                                  \
        return finish_freeing(item, ORIGINAL(name) arguments);                                                         \
    }

FREES(rtFree, (void *address), (address))
FREES(rtsFree, (void *address), (address))
FREES(rtFreeWithDevSync, (void *address), (address))
FREES(rtDvppFree, (void *address), (address))
FREES(rtMemFreeManaged, (void *address), (address))
FREES(rtMemPoolFreeAsync, (void *address, rtStream_t stream), (address, stream))
FREES(aclrtFree, (void *address), (address))
FREES(aclrtFreeWithDevSync, (void *address), (address))
FREES(aclrtMemPoolFreeAsync, (void *address, aclrtStream stream), (address, stream))
