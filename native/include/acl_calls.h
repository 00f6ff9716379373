/* The functions of AscendCL that the limiter uses and the simulator serves. Each returns an aclError.
 *
 * Each is a thin layer over a function of ascend_calls.h, and is listed with the same macros. Before CANN 9.2 the layer
 * is a library of its own, so a preloaded library sees both calls. From 9.2 on it is part of libruntime.so, and its
 * calls to the runtime are bound when that is linked.
 */

/* Devices. */
CALL(aclrtGetDeviceCount, (uint32_t *count))
CALL(aclrtSetDevice, (int32_t device))
CALL(aclrtGetDevice, (int32_t *device))
CALL(aclrtResetDevice, (int32_t device))
CALL(aclrtResetDeviceForce, (int32_t device))
CALL(aclrtSynchronizeDevice, (void))
CALL(aclrtSynchronizeDeviceWithTimeout, (int32_t timeout_ms))
CALL(aclrtGetLogicDevIdByUserDevId, (int32_t device, int32_t *logic))
CALL(aclrtCreateContext, (aclrtContext *out, int32_t device))
CALL(aclrtDestroyContext, (aclrtContext context))
CALL(aclrtSetCurrentContext, (aclrtContext context))
CALL(aclrtGetCurrentContext, (aclrtContext *out))

/* Memory. The first and third add 32 bytes to the size, and the first three round it up to a multiple of 32. */
CALL(aclrtMalloc, (void **out, size_t bytes, aclrtMemMallocPolicy policy))
CALL(aclrtMallocAlign32, (void **out, size_t bytes, aclrtMemMallocPolicy policy))
CALL(aclrtMallocCached, (void **out, size_t bytes, aclrtMemMallocPolicy policy))
CALL(aclrtMallocWithCfg, (void **out, size_t bytes, aclrtMemMallocPolicy policy, aclrtMallocConfig *config))
CALL(aclrtMallocForTaskScheduler, (void **out, size_t bytes, aclrtMemMallocPolicy policy, aclrtMallocConfig *config))
CALL(aclrtFree, (void *address))
CALL(aclrtFreeWithDevSync, (void *address))
CALL(aclrtMallocHost, (void **out, size_t bytes))
CALL(aclrtFreeHost, (void *address))
CALL(aclrtMallocPhysical,
     (aclrtDrvMemHandle *out, size_t bytes, const aclrtPhysicalMemProp *properties, uint64_t flags))
CALL(aclrtFreePhysical, (aclrtDrvMemHandle handle))
CALL(aclrtReserveMemAddress, (void **out, size_t bytes, size_t alignment, void *wanted, uint64_t flags))
CALL(aclrtReleaseMemAddress, (void *address))
CALL(aclrtMapMem, (void *address, size_t bytes, size_t offset, aclrtDrvMemHandle handle, uint64_t flags))
CALL(aclrtUnmapMem, (void *address))
CALL(aclrtMemPoolCreate, (aclrtMemPool *out, const aclrtMemPoolProps *properties))
CALL(aclrtMemPoolDestroy, (aclrtMemPool pool))
CALL(aclrtMemPoolSetAttr, (aclrtMemPool pool, aclrtMemPoolAttr attribute, void *value))
CALL(aclrtMemPoolGetAttr, (aclrtMemPool pool, aclrtMemPoolAttr attribute, void *value))
CALL(aclrtMemPoolTrimTo, (aclrtMemPool pool, size_t kept_bytes))
CALL(aclrtMemPoolMallocAsync, (void **out, size_t bytes, aclrtMemPool pool, aclrtStream stream))
CALL(aclrtMemPoolFreeAsync, (void *address, aclrtStream stream))
CALL(aclrtGetMemInfo, (aclrtMemAttr kind, size_t *free_bytes, size_t *total_bytes))
CALL(aclrtMemcpy, (void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind))
CALL(aclrtMemcpyAsync,
     (void *to, size_t room, const void *from, size_t bytes, aclrtMemcpyKind kind, aclrtStream stream))
CALL(aclrtMemset, (void *to, size_t room, int32_t value, size_t bytes))
CALL(aclrtMemsetAsync, (void *to, size_t room, int32_t value, size_t bytes, aclrtStream stream))

/* Streams. */
CALL(aclrtCreateStream, (aclrtStream *out))
CALL(aclrtCreateStreamWithConfig, (aclrtStream *out, uint32_t priority, uint32_t flags))
CALL(aclrtDestroyStream, (aclrtStream stream))
CALL(aclrtDestroyStreamForce, (aclrtStream stream))
CALL(aclrtSynchronizeStream, (aclrtStream stream))
CALL(aclrtSynchronizeStreamWithTimeout, (aclrtStream stream, int32_t timeout_ms))
CALL(aclrtStreamQuery, (aclrtStream stream, aclrtStreamStatus *status))
CALL(aclrtStreamWaitEvent, (aclrtStream stream, aclrtEvent event))
CALL(aclmdlRICaptureBegin, (aclrtStream stream, aclmdlRICaptureMode mode))
CALL(aclmdlRICaptureEnd, (aclrtStream stream, aclmdlRI *out))
CALL(aclmdlRICaptureGetInfo, (aclrtStream stream, aclmdlRICaptureStatus *status, aclmdlRI *model))
CALL(aclmdlRICaptureThreadExchangeMode, (aclmdlRICaptureMode *mode))
CALL(aclmdlRIDestroy, (aclmdlRI model))
CALL(aclmdlRIExecute, (aclmdlRI model, int32_t timeout_ms))

/* Events. */
CALL(aclrtCreateEvent, (aclrtEvent *out))
CALL(aclrtCreateEventWithFlag, (aclrtEvent *out, uint32_t flags))
CALL(aclrtCreateEventExWithFlag, (aclrtEvent *out, uint32_t flags))
CALL(aclrtDestroyEvent, (aclrtEvent event))
CALL(aclrtRecordEvent, (aclrtEvent event, aclrtStream stream))
CALL(aclrtSynchronizeEvent, (aclrtEvent event))
CALL(aclrtQueryEventStatus, (aclrtEvent event, aclrtEventRecordedStatus *status))
CALL(aclrtEventElapsedTime, (float *ms, aclrtEvent start, aclrtEvent end))

/* Kernels. */
CALL(aclrtBinaryLoad, (aclrtBinary binary, aclrtBinHandle *out))
CALL(aclrtBinaryLoadFromData,
     (const void *image, size_t bytes, const aclrtBinaryLoadOptions *options, aclrtBinHandle *out))
CALL(aclrtBinaryUnLoad, (aclrtBinHandle binary))
CALL(aclrtBinaryGetFunction, (aclrtBinHandle binary, const char *name, aclrtFuncHandle *out))
CALL(aclrtKernelArgsInit, (aclrtFuncHandle function, aclrtArgsHandle *out))
CALL(aclrtKernelArgsAppend, (aclrtArgsHandle arguments, void *value, size_t bytes, aclrtParamHandle *out))
CALL(aclrtKernelArgsFinalize, (aclrtArgsHandle arguments))
LAUNCH_CALL(aclrtLaunchKernel,
            (aclrtFuncHandle function, uint32_t blocks, const void *arguments, size_t bytes, aclrtStream stream),
            (function, blocks, arguments, bytes, stream))
LAUNCH_CALL(aclrtLaunchKernelV2,
            (aclrtFuncHandle function, uint32_t blocks, const void *arguments, size_t bytes,
             aclrtLaunchKernelCfg *config, aclrtStream stream),
            (function, blocks, arguments, bytes, config, stream))
LAUNCH_CALL(aclrtLaunchKernelWithConfig,
            (aclrtFuncHandle function, uint32_t blocks, aclrtStream stream, aclrtLaunchKernelCfg *config,
             aclrtArgsHandle arguments, void *reserved),
            (function, blocks, stream, config, arguments, reserved))
LAUNCH_CALL(aclrtLaunchKernelWithHostArgs,
            (aclrtFuncHandle function, uint32_t blocks, aclrtStream stream, aclrtLaunchKernelCfg *config,
             void *arguments, size_t bytes, aclrtPlaceHolderInfo *holders, size_t holder_count),
            (function, blocks, stream, config, arguments, bytes, holders, holder_count))
LAUNCH_CALL(aclrtLaunchKernelWithArgsArray,
            (void *function, uint32_t blocks, aclrtStream stream, aclrtLaunchKernelCfg *config, void **arguments),
            (function, blocks, stream, config, arguments))
LAUNCH_CALL(aclmdlRIExecuteAsync, (aclmdlRI model, aclrtStream stream), (model, stream))
