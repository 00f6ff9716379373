/* The other ways to put work on a chip's cores, listed as in ascend_calls.h. Their structures are only passed on. */

LAUNCH_CALL(rtKernelLaunchEx, (void *arguments, uint32_t bytes, uint32_t flags, rtStream_t stream),
            (arguments, bytes, flags, stream))
LAUNCH_CALL(rtKernelLaunchFwk, (const char *name, void *arguments, uint32_t bytes, uint32_t flags, rtStream_t stream),
            (name, arguments, bytes, flags, stream))
LAUNCH_CALL(rtFusionLaunch, (void *fusion, rtStream_t stream, void *arguments), (fusion, stream, arguments))
LAUNCH_CALL(rtFftsPlusTaskLaunch, (void *tasks, rtStream_t stream), (tasks, stream))
LAUNCH_CALL(rtFftsPlusTaskLaunchWithFlag, (void *tasks, rtStream_t stream, uint32_t flags), (tasks, stream, flags))
LAUNCH_CALL(rtsLaunchRandomNumTask, (const void *task, rtStream_t stream, void *reserved), (task, stream, reserved))
LAUNCH_CALL(aclrtRandomNumAsync, (const void *task, aclrtStream stream, void *reserved), (task, stream, reserved))
LAUNCH_CALL(rtLaunchSIMTKernelWithArgsArray,
            (void *function, dim3 grid, dim3 block, size_t buffer_bytes, rtStream_t stream, void *config,
             void **arguments),
            (function, grid, block, buffer_bytes, stream, config, arguments))
LAUNCH_CALL(aclrtLaunchSIMTKernelWithArgsArray,
            (void *function, dim3 grid, dim3 block, size_t buffer_bytes, rtStream_t stream, void *config,
             void **arguments),
            (function, grid, block, buffer_bytes, stream, config, arguments))
LAUNCH_CALL(rtLaunchSIMTKernelWithHostArgs,
            (void *function, dim3 grid, dim3 block, size_t buffer_bytes, rtStream_t stream, void *config,
             void *arguments, uint32_t bytes, void *holders, uint32_t holder_count),
            (function, grid, block, buffer_bytes, stream, config, arguments, bytes, holders, holder_count))
LAUNCH_CALL(aclrtLaunchSIMTKernelWithHostArgs,
            (void *function, dim3 grid, dim3 block, size_t buffer_bytes, rtStream_t stream, void *config,
             void *arguments, size_t bytes, void *holders, size_t holder_count),
            (function, grid, block, buffer_bytes, stream, config, arguments, bytes, holders, holder_count))
