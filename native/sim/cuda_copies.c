/* Copies, and the links that they cross. Each waits for earlier work, then takes as long as its slowest link needs. */
#include "cuda_sim.h"

#include <string.h>
#include <sys/mman.h>

#define DRAM_EFFICIENCY 0.9
#define NVLINK_GB_PER_S 22.0 /* for each link and direction */
#define PCIE_3_GB_PER_S 12.0 /* and twice as much with each generation */

static CUresult owner_of(CUdeviceptr address, size_t bytes, struct device **device)
{
    struct object *range = range_over(address, 1);
    REQUIRE(range, CUDA_ERROR_INVALID_VALUE);
    uint64_t offset = address - (uintptr_t)range->range.start;
    REQUIRE(bytes <= range->range.size - offset, CUDA_ERROR_INVALID_VALUE);
    *device = range->device;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
    LOCKED;
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    struct device *device;
    TRY(owner_of(address, 1, &device));
    *(int *)out = ordinal_of(device);
    return CUDA_SUCCESS;
}

static int reaches(const struct device *device, const struct device *peer)
{
    return device->peers >> ordinal_of(peer) & 1;
}

static double gb_per_s_of(const struct sim_gpu *gpu, enum sim_counter link)
{
    if (link == SIM_DRAM)
        return DRAM_EFFICIENCY * gpu->dram_gb_per_s;
    if (link == SIM_PCIE_TX || link == SIM_PCIE_RX)
        return PCIE_3_GB_PER_S * (1 << (gpu->pcie_generation - 3));
    return NVLINK_GB_PER_S * gpu->nvlinks;
}

/* `link` is SIM_DRAM for bytes that stay on the device. */
static CUresult move(struct device *device, enum sim_counter link, double bytes)
{
    const struct sim_gpu *gpu = device->gpu;
    struct work work = {.ns = 1 + (uint64_t)(bytes / gb_per_s_of(gpu, link))};
    work.amounts[link] = bytes;
    work.amounts[SIM_DRAM] = bytes / gpu->dram_gb_per_s;
    work.amounts[SIM_BUSY] = (double)work.ns;
    return submit(device, &work);
}

enum ends { TO_DEVICE = 1, FROM_DEVICE = 2, FROM_NOWHERE = 4 };

static CUresult take_time(CUdeviceptr to, CUdeviceptr from, size_t bytes, enum ends ends)
{
    LOCKED;
    WITH_CONTEXT(context);
    TRY(forbid_during_capture());
    struct device *source = NULL;
    struct device *target = NULL;
    if (ends & FROM_DEVICE)
        TRY(owner_of(from, bytes, &source));
    if (ends & TO_DEVICE)
        TRY(owner_of(to, bytes, &target));
    struct device *devices[] = {context->device, source, target};
    if (source == target || ends & FROM_NOWHERE) {
        double passes = source ? 2 : 1; /* A copy reads and writes, and a fill only writes. */
        TRY(move(target, SIM_DRAM, passes * (double)bytes));
    } else {
        /* Without peer access, a copy between GPUs passes through the host. */
        bool is_linked = source && target && sim_linked(source->gpu, target->gpu);
        bool direct = is_linked && (reaches(source, target) || reaches(target, source));
        if (source)
            TRY(move(source, direct ? SIM_NVLINK_TX : SIM_PCIE_TX, (double)bytes));
        if (target)
            TRY(move(target, direct ? SIM_NVLINK_RX : SIM_PCIE_RX, (double)bytes));
    }
    for (unsigned at = 0; at < COUNT(devices); at++)
        if (devices[at])
            wait_for(devices[at], devices[at]->channel.submitted_ns);
    return CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, enum ends ends)
{
    TRY(take_time(to, from, bytes, ends));
    memmove((void *)(uintptr_t)to, (void *)(uintptr_t)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes)
{
    return copy(to, (uintptr_t)from, bytes, TO_DEVICE);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes)
{
    return copy((uintptr_t)to, from, bytes, FROM_DEVICE);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return copy(to, from, bytes, TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes)
{
    return to_context && from_context ? cuMemcpyDtoD_v2(to, from, bytes) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes)
{
    TRY(take_time(to, 0, bytes, TO_DEVICE | FROM_NOWHERE));
    /* Zeroing gigabytes is common, and must not cost the host as many. */
    char *target = (char *)(uintptr_t)to;
    size_t dropped = value ? 0 : bytes / PAGE_BYTES * PAGE_BYTES;
    if (dropped && madvise(target, dropped, MADV_DONTNEED) != 0)
        dropped = 0;
    memset(target + dropped, value, bytes - dropped);
    return CUDA_SUCCESS;
}

/* Two whole GPUs of one model. */
static int can_reach(const struct device *device, const struct device *peer)
{
    return device != peer && !device->gpu->parent && !strcmp(device->gpu->name, peer->gpu->name);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer_ordinal)
{
    LOCKED;
    REQUIRE(can, CUDA_ERROR_INVALID_VALUE);
    WITH_DEVICE(device, ordinal);
    WITH_DEVICE(peer, peer_ordinal);
    *can = can_reach(device, peer);
    return CUDA_SUCCESS;
}

static CUresult set_peer_access(CUcontext handle, int on)
{
    LOCKED;
    WITH_CONTEXT(context);
    struct object *peer = as(handle, CONTEXT);
    REQUIRE(peer, CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(can_reach(context->device, peer->device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    REQUIRE(reaches(context->device, peer->device) != on,
            on ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    context->device->peers ^= UINT64_C(1) << ordinal_of(peer->device);
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    return flags ? CUDA_ERROR_INVALID_VALUE : set_peer_access(peer, 1);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    return set_peer_access(peer, 0);
}
