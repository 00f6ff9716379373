/* Plain, array and virtual memory. Device addresses are host pages that cost nothing until they are written. */
#include "cgroups.h"
#include "cuda_sim.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void *ranges;

/* Ranges that overlap count as equal, so a search finds the one that holds an address. */
static int compare_ranges(const void *left, const void *right)
{
    const struct object *a = left;
    const struct object *b = right;
    if (a->range.start >= b->range.start + b->range.size)
        return 1;
    if (b->range.start >= a->range.start + a->range.size)
        return -1;
    return 0;
}

static char *address_space(uint64_t bytes)
{
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

static struct object *add_range(enum source source, struct device *device, char *start, uint64_t size)
{
    struct object *range = new_object(RANGE, NULL, device);
    range->range.source = source;
    range->range.start = start;
    range->range.size = size;
    tsearch(range, &ranges, compare_ranges);
    return range;
}

CUresult new_range(enum source source, struct device *device, uint64_t size, struct object **out)
{
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE);
    char *start = size <= device->gpu->memory_bytes ? address_space(size) : NULL;
    REQUIRE(start, CUDA_ERROR_OUT_OF_MEMORY);
    *out = add_range(source, device, start, size);
    return CUDA_SUCCESS;
}

struct object *range_over(CUdeviceptr address, uint64_t size)
{
    struct object key = {.range = {.start = (char *)(uintptr_t)address, .size = size}};
    struct object **found = address ? tfind(&key, &ranges, compare_ranges) : NULL;
    return found ? *found : NULL;
}

struct object *range_at(CUdeviceptr address)
{
    struct object *range = range_over(address, 1);
    return range && (uintptr_t)range->range.start == address ? range : NULL;
}

static void drop_reference(struct object *physical)
{
    physical->physical.references--;
    if (!physical->physical.references)
        end_object(physical);
}

void release_range(struct object *range)
{
    tdelete(range, &ranges, compare_ranges);
    if (range->range.source == MAPPED)
        drop_reference(range->range.from);
    else
        munmap(range->range.start, range->range.size);
    if (range->range.is_managed)
        range->device->channel.seat->managed_bytes -= range->bytes;
    if (range->range.source == POOLED)
        range->range.from->pool.used -= round_up(range->range.size, 512);
}

CUresult free_range(CUdeviceptr address)
{
    struct object *range = range_at(address);
    REQUIRE(range && range->range.source != MAPPED, CUDA_ERROR_INVALID_VALUE);
    if (range->range.source != GRAPH_OWNED) {
        end_object(range);
        return CUDA_SUCCESS;
    }
    /* A graph's address stays its own, for the next launch. */
    REQUIRE(range->range.live, CUDA_ERROR_INVALID_VALUE);
    range->range.live = 0;
    range->device->graph_used -= round_up(range->range.size, PAGE_BYTES);
    return CUDA_SUCCESS;
}

/* Large allocations take whole pages, and small ones share them. */
static uint64_t footprint(uint64_t bytes)
{
    return round_up(bytes, bytes > MIB ? PAGE_BYTES : 512);
}

static CUresult back(struct object *object, uint64_t bytes)
{
    CUresult result = take_memory(object, bytes);
    if (result != CUDA_SUCCESS)
        end_object(object);
    return result;
}

static CUresult allocate(CUdeviceptr *out, size_t bytes, int is_managed)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    TRY(forbid_during_capture());
    struct object *range;
    TRY(new_range(PLAIN, context->device, bytes, &range));
    range->range.is_managed = is_managed;
    TRY(back(range, footprint(bytes)));
    range->context = context;
    *out = (uintptr_t)range->range.start;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes)
{
    return allocate(out, bytes, 0);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element)
{
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), CUDA_ERROR_INVALID_VALUE);
    *pitch = round_up(width, 512);
    return cuMemAlloc_v2(out, times(*pitch, height));
}

/* As if every page had moved to the device. */
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags)
{
    return flags == 1 || flags == 2 ? allocate(out, bytes, 1) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    LOCKED;
    REQUIRE(address, CUDA_SUCCESS);
    TRY(forbid_during_capture());
    struct object *range = range_at(address);
    if (range && range->range.source == PLAIN)
        wait_for(range->device, range->device->channel.submitted_ns);
    TRY(free_range(address));
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    LOCKED;
    WITH_CONTEXT(context);
    struct sim_gpu *gpu = context->device->gpu;
    uint64_t total = gpu->memory_bytes - gpu->reserved_bytes;
    uint64_t room = minus(total, engine_memory_used(gpu));
    const struct sim_cgroup_limit *limit = cgroup_limit_here(sim_beside_library(), gpu);
    if (limit) {
        total = least(total, limit->hard_bytes);
        room = least(room, minus(limit->hard_bytes, cgroup_used(gpu, limit)));
    }
    if (free_bytes)
        *free_bytes = room;
    if (total_bytes)
        *total_bytes = total;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **out, size_t bytes)
{
    TRY(readiness());
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    return posix_memalign(out, 4096, bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags)
{
    return flags < 8 ? cuMemAllocHost_v2(out, bytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeHost(void *address)
{
    free(address);
    return readiness();
}

static unsigned channel_bytes(CUarray_format format)
{
    if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8)
        return 1;
    if (format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 || format == CU_AD_FORMAT_HALF)
        return 2;
    return 4;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out && shape && shape->Width, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(shape->NumChannels >= 1 && shape->NumChannels <= 4, CUDA_ERROR_INVALID_VALUE);
    unsigned texel_bytes = channel_bytes(shape->Format) * shape->NumChannels;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t bytes = 0;
    for (unsigned level = 0; level < most(1, least(levels, 32)); level++) {
        uint64_t row_bytes = round_up(times(most(1, shape->Width >> level), texel_bytes), 64);
        uint64_t height = most(1, shape->Height >> level);
        uint64_t depth = most(1, layered ? shape->Depth : shape->Depth >> level);
        bytes += times(times(row_bytes, height), depth);
    }
    struct object *array = new_object(ARRAY, context, context->device);
    bool is_unbacked = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    TRY(back(array, is_unbacked ? 0 : footprint(bytes)));
    *out = (CUmipmappedArray)array;
    return CUDA_SUCCESS;
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return cuMipmappedArrayCreate((CUmipmappedArray *)out, shape, 1);
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    REQUIRE(shape, CUDA_ERROR_INVALID_VALUE);
    CUDA_ARRAY3D_DESCRIPTOR flat = {
        .Width = shape->Width, .Height = shape->Height, .Format = shape->Format, .NumChannels = shape->NumChannels};
    return cuArray3DCreate_v2(out, &flat);
}

CUresult cuArrayDestroy(CUarray handle)
{
    LOCKED;
    WITH(array, handle, ARRAY);
    end_object(array);
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    return cuArrayDestroy((CUarray)array);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *where,
                                       CUmemAllocationGranularity_flags option)
{
    REQUIRE(bytes && where && option < 2, CUDA_ERROR_INVALID_VALUE);
    *bytes = PAGE_BYTES;
    return readiness();
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)alignment;
    (void)hint;
    TRY(readiness());
    REQUIRE(out && bytes && bytes % PAGE_BYTES == 0 && !flags, CUDA_ERROR_INVALID_VALUE);
    *out = (uintptr_t)address_space(bytes);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    LOCKED;
    REQUIRE(!range_over(address, bytes) && munmap((void *)(uintptr_t)address, bytes) == 0, CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *where,
                     unsigned long long flags)
{
    LOCKED;
    REQUIRE(out && where && bytes && bytes % PAGE_BYTES == 0 && !flags, CUDA_ERROR_INVALID_VALUE);
    int on_device = where->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    WITH_DEVICE(device, on_device ? where->location.id : 0);
    struct object *physical = new_object(PHYSICAL, NULL, device);
    TRY(back(physical, on_device ? bytes : 0));
    physical->physical.references = 1;
    *out = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    LOCKED;
    WITH(physical, (uintptr_t)handle, PHYSICAL);
    drop_reference(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address)
{
    LOCKED;
    struct object *range = range_over((uintptr_t)address, 1);
    REQUIRE(out && range && range->range.source == MAPPED, CUDA_ERROR_INVALID_VALUE);
    range->range.from->physical.references++;
    *out = (uintptr_t)range->range.from;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    LOCKED;
    WITH(physical, (uintptr_t)handle, PHYSICAL);
    REQUIRE(address && bytes && !offset && !flags && !range_over(address, bytes), CUDA_ERROR_INVALID_VALUE);
    struct object *range = add_range(MAPPED, physical->device, (char *)(uintptr_t)address, bytes);
    range->range.from = physical;
    physical->physical.references++;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    LOCKED;
    REQUIRE(range_at(address), CUDA_ERROR_INVALID_VALUE);
    for (struct object *range = range_over(address, bytes); range; range = range_over(address, bytes)) {
        REQUIRE(range->range.source == MAPPED, CUDA_ERROR_INVALID_VALUE);
        end_object(range);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count)
{
    LOCKED;
    return access && count && range_over(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
