/* Memory that is allocated apart from its addresses, as PyTorch's expandable segments are. */
#include "rt_sim.h"

#include <stdlib.h>

enum { GIANT_PAGES = 2 }; /* a value of pg_type */

/* What is mapped at an address. A reserved block owns an array of these, one for each of its huge pages. */
struct mapping {
    struct object *physical;
};

static rtError_t new_physical(rtDrvMemHandle *out, struct device *device, uint64_t bytes)
{
    REQUIRE(!device || (device->channel.seat && device->channel.seat->contexts), ACL_ERROR_RT_INVALID_DEVICEID);
    struct object *physical = new_object(PHYSICAL, NULL, device);
    physical->physical.references = 1;
    rtError_t result = device ? take_memory(physical, bytes) : RT_ERROR_NONE;
    if (result == RT_ERROR_NONE)
        *out = physical;
    else
        end_object(physical);
    return result;
}

rtError_t rtMallocPhysical(rtDrvMemHandle *out, size_t bytes, rtDrvMemProp_t *properties, uint64_t flags)
{
    LOCKED;
    VALID(out && bytes && properties && !flags);
    if (properties->side != ACL_MEM_LOCATION_TYPE_DEVICE)
        return new_physical(out, NULL, bytes);
    WITH_DEVICE(device, (int32_t)properties->devid);
    uint64_t page_bytes = properties->pg_type == GIANT_PAGES ? 1024 * MIB : HUGE_PAGE_BYTES;
    return new_physical(out, device, round_up(bytes, page_bytes));
}

rtError_t rtsMemMallocPhysical(rtMemHandle *out, size_t bytes, rtMallocPolicy policy, rtMallocConfig_t *config)
{
    (void)policy;
    (void)config;
    LOCKED;
    VALID(out && bytes);
    WITH_CONTEXT(context);
    return new_physical(out, context->device, round_up(bytes, HUGE_PAGE_BYTES));
}

/* The memory goes back once its handle is freed and it is mapped nowhere. */
static void drop_reference(struct object *physical)
{
    if (physical->kind == PHYSICAL && !--physical->physical.references)
        end_object(physical);
}

rtError_t rtFreePhysical(rtDrvMemHandle handle)
{
    LOCKED;
    WITH(physical, handle, PHYSICAL);
    drop_reference(physical);
    return RT_ERROR_NONE;
}

rtError_t rtsMemFreePhysical(rtMemHandle *handle)
{
    VALID(handle);
    return rtFreePhysical(*handle);
}

rtError_t rtReserveMemAddress(void **out, size_t bytes, size_t alignment, void *wanted, uint64_t flags)
{
    (void)wanted;
    (void)flags;
    LOCKED;
    VALID(out && bytes && !alignment);
    struct object *block;
    TRY(new_block(RESERVED, NULL, round_up(bytes, HUGE_PAGE_BYTES), &block));
    block->owned = calloc(block->block.size / HUGE_PAGE_BYTES, sizeof(struct mapping));
    if (!block->owned)
        abort();
    *out = block->block.start;
    return RT_ERROR_NONE;
}

rtError_t rtReleaseMemAddress(void *address)
{
    LOCKED;
    struct object *block = block_at(address, RESERVED);
    VALID(block);
    struct mapping *mappings = block->owned;
    for (uint64_t page = 0; page < block->block.size / HUGE_PAGE_BYTES; page++)
        VALID(!mappings[page].physical);
    end_object(block);
    return RT_ERROR_NONE;
}

static struct mapping *mapping_at(void *address, uint64_t bytes)
{
    struct object *block = block_over(address, bytes);
    if (!block || block->block.source != RESERVED)
        return NULL;
    uint64_t offset = (uint64_t)((char *)address - block->block.start);
    return offset % HUGE_PAGE_BYTES ? NULL : (struct mapping *)block->owned + offset / HUGE_PAGE_BYTES;
}

rtError_t rtMapMem(void *address, size_t bytes, size_t offset, rtDrvMemHandle handle, uint64_t flags)
{
    LOCKED;
    WITH(physical, handle, PHYSICAL);
    struct mapping *mapping = mapping_at(address, bytes);
    VALID(bytes && !offset && !flags && mapping && !mapping->physical);
    mapping->physical = physical;
    physical->physical.references++;
    return RT_ERROR_NONE;
}

rtError_t rtUnmapMem(void *address)
{
    LOCKED;
    struct mapping *mapping = mapping_at(address, 1);
    VALID(mapping && mapping->physical);
    drop_reference(mapping->physical);
    mapping->physical = NULL;
    return RT_ERROR_NONE;
}
