/* Launches. Nothing is executed. A kernel whose name starts with `burn` takes as many nanoseconds as the first 8 bytes
 * of its arguments say. One that starts with `meet` spins until its peers have reached theirs. Any other is brief. */
#include "rt_kernels.h"

#include <string.h>

/* Most of the parameters say how to run a kernel, which makes no difference here. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define MOMENT_NS (2 * US)
#define LONGEST_NS (3600 * SECOND)

struct launch {
    uint32_t blocks;
    const void *arguments;
    size_t bytes;
    rtStream_t stream;
};

static struct launch described(uint32_t blocks, const rtArgsEx_t *arguments, rtStream_t stream)
{
    if (!arguments)
        return (struct launch){0};
    return (struct launch){blocks, arguments->args, arguments->argsSize, stream};
}

/* A `meet` kernel's arguments. */
struct meeting {
    _Atomic uint32_t *arrivals;
    uint32_t rank, ranks;
};

static rtError_t run(enum behaviour behaviour, struct launch launch)
{
    VALID(launch.blocks && launch.blocks <= UINT16_MAX);
    WITH_OWN_STREAM(stream, launch.stream);
    struct work work = {.ns = MOMENT_NS};
    if (behaviour == BURNS) {
        VALID(launch.arguments && launch.bytes >= sizeof work.ns);
        memcpy(&work.ns, launch.arguments, sizeof work.ns);
        work.ns = least(work.ns, LONGEST_NS);
    }
    if (behaviour == MEETS) {
        struct meeting meeting;
        VALID(launch.arguments && launch.bytes >= sizeof meeting);
        memcpy(&meeting, launch.arguments, sizeof meeting);
        VALID(meeting.arrivals && meeting.rank < meeting.ranks);
        work.wait =
            (struct wait){.kind = MEETING, .words = meeting.arrivals, .rank = meeting.rank, .ranks = meeting.ranks};
    }
    return enqueue(stream, work);
}

static rtError_t by_stub(const void *stub, struct launch launch)
{
    LOCKED;
    VALID(stub);
    struct object *function = function_of_stub(stub);
    REQUIRE(function, ACL_ERROR_RT_INTERNAL_ERROR);
    return run(function->function.behaviour, launch);
}

static rtError_t by_key(void *handle, uint64_t key, struct launch launch)
{
    LOCKED;
    WITH(binary, handle, BINARY);
    const char *name = kernel_with_key(binary, key);
    REQUIRE(name, ACL_ERROR_RT_INTERNAL_ERROR);
    return run(behaviour_of(name), launch);
}

static rtError_t by_function(rtFuncHandle handle, struct launch launch)
{
    LOCKED;
    WITH(function, handle, FUNCTION);
    return run(function->function.behaviour, launch);
}

static rtError_t by_handles(rtFuncHandle function_handle, uint32_t blocks, void *arguments_handle, rtStream_t stream)
{
    LOCKED;
    WITH(function, function_handle, FUNCTION);
    WITH(arguments, arguments_handle, ARGUMENTS);
    const void *values = arguments->arguments.borrowed ? arguments->arguments.borrowed : arguments->owned;
    return run(function->function.behaviour, (struct launch){blocks, values, arguments->owned_bytes, stream});
}

/* A chip's AI CPUs have their kernels already. Here they take turns with its AI cores. */
static rtError_t by_name(const char *name, struct launch launch)
{
    LOCKED;
    VALID(name);
    return run(behaviour_of(name), launch);
}

rtError_t rtKernelLaunch(const void *stub, uint32_t blocks, void *arguments, uint32_t bytes, rtSmDesc_t *cache,
                         rtStream_t stream)
{
    return by_stub(stub, (struct launch){blocks, arguments, bytes, stream});
}

rtError_t rtKernelLaunchWithFlag(const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache,
                                 rtStream_t stream, uint32_t flags)
{
    return by_stub(stub, described(blocks, arguments, stream));
}

rtError_t rtKernelLaunchWithFlagV2(const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache,
                                   rtStream_t stream, uint32_t flags, const rtTaskCfgInfo_t *config)
{
    return by_stub(stub, described(blocks, arguments, stream));
}

rtError_t rtVectorCoreKernelLaunch(const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache,
                                   rtStream_t stream, uint32_t flags, const rtTaskCfgInfo_t *config)
{
    return by_stub(stub, described(blocks, arguments, stream));
}

rtError_t rtKernelLaunchWithHandle(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments,
                                   rtSmDesc_t *cache, rtStream_t stream, const void *info)
{
    return by_key(binary, key, described(blocks, arguments, stream));
}

rtError_t rtKernelLaunchWithHandleV2(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments,
                                     rtSmDesc_t *cache, rtStream_t stream, const rtTaskCfgInfo_t *config)
{
    return by_key(binary, key, described(blocks, arguments, stream));
}

rtError_t rtVectorCoreKernelLaunchWithHandle(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments,
                                             rtSmDesc_t *cache, rtStream_t stream, const rtTaskCfgInfo_t *config)
{
    return by_key(binary, key, described(blocks, arguments, stream));
}

rtError_t rtLaunchKernelByFuncHandle(rtFuncHandle function, uint32_t blocks, rtLaunchArgsHandle arguments,
                                     rtStream_t stream)
{
    return by_handles(function, blocks, arguments, stream);
}

rtError_t rtLaunchKernelByFuncHandleV2(rtFuncHandle function, uint32_t blocks, rtLaunchArgsHandle arguments,
                                       rtStream_t stream, const rtTaskCfgInfo_t *config)
{
    return by_handles(function, blocks, arguments, stream);
}

rtError_t rtsLaunchKernelWithConfig(rtFuncHandle function, uint32_t blocks, rtStream_t stream,
                                    rtKernelLaunchCfg_t *config, rtArgsHandle arguments, void *reserved)
{
    return by_handles(function, blocks, arguments, stream);
}

rtError_t rtLaunchKernelByFuncHandleV3(rtFuncHandle function, uint32_t blocks, const rtArgsEx_t *arguments,
                                       rtStream_t stream, const rtTaskCfgInfo_t *config)
{
    return by_function(function, described(blocks, arguments, stream));
}

rtError_t rtsLaunchKernelWithDevArgs(rtFuncHandle function, uint32_t blocks, rtStream_t stream,
                                     rtKernelLaunchCfg_t *config, const void *arguments, uint32_t bytes, void *reserved)
{
    return by_function(function, (struct launch){blocks, arguments, bytes, stream});
}

rtError_t rtsLaunchKernelWithHostArgs(rtFuncHandle function, uint32_t blocks, rtStream_t stream,
                                      rtKernelLaunchCfg_t *config, void *arguments, uint32_t bytes,
                                      rtPlaceHolderInfo_t *holders, uint32_t holder_count)
{
    return by_function(function, (struct launch){blocks, arguments, bytes, stream});
}

rtError_t rtLaunchKernelWithArgsArray(void *function, uint32_t blocks, rtStream_t stream, rtKernelLaunchCfg_t *config,
                                      void **arguments)
{
    const void *first = arguments ? arguments[0] : NULL;
    return by_function(function, (struct launch){blocks, first, sizeof(uint64_t), stream});
}

rtError_t rtAicpuKernelLaunchWithFlag(const rtKernelLaunchNames_t *names, uint32_t blocks, const rtArgsEx_t *arguments,
                                      rtSmDesc_t *cache, rtStream_t stream, uint32_t flags)
{
    VALID(names);
    return by_name(names->kernelName, described(blocks, arguments, stream));
}

rtError_t rtAicpuKernelLaunchExWithArgs(uint32_t type, const char *name, uint32_t blocks,
                                        const rtAicpuArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
                                        uint32_t flags)
{
    VALID(arguments);
    return by_name(name, (struct launch){blocks, arguments->args, arguments->argsSize, stream});
}

rtError_t rtCpuKernelLaunchWithFlag(const void *library, const void *name, uint32_t blocks, const rtArgsEx_t *arguments,
                                    rtSmDesc_t *cache, rtStream_t stream, uint32_t flags)
{
    return by_name(name, described(blocks, arguments, stream));
}

rtError_t rtsLaunchCpuKernel(rtFuncHandle function, uint32_t blocks, rtStream_t stream,
                             const rtKernelLaunchCfg_t *config, rtCpuKernelArgs_t *arguments)
{
    VALID(arguments);
    const rtAicpuArgsEx_t *base = &arguments->baseArgs;
    return by_function(function, (struct launch){blocks, base->args, base->argsSize, stream});
}
