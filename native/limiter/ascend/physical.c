/* Physical memory, as PyTorch's expandable segments use it. It is charged until it is both freed and unmapped.
 *
 * The runtime may reuse a handle or an address as soon as a call returns, so POOLS_LOCK is held until that is counted.
 */
#include "gates.h"

#define PAGE_BYTES (2 * MIB)

/* `is_on_device` also finds the device. Host memory is not charged. */
#define CREATES(name, parameters, arguments, is_on_device)                                                             \
    HOOK(CHARGING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        int32_t device;                                                                                                \
        if (!(is_on_device))                                                                                           \
            return ORIGINAL(name) arguments;                                                                           \
        struct tracked item;                                                                                           \
        rtError_t refusal = begin_allocation(&item, HANDLE, device, round_up(bytes, PAGE_BYTES));                      \
        if (refusal)                                                                                                   \
            return refusal;                                                                                            \
        lock(POOLS_LOCK);                                                                                              \
        rtError_t result = finish_allocation(item, ORIGINAL(name) arguments, out);                                     \
        unlock(POOLS_LOCK);                                                                                            \
        return result;                                                                                                 \
    }

static bool is_device(uint32_t location_type, uint32_t id, int32_t *device)
{
    *device = (int32_t)id;
    return location_type == ACL_MEM_LOCATION_TYPE_DEVICE;
}

/* clang-format off */
CREATES(rtMallocPhysical, (rtDrvMemHandle *out, size_t bytes, rtDrvMemProp_t *where, uint64_t flags),
        (out, bytes, where, flags), where && is_device(where->side, where->devid, &device))
CREATES(rtsMemMallocPhysical, (rtMemHandle *out, size_t bytes, rtMallocPolicy policy, rtMallocConfig_t *config),
        (out, bytes, policy, config), device_for(config, &device))
CREATES(aclrtMallocPhysical, (aclrtDrvMemHandle *out, size_t bytes, const aclrtPhysicalMemProp *where, uint64_t flags),
        (out, bytes, where, flags), where && is_device(where->location.type, where->location.id, &device))
/* clang-format on */

/* `counting` follows a call that succeeds. */
#define COUNTED(name, parameters, arguments, counting)                                                                 \
    HOOK(CHARGING, name, parameters, arguments)                                                                        \
    {                                                                                                                  \
        lock(POOLS_LOCK);                                                                                              \
        rtError_t result = ORIGINAL(name) arguments;                                                                   \
        if (result == RT_ERROR_NONE)                                                                                   \
            counting;                                                                                                  \
        unlock(POOLS_LOCK);                                                                                            \
        return result;                                                                                                 \
    }

static void count_mapping(const void *address, rtDrvMemHandle handle)
{
    struct tracked memory;
    if (!find_tracked(HANDLE, (uintptr_t)handle, &memory))
        return;
    track((struct tracked){.kind = MAPPING,
                           .key = (uintptr_t)address,
                           .slice = memory.slice,
                           .context = memory.context,
                           .handle = memory.key});
    count_reference(memory.key, +1);
}

static void count_unmapping(const void *address)
{
    struct tracked mapping;
    if (untrack(MAPPING, (uintptr_t)address, &mapping))
        count_reference(mapping.handle, -1);
}

#define FREES(name) COUNTED(name, (rtDrvMemHandle handle), (handle), count_reference((uintptr_t)handle, -1))
#define RETAINS(name)                                                                                                  \
    COUNTED(name, (void *address, rtDrvMemHandle *out), (address, out), count_reference((uintptr_t)*out, +1))
#define MAPS(name)                                                                                                     \
    COUNTED(name, (void *address, size_t bytes, size_t offset, rtDrvMemHandle handle, uint64_t flags),                 \
            (address, bytes, offset, handle, flags), count_mapping(address, handle))
#define UNMAPS(name) COUNTED(name, (void *address), (address), count_unmapping(address))

FREES(rtFreePhysical)
FREES(aclrtFreePhysical)
COUNTED(rtsMemFreePhysical, (rtMemHandle *handle), (handle), count_reference(handle ? (uintptr_t)*handle : 0, -1))
RETAINS(rtMemRetainAllocationHandle)
RETAINS(aclrtMemRetainAllocationHandle)
MAPS(rtMapMem)
MAPS(rtsMemMap)
MAPS(rtMemMapNoAccess)
MAPS(aclrtMapMem)
MAPS(aclrtMemMapNoAccess)
UNMAPS(rtUnmapMem)
UNMAPS(rtsMemUnmap)
UNMAPS(aclrtUnmapMem)
