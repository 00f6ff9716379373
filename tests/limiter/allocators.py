"""Every way to take device memory. Each takes MiB, and returns what gives it back."""

from tests.cuda import MIB, allocate, captured, cu, new_stream, ok

FLOATS = cu.CUarray_format.CU_AD_FORMAT_FLOAT
DEVICE, PINNED = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED


def plain(mib):
    address = allocate(mib)
    return lambda: ok(cu.cuMemFree(address))


def pitched(mib):
    address, _ = ok(cu.cuMemAllocPitch(4, mib * MIB // 512, 4))  # Nearly all of it is padding.
    return lambda: ok(cu.cuMemFree(address))


def managed(mib):
    address = ok(cu.cuMemAllocManaged(mib * MIB, 1))
    return lambda: ok(cu.cuMemFree(address))


def pooled(mib):
    stream = new_stream()
    address = ok(cu.cuMemAllocAsync(mib * MIB, stream))
    return lambda: (ok(cu.cuMemFreeAsync(address, stream)), ok(cu.cuStreamSynchronize(stream)))


def keep_pooled_memory():
    keep_all = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cu.cuuint64_t(2**60)
    ok(cu.cuMemPoolSetAttribute(ok(cu.cuDeviceGetDefaultMemPool(0)), *keep_all))


def trim_pool():
    ok(cu.cuMemPoolTrimTo(ok(cu.cuDeviceGetDefaultMemPool(0)), 0))


def new_pool(device=0):
    where = cu.CUmemPoolProps()
    where.allocType, where.location.type, where.location.id = PINNED, DEVICE, device
    return ok(cu.cuMemPoolCreate(where))


def own_pool(mib, device=0):
    pool, stream = new_pool(device), new_stream()
    address = ok(cu.cuMemAllocFromPoolAsync(mib * MIB, pool, stream))
    return lambda: (
        ok(cu.cuMemFreeAsync(address, stream)),
        ok(cu.cuStreamSynchronize(stream)),
        ok(cu.cuMemPoolDestroy(pool)),
    )


def physical(mib, device=0):
    where = cu.CUmemAllocationProp()
    where.type, where.location.type, where.location.id = PINNED, DEVICE, device
    return ok(cu.cuMemCreate(mib * MIB, where, 0))


def virtual(mib):
    """Released at once, and so held only by its mapping."""
    handle, address = physical(mib), ok(cu.cuMemAddressReserve(mib * MIB, 0, 0, 0))
    ok(cu.cuMemMap(address, mib * MIB, 0, handle, 0))
    ok(cu.cuMemRelease(handle))
    return lambda: ok(cu.cuMemUnmap(address, mib * MIB))


def _shape(kind, **sizes):
    shape = kind()
    for name, value in {"Format": FLOATS, "NumChannels": 4, **sizes}.items():
        setattr(shape, name, value)
    return shape


def array(mib):
    handle = ok(cu.cuArrayCreate(_shape(cu.CUDA_ARRAY_DESCRIPTOR, Width=16384, Height=mib * 4)))
    return lambda: ok(cu.cuArrayDestroy(handle))


def array_3d(mib):
    handle = ok(cu.cuArray3DCreate(_shape(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=256, Height=256, Depth=mib)))
    return lambda: ok(cu.cuArrayDestroy(handle))


def mipmapped(mib):
    shape = _shape(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=16384, Height=mib * 4 * 4 // 5)  # The second level adds a quarter.
    handle = ok(cu.cuMipmappedArrayCreate(shape, 2))
    return lambda: ok(cu.cuMipmappedArrayDestroy(handle))


def graph(mib):
    stream, addresses = new_stream(), []
    ok(cu.cuGraphLaunch(captured(stream, lambda: addresses.append(ok(cu.cuMemAllocAsync(mib * MIB, stream)))), stream))
    ok(cu.cuStreamSynchronize(stream))
    return lambda: (ok(cu.cuMemFree(addresses[0])), ok(cu.cuDeviceGraphMemTrim(0)))


ALL = (plain, pitched, managed, pooled, own_pool, virtual, array, array_3d, mipmapped, graph)
