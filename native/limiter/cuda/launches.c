/* Every way to start work on a GPU. While nothing has to be metered, each is a look at the clock and a jump. */
#include "compute.h"
#include "cuda_limiter.h"

static inline bool goes_straight_through(void)
{
    return unmetered || is_undisturbed();
}

static struct launch admit(CUstream stream, const void *kernel)
{
    if (!limiting() || unmetered)
        return (struct launch){0};
    return before_launch(stream ? stream : CU_STREAM_LEGACY, kernel);
}

#define METERED(name, stream, parameters, ...)                                                                         \
    __attribute__((noinline)) static CUresult metered_##name parameters                                                \
    {                                                                                                                  \
        struct launch launch = admit(stream, function);                                                                \
        return after_launch(launch, DRIVER(name, __VA_ARGS__));                                                        \
    }                                                                                                                  \
    CUresult name parameters                                                                                           \
    {                                                                                                                  \
        if (__builtin_expect(goes_straight_through() && real.name, 1))                                                 \
            return real.name(__VA_ARGS__);                                                                             \
        return metered_##name(__VA_ARGS__);                                                                            \
    }

#define METERED_TWINS(name, stream, parameters, ...)                                                                   \
    METERED(name, stream, parameters, __VA_ARGS__)                                                                     \
    METERED(name##_ptsz, own_default(stream), parameters, __VA_ARGS__)

METERED_TWINS(cuLaunchKernel, stream,
              (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
               unsigned shared_bytes, CUstream stream, void **values, void **extra),
              function, gx, gy, gz, bx, by, bz, shared_bytes, stream, values, extra)
METERED_TWINS(cuLaunchKernelEx, config ? config->hStream : NULL,
              (const CUlaunchConfig *config, CUfunction function, void **values, void **extra), config, function,
              values, extra)
METERED_TWINS(cuLaunchCooperativeKernel, stream,
              (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
               unsigned shared_bytes, CUstream stream, void **values),
              function, gx, gy, gz, bx, by, bz, shared_bytes, stream, values)
METERED(cuLaunch, NULL, (CUfunction function), function)
METERED(cuLaunchGrid, NULL, (CUfunction function, int width, int height), function, width, height)
METERED(cuLaunchGridAsync, stream, (CUfunction function, int width, int height, CUstream stream), function, width,
        height, stream)

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *parts, unsigned count, unsigned flags)
{
    struct launch launches[MAX_SLICES];
    unsigned metered = 0;
    if (limiting() && parts)
        metered = (unsigned)least(count, MAX_SLICES);
    for (unsigned at = 0; at < metered; at++)
        launches[at] = admit(parts[at].hStream, parts[at].function);
    CUresult result = DRIVER(cuLaunchCooperativeKernelMultiDevice, parts, count, flags);
    for (unsigned at = 0; at < metered; at++)
        after_launch(launches[at], result);
    return result;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    if (goes_straight_through())
        return run_graph(real.cuGraphLaunch, exec, stream);
    struct launch launch = admit(stream, exec);
    return after_launch(launch, run_graph(real.cuGraphLaunch, exec, stream));
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream)
{
    return cuGraphLaunch(exec, own_default(stream));
}
