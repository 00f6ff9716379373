"""Every way to take an Ascend chip's memory. Each takes MiB, and returns what gives it back."""

import struct
from ctypes import byref, c_size_t, c_uint64, create_string_buffer

from tests.npu import ON_DEVICE, cann, made, new_stream, ok, size

_RELEASE_THRESHOLD = 4
_HBM_HUGE = 4
_HUGE_ONLY_IN_HBM = 0x1001


def _way(name, allocate, free, *arguments):
    def take(mib):
        address = made(cann[allocate], size(mib), *arguments)
        return lambda: ok(cann[free](address))

    take.__name__ = name
    return take


plain = _way("plain", "aclrtMallocAlign32", "aclrtFree", 0)
_PLAIN_WAYS = [
    _way(allocate, allocate, *rest)
    for allocate, *rest in (
        ("aclrtMalloc", "aclrtFreeWithDevSync", 0),
        ("aclrtMallocCached", "rtFree", 0),
        ("aclrtMallocWithCfg", "aclrtFree", 0, None),
        ("aclrtMallocForTaskScheduler", "aclrtFree", 0, None),
        ("rtMalloc", "aclrtFree", 0, 0),
        ("rtMallocCached", "rtFreeWithDevSync", 0, 0),
        ("rtMemAlloc", "rtFree", 0, 0, None),
        ("rtsMalloc", "rtsFree", 0, 0, None),
        ("rtMemAllocManaged", "rtMemFreeManaged", 1, 0),
        ("rtDvppMalloc", "rtDvppFree", 0),
        ("rtDvppMallocWithFlag", "rtDvppFree", 0, 0),
    )
]


def new_pool(device=0):
    return made(cann.aclrtMemPoolCreate, struct.pack("4IQ32x", 0, 0, device, ON_DEVICE, 0))


def _from_pool(pool, mib):
    stream = new_stream()
    address = made(cann.aclrtMemPoolMallocAsync, size(mib), pool, stream)
    return lambda: (ok(cann.aclrtMemPoolFreeAsync(address, stream)), ok(cann.aclrtSynchronizeStream(stream)))


_usual_pools = []


def _usual_pool():
    """It stands for CUDA's default pool."""
    if not _usual_pools:
        _usual_pools.append(new_pool())
    return _usual_pools[0]


def pooled(mib):
    return _from_pool(_usual_pool(), mib)


def keep_pooled_memory():
    ok(cann.aclrtMemPoolSetAttr(_usual_pool(), _RELEASE_THRESHOLD, byref(c_uint64(2**60))))


def trim_pool():
    ok(cann.aclrtMemPoolTrimTo(_usual_pool(), c_size_t(0)))


def own_pool(mib, device=0):
    """Its block goes back by a plain free, and stays in the pool until that is destroyed."""
    pool = made(cann.rtMemPoolCreate, struct.pack("3IQQ", ON_DEVICE, device, 0, 0, 0))
    address = made(cann.rtMemPoolMallocAsync, size(mib), pool, new_stream())
    return lambda: (ok(cann.rtFree(address)), ok(cann.rtMemPoolDestroy(pool)))


def physical(mib, device=0, side=ON_DEVICE):
    return made(cann.aclrtMallocPhysical, size(mib), struct.pack("5IQ", 0, 0, _HBM_HUGE, device, side, 0), c_uint64(0))


def virtual(mib):
    """Freed at once, and so held only by its mapping."""
    handle = physical(mib)
    address = made(cann.aclrtReserveMemAddress, size(mib), c_size_t(0), None, c_uint64(0))
    ok(cann.aclrtMapMem(address, size(mib), c_size_t(0), handle, c_uint64(0)))
    ok(cann.aclrtFreePhysical(handle))
    return lambda: ok(cann.aclrtUnmapMem(address))


def runtime_virtual(mib):
    where = create_string_buffer(struct.pack("5IQ", ON_DEVICE, 0, 0, 1, 0, 0))
    handle = made(cann.rtMallocPhysical, size(mib), where, c_uint64(0))
    address = made(cann.rtReserveMemAddress, size(mib), c_size_t(0), None, c_uint64(0))
    ok(cann.rtMapMem(address, size(mib), c_size_t(0), handle, c_uint64(0)))
    return lambda: (ok(cann.rtUnmapMem(address)), ok(cann.rtFreePhysical(handle)))


def unmapped(mib):
    handle = made(cann.rtsMemMallocPhysical, size(mib), _HUGE_ONLY_IN_HBM, None)
    return lambda: ok(cann.rtsMemFreePhysical(byref(handle)))


ALL = (plain, *_PLAIN_WAYS, pooled, own_pool, virtual, runtime_virtual, unmapped)
