/* Visits the limiter's and the simulator's less travelled calls, so that sanitizers see them. */
#include "common.h"
#include "cuda_abi.h"

#include <stdio.h>
#include <stdlib.h>

#define CALL(base, suffix, since, parameters) CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments) CUresult base##suffix parameters;
#include "cuda_calls.h"

#define OK(call)                                                                                                       \
    if (call)                                                                                                          \
    exit(fprintf(stderr, "failed: %s\n", #call) != 0)

static void memory(void)
{
    CUdeviceptr many[1000];
    CUdeviceptr address;
    size_t pitch;
    for (size_t at = 0; at < COUNT(many); at++)
        OK(cuMemAlloc_v2(&many[at], 1 + at));
    for (size_t at = 0; at < COUNT(many); at += 2)
        OK(cuMemFree_v2(many[at]));
    OK(cuMemAllocPitch_v2(&address, &pitch, 100, 100, 4) || cuMemAllocManaged(&address, MIB, 1));
    OK(cuMemAllocPitch_v2(&address, &pitch, SIZE_MAX, SIZE_MAX, 4) != CUDA_ERROR_OUT_OF_MEMORY);

    CUarray array;
    CUmipmappedArray levels;
    OK(cuArrayCreate_v2(&array, &(CUDA_ARRAY_DESCRIPTOR){99, 99, CU_AD_FORMAT_HALF, 2}) || cuArrayDestroy(array));
    OK(cuMipmappedArrayCreate(&levels, &(CUDA_ARRAY3D_DESCRIPTOR){64, 64, 64, CU_AD_FORMAT_HALF, 1, 0}, 99));

    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, 2 * MIB, &(CUmemAllocationProp){.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}}, 0));
    OK(cuMemAddressReserve(&address, 4 * MIB, 0, 0, 0) || cuMemMap(address, 2 * MIB, 0, handle, 0));
    OK(cuMemMap(address + 2 * MIB, 2 * MIB, 0, handle, 0) || cuMemRetainAllocationHandle(&handle, (void *)address));
    OK(cuMemRelease(handle) || cuMemRelease(handle) || cuMemUnmap(address, 4 * MIB));

    CUmemoryPool pool;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}}));
    OK(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL) || cuMemFreeAsync(address, NULL) || cuMemPoolDestroy(pool));
}

static void driver_memory(void)
{
    const char *ptx = ".global .b8 table[9000000]; .entry deep() { .local .b8 depot[2048]; call malloc; }";
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 32 * MIB));
    OK(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, SIZE_MAX) != CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0) || cuLibraryGetKernel(&kernel, library, "deep"));
    OK(cuKernelGetFunction(&function, kernel) || cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    OK(cuCtxSynchronize() || cuLibraryUnload(library));
}

static void launches(void)
{
    CUmodule module;
    CUfunction burn;
    CUstream stream;
    CUgraph graph;
    CUgraphExec exec;
    CUdeviceptr address;
    CUevent start;
    CUevent end;
    float ms;
    void *values[] = {&(uint64_t){MS}};
    OK(cuModuleLoadData(&module, getenv("BURN_PTX")) || cuModuleGetFunction(&burn, module, "burn"));
    OK(cuStreamCreate(&stream, 0) || cuEventCreate(&start, 0) || cuEventCreate(&end, 0));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL) || cuMemAllocAsync(&address, 100 * MIB, stream));
    OK(cuLaunchKernel(burn, 1, 1, 1, 1, 1, 1, 0, stream, values, NULL) || cuMemFreeAsync(address, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithParams(&exec, graph,
                                    &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD}));
    OK(cuEventRecord(start, stream));
    for (int count = 0; count < 400; count++)
        OK(cuGraphLaunch(exec, stream));
    OK(cuLaunchCooperativeKernelMultiDevice(&(CUDA_LAUNCH_PARAMS){burn, 1, 1, 1, 1, 1, 1, 0, stream, values}, 1, 0));
    OK(cuEventRecord(end, stream) || cuEventSynchronize(end) || cuEventElapsedTime(&ms, start, end) || ms < 400);
    OK(cuGraphExecDestroy(exec) || cuGraphDestroy(graph) || cuDeviceGraphMemTrim(0));
}

int main(void)
{
    CUcontext primary;
    CUcontext second;
    size_t before;
    size_t after;
    size_t total;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxSetCurrent(primary) ||
       cuMemGetInfo_v2(&before, &total));
    OK(cuCtxCreate_v2(&second, 0, 0));
    memory();
    driver_memory();
    launches();
    OK(cuCtxDestroy_v2(second) || cuMemGetInfo_v2(&after, &total) || cuDevicePrimaryCtxRelease_v2(0));
    printf("%zu MiB still charged\n", (before - after + MIB - 1) / MIB);
    return 0;
}
