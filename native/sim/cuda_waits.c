/* A stream's wait on a value, and a kernel that meets its peers. waits.c holds the work up. */
#include "cuda_sim.h"

CUresult meeting_of(void **values, struct wait *out)
{
    REQUIRE(values, CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr arrivals = *(CUdeviceptr *)values[0];
    unsigned rank = *(unsigned *)values[1];
    unsigned ranks = *(unsigned *)values[2];
    REQUIRE(arrivals && rank < ranks, CUDA_ERROR_INVALID_VALUE);
    *out =
        (struct wait){.kind = MEETING, .words = (_Atomic uint32_t *)(uintptr_t)arrivals, .rank = rank, .ranks = ranks};
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!flags && !stream->stream.capture, CUDA_ERROR_NOT_SUPPORTED); /* Only "at least" is simulated. */
    struct wait wait = {.kind = VALUE, .words = (_Atomic uint32_t *)(uintptr_t)address, .value = value};
    return enqueue(stream, &(struct work){.ns = 2, .wait = wait});
}

/* A simulated device's addresses are the process's own, so there is nothing to map. */
CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    return address && bytes && flags < 16 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *address, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out && address && !flags, CUDA_ERROR_INVALID_VALUE);
    *out = (uintptr_t)address;
    return CUDA_SUCCESS;
}
