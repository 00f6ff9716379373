/* The driver functions that the limiter uses and the simulator serves. A test compares them with NVIDIA's headers.
 *
 * Include this after defining:
 *   CALL(base, suffix, since, parameters): the symbol base##suffix, which cuGetProcAddress finds under the name base
 *       from CUDA version `since` on.
 *   STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments): the same, with a _ptsz twin in which the null
 *       stream is the calling thread's own.
 */
CALL(cuInit, , 2000, (unsigned flags))
CALL(cuDriverGetVersion, , 2020, (int *version))
CALL(cuGetErrorName, , 6000, (CUresult error, const char **text))
CALL(cuGetErrorString, , 6000, (CUresult error, const char **text))
CALL(cuGetProcAddress, , 11030, (const char *name, void **out, int version, cuuint64_t flags))
CALL(cuGetProcAddress, _v2, 12000,
     (const char *name, void **out, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status))
CALL(cuDeviceGet, , 2000, (CUdevice *out, int ordinal))
CALL(cuDeviceGetCount, , 2000, (int *count))
CALL(cuDeviceGetName, , 2000, (char *name, int size, CUdevice device))
CALL(cuDeviceGetUuid, , 9020, (CUuuid *uuid, CUdevice device))
CALL(cuDeviceGetUuid, _v2, 11040, (CUuuid *uuid, CUdevice device))
CALL(cuDeviceGetPCIBusId, , 4010, (char *text, int size, CUdevice device))
CALL(cuDeviceGetAttribute, , 2000, (int *value, CUdevice_attribute attribute, CUdevice device))
CALL(cuDeviceTotalMem, _v2, 3020, (size_t *bytes, CUdevice device))
CALL(cuDevicePrimaryCtxRetain, , 7000, (CUcontext *out, CUdevice device))
CALL(cuDevicePrimaryCtxRelease, , 7000, (CUdevice device))
CALL(cuDevicePrimaryCtxRelease, _v2, 11000, (CUdevice device))
CALL(cuDevicePrimaryCtxReset, , 7000, (CUdevice device))
CALL(cuDevicePrimaryCtxReset, _v2, 11000, (CUdevice device))
CALL(cuDevicePrimaryCtxGetState, , 7000, (CUdevice device, unsigned *flags, int *active))
CALL(cuDevicePrimaryCtxSetFlags, _v2, 11000, (CUdevice device, unsigned flags))
CALL(cuCtxCreate, _v2, 3020, (CUcontext *out, unsigned flags, CUdevice device))
CALL(cuCtxCreate, _v3, 11040,
     (CUcontext *out, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device))
CALL(cuCtxCreate, _v4, 12050, (CUcontext *out, CUctxCreateParams *options, unsigned flags, CUdevice device))
CALL(cuCtxDestroy, , 2000, (CUcontext context))
CALL(cuCtxDestroy, _v2, 4000, (CUcontext context))
CALL(cuGreenCtxCreate, , 12040, (CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device, unsigned flags))
CALL(cuGreenCtxDestroy, , 12040, (CUgreenCtx green))
CALL(cuGreenCtxStreamCreate, , 12050, (CUstream *out, CUgreenCtx green, unsigned flags, int priority))
CALL(cuCtxFromGreenCtx, , 12040, (CUcontext *out, CUgreenCtx green))
CALL(cuCtxGetCurrent, , 4000, (CUcontext *out))
CALL(cuCtxSetCurrent, , 4000, (CUcontext context))
CALL(cuCtxPushCurrent, _v2, 4000, (CUcontext context))
CALL(cuCtxPopCurrent, _v2, 4000, (CUcontext *out))
CALL(cuCtxGetDevice, , 2000, (CUdevice *out))
CALL(cuCtxGetDevice, _v2, 13000, (CUdevice *out, CUcontext context))
CALL(cuCtxSynchronize, , 2000, (void))
CALL(cuCtxSynchronize, _v2, 13000, (CUcontext context))
CALL(cuCtxSetLimit, , 3010, (CUlimit limit, size_t value))
CALL(cuCtxGetLimit, , 3010, (size_t *value, CUlimit limit))
CALL(cuLibraryLoadData, , 12000,
     (CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values, unsigned jit_count,
      CUlibraryOption *options, void **values, unsigned count))
CALL(cuLibraryLoadFromFile, , 12000,
     (CUlibrary *out, const char *path, CUjit_option *jit_options, void **jit_values, unsigned jit_count,
      CUlibraryOption *options, void **values, unsigned count))
CALL(cuLibraryGetModule, , 12000, (CUmodule *out, CUlibrary library))
CALL(cuLibraryGetKernel, , 12000, (CUkernel *out, CUlibrary library, const char *name))
CALL(cuLibraryUnload, , 12000, (CUlibrary library))
CALL(cuKernelGetFunction, , 12000, (CUfunction *out, CUkernel kernel))
CALL(cuFuncGetAttribute, , 2020, (int *value, CUfunction_attribute attribute, CUfunction function))
CALL(cuModuleLoad, , 2000, (CUmodule *out, const char *path))
CALL(cuModuleLoadFatBinary, , 2000, (CUmodule *out, const void *image))
CALL(cuModuleLoadData, , 2000, (CUmodule *out, const void *image))
CALL(cuModuleLoadDataEx, , 2010,
     (CUmodule *out, const void *image, unsigned count, CUjit_option *options, void **values))
CALL(cuModuleGetFunction, , 2000, (CUfunction *out, CUmodule module, const char *name))
CALL(cuModuleUnload, , 2000, (CUmodule module))
CALL(cuMemGetInfo, _v2, 3020, (size_t *free_bytes, size_t *total_bytes))
CALL(cuMemAlloc, _v2, 3020, (CUdeviceptr *out, size_t bytes))
CALL(cuMemAllocPitch, _v2, 3020, (CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element))
CALL(cuMemAllocManaged, , 6000, (CUdeviceptr *out, size_t bytes, unsigned flags))
CALL(cuMemFree, _v2, 3020, (CUdeviceptr address))
CALL(cuMemAllocHost, _v2, 3020, (void **out, size_t bytes))
CALL(cuMemHostAlloc, , 2020, (void **out, size_t bytes, unsigned flags))
CALL(cuMemHostRegister, _v2, 6050, (void *address, size_t bytes, unsigned flags))
CALL(cuMemHostGetDevicePointer, _v2, 3020, (CUdeviceptr *out, void *address, unsigned flags))
CALL(cuMemFreeHost, , 2000, (void *address))
CALL(cuPointerGetAttribute, , 4000, (void *out, CUpointer_attribute attribute, CUdeviceptr address))
CALL(cuMemcpyHtoD, _v2, 3020, (CUdeviceptr to, const void *from, size_t bytes))
CALL(cuMemcpyDtoH, _v2, 3020, (void *to, CUdeviceptr from, size_t bytes))
CALL(cuMemcpyDtoD, _v2, 3020, (CUdeviceptr to, CUdeviceptr from, size_t bytes))
CALL(cuMemcpyPeer, , 4000,
     (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes))
CALL(cuDeviceCanAccessPeer, , 4000, (int *can, CUdevice device, CUdevice peer))
CALL(cuCtxEnablePeerAccess, , 4000, (CUcontext peer, unsigned flags))
CALL(cuCtxDisablePeerAccess, , 4000, (CUcontext peer))
CALL(cuMemsetD8, _v2, 3020, (CUdeviceptr to, unsigned char value, size_t bytes))
CALL(cuArrayCreate, _v2, 3020, (CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape))
CALL(cuArray3DCreate, _v2, 3020, (CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape))
CALL(cuArrayDestroy, , 2000, (CUarray array))
CALL(cuMipmappedArrayCreate, , 5000, (CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels))
CALL(cuMipmappedArrayDestroy, , 5000, (CUmipmappedArray array))
CALL(cuMemGetAllocationGranularity, , 10020,
     (size_t *bytes, const CUmemAllocationProp *where, CUmemAllocationGranularity_flags option))
CALL(cuMemAddressReserve, , 10020,
     (CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr hint, unsigned long long flags))
CALL(cuMemAddressFree, , 10020, (CUdeviceptr address, size_t bytes))
CALL(cuMemCreate, , 10020,
     (CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *where, unsigned long long flags))
CALL(cuMemRelease, , 10020, (CUmemGenericAllocationHandle handle))
CALL(cuMemRetainAllocationHandle, , 11000, (CUmemGenericAllocationHandle *out, void *address))
CALL(cuMemMap, , 10020,
     (CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags))
CALL(cuMemUnmap, , 10020, (CUdeviceptr address, size_t bytes))
CALL(cuMemSetAccess, , 10020, (CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count))
CALL(cuDeviceGetDefaultMemPool, , 11020, (CUmemoryPool *out, CUdevice device))
CALL(cuDeviceGetMemPool, , 11020, (CUmemoryPool *out, CUdevice device))
CALL(cuDeviceSetMemPool, , 11020, (CUdevice device, CUmemoryPool pool))
CALL(cuMemPoolCreate, , 11020, (CUmemoryPool *out, const CUmemPoolProps *where))
CALL(cuMemPoolDestroy, , 11020, (CUmemoryPool pool))
CALL(cuMemPoolTrimTo, , 11020, (CUmemoryPool pool, size_t keep))
CALL(cuMemPoolGetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attribute, void *value))
CALL(cuMemPoolSetAttribute, , 11020, (CUmemoryPool pool, CUmemPool_attribute attribute, void *value))
STREAM_CALL(cuMemAllocAsync, , 11020, 11020, (CUdeviceptr *out, size_t bytes, CUstream stream), (out, bytes, stream))
STREAM_CALL(cuMemAllocFromPoolAsync, , 11020, 11020,
            (CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream), (out, bytes, pool, stream))
STREAM_CALL(cuMemFreeAsync, , 11020, 11020, (CUdeviceptr address, CUstream stream), (address, stream))
CALL(cuStreamCreate, , 2000, (CUstream *out, unsigned flags))
CALL(cuStreamCreateWithPriority, , 5050, (CUstream *out, unsigned flags, int priority))
CALL(cuStreamDestroy, , 2000, (CUstream stream))
CALL(cuStreamDestroy, _v2, 4000, (CUstream stream))
STREAM_CALL(cuStreamGetCtx, , 9020, 9020, (CUstream stream, CUcontext *out), (stream, out))
STREAM_CALL(cuStreamGetCtx, _v2, 12050, 12050, (CUstream stream, CUcontext *out, CUgreenCtx *green),
            (stream, out, green))
STREAM_CALL(cuStreamQuery, , 2000, 7000, (CUstream stream), (stream))
STREAM_CALL(cuStreamSynchronize, , 2000, 7000, (CUstream stream), (stream))
STREAM_CALL(cuStreamWaitEvent, , 3020, 7000, (CUstream stream, CUevent event, unsigned flags), (stream, event, flags))
STREAM_CALL(cuStreamWaitValue32, _v2, 11070, 11070,
            (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags), (stream, address, value, flags))
STREAM_CALL(cuStreamBeginCapture, , 10000, 10000, (CUstream stream), (stream))
STREAM_CALL(cuStreamBeginCapture, _v2, 10010, 10010, (CUstream stream, CUstreamCaptureMode mode), (stream, mode))
STREAM_CALL(cuStreamBeginCaptureToGraph, , 12030, 12030,
            (CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
             CUstreamCaptureMode mode),
            (stream, graph, after, edges, count, mode))
STREAM_CALL(cuStreamEndCapture, , 10000, 10000, (CUstream stream, CUgraph *out), (stream, out))
STREAM_CALL(cuStreamIsCapturing, , 10000, 10000, (CUstream stream, CUstreamCaptureStatus *status), (stream, status))
CALL(cuThreadExchangeStreamCaptureMode, , 10010, (CUstreamCaptureMode *mode))
CALL(cuEventCreate, , 2000, (CUevent *out, unsigned flags))
CALL(cuEventDestroy, _v2, 4000, (CUevent event))
STREAM_CALL(cuEventRecord, , 2000, 7000, (CUevent event, CUstream stream), (event, stream))
CALL(cuEventQuery, , 2000, (CUevent event))
CALL(cuEventSynchronize, , 2000, (CUevent event))
CALL(cuEventElapsedTime, , 2000, (float *ms, CUevent start, CUevent end))
CALL(cuEventElapsedTime, _v2, 12080, (float *ms, CUevent start, CUevent end))
STREAM_CALL(cuLaunchKernel, , 4000, 7000,
            (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
             unsigned shared, CUstream stream, void **values, void **extra),
            (function, gx, gy, gz, bx, by, bz, shared, stream, values, extra))
STREAM_CALL(cuLaunchKernelEx, , 11060, 11060,
            (const CUlaunchConfig *config, CUfunction function, void **values, void **extra),
            (config, function, values, extra))
STREAM_CALL(cuLaunchCooperativeKernel, , 9000, 9000,
            (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
             unsigned shared, CUstream stream, void **values),
            (function, gx, gy, gz, bx, by, bz, shared, stream, values))
CALL(cuLaunchCooperativeKernelMultiDevice, , 9000, (CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags))
CALL(cuLaunch, , 2000, (CUfunction function))
CALL(cuLaunchGrid, , 2000, (CUfunction function, int width, int height))
CALL(cuLaunchGridAsync, , 2000, (CUfunction function, int width, int height, CUstream stream))
CALL(cuGraphCreate, , 10000, (CUgraph *out, unsigned flags))
CALL(cuGraphDestroy, , 10000, (CUgraph graph))
CALL(cuGraphAddKernelNode, _v2, 12000,
     (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel))
CALL(cuGraphAddMemAllocNode, , 11040,
     (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *allocation))
CALL(cuGraphAddMemFreeNode, , 11040,
     (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUdeviceptr address))
CALL(cuGraphGetNodes, , 10000, (CUgraph graph, CUgraphNode *nodes, size_t *count))
CALL(cuGraphNodeGetType, , 10000, (CUgraphNode node, CUgraphNodeType *type))
CALL(cuGraphMemAllocNodeGetParams, , 11040, (CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *allocation))
CALL(cuGraphMemFreeNodeGetParams, , 11040, (CUgraphNode node, CUdeviceptr *address))
CALL(cuGraphInstantiate, , 10000, (CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size))
CALL(cuGraphInstantiate, _v2, 11000, (CUgraphExec *out, CUgraph graph, CUgraphNode *failed, char *log, size_t size))
CALL(cuGraphInstantiateWithFlags, , 11040, (CUgraphExec *out, CUgraph graph, unsigned long long flags))
STREAM_CALL(cuGraphInstantiateWithParams, , 12000, 12000,
            (CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options), (out, graph, options))
STREAM_CALL(cuGraphUpload, , 11010, 11010, (CUgraphExec exec, CUstream stream), (exec, stream))
STREAM_CALL(cuGraphLaunch, , 10000, 10000, (CUgraphExec exec, CUstream stream), (exec, stream))
CALL(cuGraphExecDestroy, , 10000, (CUgraphExec exec))
CALL(cuDeviceGetGraphMemAttribute, , 11040, (CUdevice device, CUgraphMem_attribute attribute, void *value))
CALL(cuDeviceGraphMemTrim, , 11040, (CUdevice device))
#undef CALL
#undef STREAM_CALL
