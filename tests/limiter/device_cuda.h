/* See device.h. The kernels' text comes from BURN_PTX and MEET_PTX. */
#include "cuda_abi.h"

#include <string.h>

#define CALL(base, suffix, since, parameters) CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments) CUresult base##suffix parameters;
#include "cuda_calls.h"

enum { OUT_OF_MEMORY = CUDA_ERROR_OUT_OF_MEMORY, DEVICE_MAPPED = 2 };
typedef CUdeviceptr device_address;

static CUcontext context;

static inline int open_device(int device)
{
    CHECK(cuInit(0));
    CUresult result = cuDevicePrimaryCtxRetain(&context, device);
    return result ? result : cuCtxSetCurrent(context);
}

/* For another thread. */
static inline void join_device(void)
{
    CHECK(cuCtxSetCurrent(context));
}

static inline void read_memory(size_t *free_bytes, size_t *total_bytes)
{
    CHECK(cuMemGetInfo_v2(free_bytes, total_bytes));
}

static inline int allocate_plain(device_address *out, size_t bytes)
{
    return cuMemAlloc_v2(out, bytes);
}

static inline void free_plain(device_address address)
{
    CHECK(cuMemFree_v2(address));
}

static inline int allocate_pooled(device_address *out, size_t bytes, void *stream)
{
    return cuMemAllocAsync(out, bytes, stream);
}

static inline void free_pooled(device_address address, void *stream)
{
    CHECK(cuMemFreeAsync(address, stream));
}

static inline void *new_stream(void)
{
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static inline void synchronize(void *stream)
{
    CHECK(cuStreamSynchronize(stream));
}

static inline void *load_kernel(const char *name)
{
    CUmodule module;
    CUfunction kernel;
    const char *text = getenv(strcmp(name, "burn") ? "MEET_PTX" : "BURN_PTX");
    CHECK(!text);
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

static inline void launch_burn(void *kernel, void *stream, uint64_t loops)
{
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&loops}, NULL));
}

static inline void launch_meet(void *kernel, void *stream, device_address arrivals, unsigned rank, unsigned ranks)
{
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&arrivals, &rank, &ranks}, NULL));
}

static inline void begin_capture(void *stream)
{
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static inline void *end_capture(void *stream)
{
    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

static inline void launch_graph(void *graph, void *stream)
{
    CHECK(cuGraphLaunch(graph, stream));
}

static inline device_address share_with_device(void *page, size_t bytes)
{
    device_address address;
    CHECK(cuMemHostRegister_v2(page, bytes, DEVICE_MAPPED));
    CHECK(cuMemHostGetDevicePointer_v2(&address, page, 0));
    return address;
}

/* Until the word at this address is at least 1. */
static inline void block_stream(void *stream, device_address word)
{
    CHECK(cuStreamWaitValue32_v2(stream, word, 1, 0));
}
