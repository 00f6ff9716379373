/* The functions of Huawei's libruntime.so that the limiter uses and the simulator serves. Each returns an rtError_t.
 *
 * Include this after defining:
 *   CALL(name, parameters)
 *   LAUNCH_CALL(name, parameters, arguments): one that puts a kernel or a model on its parameter `stream`.
 */

/* Devices. A device's number is its place in ASCEND_RT_VISIBLE_DEVICES, or without that its logic id. */
CALL(rtGetDeviceCount, (int32_t *count))
CALL(rtSetDevice, (int32_t device))
CALL(rtGetDevice, (int32_t *device))
CALL(rtDeviceReset, (int32_t device))
CALL(rtDeviceResetForce, (int32_t device))
CALL(rtDeviceSynchronize, (void))
CALL(rtDeviceSynchronizeWithTimeout, (int32_t timeout_ms))
CALL(rtGetDevicePhyIdByIndex, (uint32_t device, uint32_t *physical))
CALL(rtGetLogicDevIdByUserDevId, (int32_t device, int32_t *logic))
CALL(rtGetSocVersion, (char *name, uint32_t size))
CALL(rtCtxCreate, (rtContext_t *out, uint32_t flags, int32_t device))
CALL(rtCtxCreateEx, (rtContext_t *out, uint32_t flags, int32_t device))
CALL(rtCtxDestroy, (rtContext_t context))
CALL(rtCtxDestroyEx, (rtContext_t context))
CALL(rtCtxSetCurrent, (rtContext_t context))
CALL(rtCtxGetCurrent, (rtContext_t *out))
CALL(rtCtxGetCurrentDefaultStream, (rtStream_t *out))

/* Memory. */
CALL(rtMalloc, (void **out, uint64_t bytes, rtMemType_t type, uint16_t module))
CALL(rtMallocCached, (void **out, uint64_t bytes, rtMemType_t type, uint16_t module))
CALL(rtMemAlloc, (void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise advice, rtMallocConfig_t *config))
CALL(rtsMalloc, (void **out, uint64_t bytes, rtMallocPolicy policy, rtMallocAdvise advice, rtMallocConfig_t *config))
CALL(rtMemAllocManaged, (void **out, uint64_t bytes, uint32_t flags, uint16_t module))
CALL(rtDvppMalloc, (void **out, uint64_t bytes, uint16_t module))
CALL(rtDvppMallocWithFlag, (void **out, uint64_t bytes, uint32_t flags, uint16_t module))
CALL(rtFree, (void *address))
CALL(rtsFree, (void *address))
CALL(rtFreeWithDevSync, (void *address))
CALL(rtDvppFree, (void *address))
CALL(rtMemFreeManaged, (void *address))
CALL(rtMallocHost, (void **out, uint64_t bytes, uint16_t module))
CALL(rtFreeHost, (void *address))
CALL(rtMallocPhysical, (rtDrvMemHandle *out, size_t bytes, rtDrvMemProp_t *properties, uint64_t flags))
CALL(rtFreePhysical, (rtDrvMemHandle handle))
CALL(rtsMemMallocPhysical, (rtMemHandle *out, size_t bytes, rtMallocPolicy policy, rtMallocConfig_t *config))
CALL(rtsMemFreePhysical, (rtMemHandle *handle))
CALL(rtReserveMemAddress, (void **out, size_t bytes, size_t alignment, void *wanted, uint64_t flags))
CALL(rtReleaseMemAddress, (void *address))
CALL(rtMapMem, (void *address, size_t bytes, size_t offset, rtDrvMemHandle handle, uint64_t flags))
CALL(rtUnmapMem, (void *address))
CALL(rtMemPoolCreate, (rtMemPool_t *out, const rtMemPoolProps *properties))
CALL(rtMemPoolDestroy, (rtMemPool_t pool))
CALL(rtMemPoolSetAttr, (rtMemPool_t pool, rtMemPoolAttr attribute, void *value))
CALL(rtMemPoolGetAttr, (rtMemPool_t pool, rtMemPoolAttr attribute, void *value))
CALL(rtMemPoolTrimTo, (rtMemPool_t pool, uint64_t kept_bytes))
CALL(rtMemPoolMallocAsync, (void **out, uint64_t bytes, rtMemPool_t pool, rtStream_t stream))
CALL(rtMemPoolFreeAsync, (void *address, rtStream_t stream))
CALL(rtMemGetInfo, (size_t *free_bytes, size_t *total_bytes))
CALL(rtMemGetInfoEx, (rtMemInfoType_t kind, size_t *free_bytes, size_t *total_bytes))
CALL(rtsMemGetInfo, (rtMemInfoType kind, size_t *free_bytes, size_t *total_bytes))
CALL(rtMemcpy, (void *to, uint64_t room, const void *from, uint64_t bytes, rtMemcpyKind_t kind))
CALL(rtMemcpyAsync, (void *to, uint64_t room, const void *from, uint64_t bytes, rtMemcpyKind_t kind, rtStream_t stream))
CALL(rtMemset, (void *to, uint64_t room, uint32_t value, uint64_t bytes))
CALL(rtMemsetAsync, (void *to, uint64_t room, uint32_t value, uint64_t bytes, rtStream_t stream))

/* Streams. The null stream is the current context's default one. */
CALL(rtStreamCreate, (rtStream_t *out, int32_t priority))
CALL(rtStreamCreateWithFlags, (rtStream_t *out, int32_t priority, uint32_t flags))
CALL(rtStreamGetFlags, (rtStream_t stream, uint32_t *flags))
CALL(rtStreamDestroy, (rtStream_t stream))
CALL(rtStreamDestroyForce, (rtStream_t stream))
CALL(rtStreamSynchronize, (rtStream_t stream))
CALL(rtStreamSynchronizeWithTimeout, (rtStream_t stream, int32_t timeout_ms))
CALL(rtStreamQuery, (rtStream_t stream))
CALL(rtStreamWaitEvent, (rtStream_t stream, rtEvent_t event))
CALL(rtsValueWait, (const void *address, uint64_t value, uint32_t comparison, rtStream_t stream))
CALL(rtStreamBeginCapture, (rtStream_t stream, rtStreamCaptureMode mode))
CALL(rtStreamEndCapture, (rtStream_t stream, rtModel_t *out))
CALL(rtStreamGetCaptureInfo, (rtStream_t stream, rtStreamCaptureStatus *status, rtModel_t *model))
CALL(rtThreadExchangeCaptureMode, (rtStreamCaptureMode *mode))
CALL(rtModelDestroy, (rtModel_t model))
CALL(rtsModelExecute, (rtModel_t model, int32_t timeout_ms))

/* Events. */
CALL(rtEventCreate, (rtEvent_t *out))
CALL(rtEventCreateWithFlag, (rtEvent_t *out, uint32_t flags))
CALL(rtEventCreateExWithFlag, (rtEvent_t *out, uint32_t flags))
CALL(rtEventDestroy, (rtEvent_t event))
CALL(rtEventRecord, (rtEvent_t event, rtStream_t stream))
CALL(rtEventSynchronize, (rtEvent_t event))
CALL(rtEventQuery, (rtEvent_t event))
CALL(rtEventQueryStatus, (rtEvent_t event, rtEventStatus_t *status))
CALL(rtEventElapsedTime, (float *ms, rtEvent_t start, rtEvent_t end))

/* Kernels. */
CALL(rtDevBinaryRegister, (const rtDevBinary_t *binary, void **out))
CALL(rtRegisterAllKernel, (const rtDevBinary_t *binary, void **out))
CALL(rtDevBinaryUnRegister, (void *binary))
CALL(rtFunctionRegister,
     (void *binary, const void *stub, const char *stub_name, const void *kernel_name, uint32_t mode))
CALL(rtBinaryLoadWithoutTilingKey, (const void *image, uint64_t bytes, rtBinHandle *out))
CALL(rtsBinaryLoadFromData, (const void *image, uint64_t bytes, const rtLoadBinaryConfig_t *config, rtBinHandle *out))
CALL(rtBinaryUnLoad, (rtBinHandle binary))
CALL(rtsFuncGetByName, (rtBinHandle binary, const char *name, rtFuncHandle *out))
CALL(rtsKernelArgsInit, (rtFuncHandle function, rtArgsHandle *out))
CALL(rtsKernelArgsAppend, (rtArgsHandle arguments, void *value, size_t bytes, rtParaHandle *out))
CALL(rtsKernelArgsFinalize, (rtArgsHandle arguments))
CALL(rtCreateLaunchArgs, (size_t bytes, size_t host_bytes, size_t host_count, void *arguments, rtLaunchArgsHandle *out))
CALL(rtDestroyLaunchArgs, (rtLaunchArgsHandle arguments))
LAUNCH_CALL(rtKernelLaunch,
            (const void *stub, uint32_t blocks, void *arguments, uint32_t bytes, rtSmDesc_t *cache, rtStream_t stream),
            (stub, blocks, arguments, bytes, cache, stream))
LAUNCH_CALL(rtKernelLaunchWithFlag,
            (const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             uint32_t flags),
            (stub, blocks, arguments, cache, stream, flags))
LAUNCH_CALL(rtKernelLaunchWithFlagV2,
            (const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             uint32_t flags, const rtTaskCfgInfo_t *config),
            (stub, blocks, arguments, cache, stream, flags, config))
LAUNCH_CALL(rtVectorCoreKernelLaunch,
            (const void *stub, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             uint32_t flags, const rtTaskCfgInfo_t *config),
            (stub, blocks, arguments, cache, stream, flags, config))
LAUNCH_CALL(rtKernelLaunchWithHandle,
            (void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             const void *info),
            (binary, key, blocks, arguments, cache, stream, info))
LAUNCH_CALL(rtKernelLaunchWithHandleV2,
            (void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             const rtTaskCfgInfo_t *config),
            (binary, key, blocks, arguments, cache, stream, config))
LAUNCH_CALL(rtVectorCoreKernelLaunchWithHandle,
            (void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *arguments, rtSmDesc_t *cache, rtStream_t stream,
             const rtTaskCfgInfo_t *config),
            (binary, key, blocks, arguments, cache, stream, config))
LAUNCH_CALL(rtLaunchKernelByFuncHandle,
            (rtFuncHandle function, uint32_t blocks, rtLaunchArgsHandle arguments, rtStream_t stream),
            (function, blocks, arguments, stream))
LAUNCH_CALL(rtLaunchKernelByFuncHandleV2,
            (rtFuncHandle function, uint32_t blocks, rtLaunchArgsHandle arguments, rtStream_t stream,
             const rtTaskCfgInfo_t *config),
            (function, blocks, arguments, stream, config))
LAUNCH_CALL(rtLaunchKernelByFuncHandleV3,
            (rtFuncHandle function, uint32_t blocks, const rtArgsEx_t *arguments, rtStream_t stream,
             const rtTaskCfgInfo_t *config),
            (function, blocks, arguments, stream, config))
LAUNCH_CALL(rtsLaunchKernelWithConfig,
            (rtFuncHandle function, uint32_t blocks, rtStream_t stream, rtKernelLaunchCfg_t *config,
             rtArgsHandle arguments, void *reserved),
            (function, blocks, stream, config, arguments, reserved))
LAUNCH_CALL(rtsLaunchKernelWithDevArgs,
            (rtFuncHandle function, uint32_t blocks, rtStream_t stream, rtKernelLaunchCfg_t *config,
             const void *arguments, uint32_t bytes, void *reserved),
            (function, blocks, stream, config, arguments, bytes, reserved))
LAUNCH_CALL(rtsLaunchKernelWithHostArgs,
            (rtFuncHandle function, uint32_t blocks, rtStream_t stream, rtKernelLaunchCfg_t *config, void *arguments,
             uint32_t bytes, rtPlaceHolderInfo_t *holders, uint32_t holder_count),
            (function, blocks, stream, config, arguments, bytes, holders, holder_count))
LAUNCH_CALL(rtLaunchKernelWithArgsArray,
            (void *function, uint32_t blocks, rtStream_t stream, rtKernelLaunchCfg_t *config, void **arguments),
            (function, blocks, stream, config, arguments))
LAUNCH_CALL(rtAicpuKernelLaunchWithFlag,
            (const rtKernelLaunchNames_t *names, uint32_t blocks, const rtArgsEx_t *arguments, rtSmDesc_t *cache,
             rtStream_t stream, uint32_t flags),
            (names, blocks, arguments, cache, stream, flags))
LAUNCH_CALL(rtAicpuKernelLaunchExWithArgs,
            (uint32_t type, const char *name, uint32_t blocks, const rtAicpuArgsEx_t *arguments, rtSmDesc_t *cache,
             rtStream_t stream, uint32_t flags),
            (type, name, blocks, arguments, cache, stream, flags))
LAUNCH_CALL(rtCpuKernelLaunchWithFlag,
            (const void *library, const void *name, uint32_t blocks, const rtArgsEx_t *arguments, rtSmDesc_t *cache,
             rtStream_t stream, uint32_t flags),
            (library, name, blocks, arguments, cache, stream, flags))
LAUNCH_CALL(rtsLaunchCpuKernel,
            (rtFuncHandle function, uint32_t blocks, rtStream_t stream, const rtKernelLaunchCfg_t *config,
             rtCpuKernelArgs_t *arguments),
            (function, blocks, stream, config, arguments))
LAUNCH_CALL(rtModelExecute, (rtModel_t model, rtStream_t stream, uint32_t flags), (model, stream, flags))
LAUNCH_CALL(rtModelExecuteSync, (rtModel_t model, rtStream_t stream, uint32_t flags, int32_t timeout_ms),
            (model, stream, flags, timeout_ms))
LAUNCH_CALL(rtsModelExecuteAsync, (rtModel_t model, rtStream_t stream), (model, stream))
