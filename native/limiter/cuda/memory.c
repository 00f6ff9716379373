/* Plain, array and virtual memory: charged before the driver is asked, and credited after it has let go. */
#include "cuda_limiter.h"

/* The driver gives large allocations whole pages, and packs small ones together. */
static uint64_t footprint(uint64_t bytes)
{
    return round_up(bytes, bytes > MIB ? 2 * MIB : 512);
}

/* With no context there is no slice to charge, and the driver says so itself. */
static bool reserve(struct tracked *item, enum kind kind, uint64_t bytes)
{
    const struct slice *slice = limiting() ? current_slice() : NULL;
    *item = (struct tracked){.kind = kind, .bytes = footprint(bytes), .slice = slice};
    if (!slice)
        return true;
    CUcontext context = NULL;
    DRIVER(cuCtxGetCurrent, &context);
    item->context = context;
    return charge_moving(slice, item->bytes);
}

static CUresult commit(struct tracked item, CUresult result, const void *key)
{
    if (item.slice && result == CUDA_SUCCESS) {
        __builtin_memcpy(&item.key, key, sizeof item.key);
        track(item);
    } else if (item.slice) {
        credit(item.slice, item.bytes);
    }
    end_moving(item.slice, item.bytes);
    return result;
}

/* Taken out of the table first, since the driver may give the same address to another thread at once. */
static struct tracked take_out(enum kind kind, uint64_t key)
{
    struct tracked item = {0};
    if (limiting())
        untrack(kind, key, &item);
    begin_moving(item.slice, item.bytes);
    return item;
}

static CUresult released(struct tracked item, CUresult result)
{
    if (!item.slice)
        settle_pools();
    else if (result == CUDA_SUCCESS)
        credit(item.slice, item.bytes);
    else
        track(item);
    end_moving(item.slice, item.bytes);
    return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes)
{
    struct tracked item;
    if (!reserve(&item, ADDRESS, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return commit(item, DRIVER(cuMemAlloc_v2, out, bytes), out);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags)
{
    struct tracked item;
    if (!reserve(&item, ADDRESS, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return commit(item, DRIVER(cuMemAllocManaged, out, bytes, flags), out);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element)
{
    struct tracked item;
    if (!reserve(&item, ADDRESS, times(round_up(width, 512), height)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER(cuMemAllocPitch_v2, out, pitch, width, height, element);
    uint64_t actual = result == CUDA_SUCCESS && item.slice ? footprint(times(*pitch, height)) : 0;
    if (actual > item.bytes && charge(item.slice, actual - item.bytes)) {
        begin_moving(item.slice, actual);
        end_moving(item.slice, item.bytes);
        item.bytes = actual;
    } else if (actual > item.bytes) {
        DRIVER(cuMemFree_v2, *out);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return commit(item, result, out);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    struct tracked item = take_out(ADDRESS, address);
    return released(item, DRIVER(cuMemFree_v2, address));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    struct tracked item = take_out(ADDRESS, address);
    CUresult result = DRIVER(cuMemFreeAsync, address, stream);
    return item.slice ? released(item, result) : result;
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return cuMemFreeAsync(address, own_default(stream));
}

static uint64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

/* The driver doesn't say how it lays an array out, so this is its content with rows padded. */
static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    uint64_t texel_bytes = channel_bytes(shape->Format) * most(1, shape->NumChannels);
    bool depth_counts_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t total = 0;
    for (unsigned level = 0; level < most(1, least(levels, 32)); level++) {
        uint64_t width = most(1, shape->Width >> level);
        uint64_t height = most(1, shape->Height >> level);
        uint64_t depth = most(1, depth_counts_layers ? shape->Depth : shape->Depth >> level);
        uint64_t row_bytes = round_up(times(width, texel_bytes), 64);
        total += times(row_bytes, times(height, depth));
    }
    return total;
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    struct tracked item;
    CUDA_ARRAY3D_DESCRIPTOR flat = {0};
    if (shape)
        flat = (CUDA_ARRAY3D_DESCRIPTOR){
            .Width = shape->Width, .Height = shape->Height, .Format = shape->Format, .NumChannels = shape->NumChannels};
    if (!reserve(&item, ARRAY, array_bytes(&flat, 1)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return commit(item, DRIVER(cuArrayCreate_v2, out, shape), out);
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct tracked item;
    if (!reserve(&item, ARRAY, array_bytes(shape, 1)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return commit(item, DRIVER(cuArray3DCreate_v2, out, shape), out);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    struct tracked item;
    if (!reserve(&item, ARRAY, array_bytes(shape, levels)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return commit(item, DRIVER(cuMipmappedArrayCreate, out, shape, levels), out);
}

CUresult cuArrayDestroy(CUarray array)
{
    struct tracked item = take_out(ARRAY, (uintptr_t)array);
    return released(item, DRIVER(cuArrayDestroy, array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    struct tracked item = take_out(ARRAY, (uintptr_t)array);
    return released(item, DRIVER(cuMipmappedArrayDestroy, array));
}

/* Charged to the device that it names, whatever the current context is. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *where,
                     unsigned long long flags)
{
    struct tracked item = {.kind = HANDLE, .bytes = least(bytes, HUGE_BYTES), .references = 1};
    bool on_device = where && where->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (on_device && refuses_device(where->location.id))
        return CUDA_ERROR_INVALID_DEVICE;
    if (limiting() && on_device)
        item.slice = slice_of(where->location.id);
    if (item.slice && !charge_moving(item.slice, item.bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    lock(POOLS_LOCK); /* so that a handle's value isn't reused between the driver's release and ours */
    CUresult result = commit(item, DRIVER(cuMemCreate, out, bytes, where, flags), out);
    unlock(POOLS_LOCK);
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    limiting();
    lock(POOLS_LOCK);
    CUresult result = DRIVER(cuMemRelease, handle);
    if (result == CUDA_SUCCESS)
        count_reference(handle, -1);
    unlock(POOLS_LOCK);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address)
{
    limiting();
    CUresult result = DRIVER(cuMemRetainAllocationHandle, out, address);
    if (result == CUDA_SUCCESS)
        count_reference(*out, +1);
    return result;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    bool counting = limiting();
    lock(POOLS_LOCK);
    CUresult result = DRIVER(cuMemMap, address, bytes, offset, handle, flags);
    if (result == CUDA_SUCCESS && counting) {
        track((struct tracked){.kind = MAPPING, .key = address, .bytes = bytes, .handle = handle});
        count_reference(handle, +1);
    }
    unlock(POOLS_LOCK);
    return result;
}

/* One call may cover several mappings side by side. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    limiting();
    lock(POOLS_LOCK);
    CUresult result = DRIVER(cuMemUnmap, address, bytes);
    struct tracked mapping;
    uint64_t at = address;
    while (result == CUDA_SUCCESS && at - address < bytes && untrack(MAPPING, at, &mapping)) {
        count_reference(mapping.handle, -1);
        at += mapping.bytes;
    }
    unlock(POOLS_LOCK);
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    const struct slice *slice = limiting() ? slice_of(device) : NULL;
    CUresult result = DRIVER(cuDeviceTotalMem_v2, bytes, device);
    if (result == CUDA_SUCCESS && slice && !is_only_counted(slice))
        *bytes = memory_limit(slice);
    return result;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    const struct slice *slice = limiting() ? current_slice() : NULL;
    CUresult result = DRIVER(cuMemGetInfo_v2, free_bytes, total_bytes);
    if (result != CUDA_SUCCESS || !slice)
        return result;
    settle_overhead(slice);
    if (is_only_counted(slice))
        return result;
    struct memory_use use = memory_use(slice);
    if (free_bytes)
        *free_bytes = least(*free_bytes, use.free_bytes);
    if (total_bytes)
        *total_bytes = use.total_bytes;
    return result;
}
