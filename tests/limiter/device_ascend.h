/* See device.h. Only the simulator has these kernels. */
#include "ascend_abi.h"

#include <string.h>

#define CALL(name, parameters) rtError_t name parameters;
#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#include "acl_calls.h"
#include "ascend_calls.h"

enum { OUT_OF_MEMORY = ACL_ERROR_RT_MEMORY_ALLOCATION };
typedef void *device_address;

static aclrtContext context;

static inline int open_device(int device)
{
    aclError result = aclrtSetDevice(device);
    return result ? result : aclrtGetCurrentContext(&context);
}

/* For another thread. */
static inline void join_device(void)
{
    CHECK(aclrtSetCurrentContext(context));
}

static inline void read_memory(size_t *free_bytes, size_t *total_bytes)
{
    CHECK(aclrtGetMemInfo(RT_MEMORYINFO_HBM, free_bytes, total_bytes));
}

static inline int allocate_plain(device_address *out, size_t bytes)
{
    return aclrtMallocAlign32(out, bytes, RT_MEM_MALLOC_HUGE_FIRST);
}

static inline void free_plain(device_address address)
{
    CHECK(aclrtFree(address));
}

/* There is no default pool. */
static inline int allocate_pooled(device_address *out, size_t bytes, void *stream)
{
    static _Thread_local aclrtMemPool pool;
    if (!pool)
        CHECK(aclrtMemPoolCreate(&pool, &(aclrtMemPoolProps){.location.type = ACL_MEM_LOCATION_TYPE_DEVICE}));
    return aclrtMemPoolMallocAsync(out, bytes, pool, stream);
}

static inline void free_pooled(device_address address, void *stream)
{
    CHECK(aclrtMemPoolFreeAsync(address, stream));
}

static inline void *new_stream(void)
{
    aclrtStream stream;
    CHECK(aclrtCreateStream(&stream));
    return stream;
}

static inline void synchronize(void *stream)
{
    CHECK(aclrtSynchronizeStream(stream));
}

static inline void *load_kernel(const char *name)
{
    aclrtBinHandle binary;
    aclrtFuncHandle kernel;
    CHECK(aclrtBinaryLoadFromData(name, strlen(name) + 1, NULL, &binary));
    CHECK(aclrtBinaryGetFunction(binary, name, &kernel));
    return kernel;
}

static inline void launch_burn(void *kernel, void *stream, uint64_t loops)
{
    CHECK(aclrtLaunchKernelWithHostArgs(kernel, 1, stream, NULL, &loops, sizeof loops, NULL, 0));
}

static inline void launch_meet(void *kernel, void *stream, device_address arrivals, unsigned rank, unsigned ranks)
{
    struct {
        device_address arrivals;
        uint32_t rank, ranks;
    } arguments = {arrivals, rank, ranks};
    CHECK(aclrtLaunchKernelWithHostArgs(kernel, 1, stream, NULL, &arguments, sizeof arguments, NULL, 0));
}

static inline void begin_capture(void *stream)
{
    CHECK(aclmdlRICaptureBegin(stream, RT_STREAM_CAPTURE_MODE_GLOBAL));
}

static inline void *end_capture(void *stream)
{
    aclmdlRI model;
    CHECK(aclmdlRICaptureEnd(stream, &model));
    return model;
}

static inline void launch_graph(void *graph, void *stream)
{
    CHECK(aclmdlRIExecuteAsync(graph, stream));
}

static inline device_address share_with_device(void *page, size_t bytes)
{
    (void)bytes;
    return page;
}

/* Until the word at this address is at least 1. */
static inline void block_stream(void *stream, device_address word)
{
    CHECK(rtsValueWait(word, 1, 0, stream));
}
