/* The types of Huawei's runtime (libruntime.so) and of AscendCL (libascendcl.so) that we use or simulate. */
#ifndef ASCEND_ABI_H
#define ASCEND_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int32_t rtError_t;
typedef int aclError;

/* Both layers return these. */
enum {
    RT_ERROR_NONE = 0,
    ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_REPEAT_INITIALIZE = 100002,
    ACL_ERROR_REPEAT_FINALIZE = 100037,
    ACL_ERROR_RT_PARAM_INVALID = 107000,
    ACL_ERROR_RT_INVALID_DEVICEID = 107001,
    ACL_ERROR_RT_CONTEXT_NULL = 107002,
    ACL_ERROR_RT_STREAM_CONTEXT = 107003,
    ACL_ERROR_RT_MODEL_CONTEXT = 107004,
    ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID = 107006,
    ACL_ERROR_RT_INVALID_MEMORY_TYPE = 107016,
    ACL_ERROR_RT_INVALID_HANDLE = 107017,
    ACL_ERROR_RT_STREAM_UNJOINED = 107025,
    ACL_ERROR_RT_MODEL_CAPTURED = 107026,
    ACL_ERROR_RT_STREAM_CAPTURED = 107027,
    ACL_ERROR_RT_EVENT_CAPTURED = 107028,
    ACL_ERROR_RT_STREAM_NOT_CAPTURED = 107029,
    ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT = 107030,
    ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT = 107031,
    ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000,
    ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
    ACL_ERROR_RT_NO_DEVICE = 207004,
    ACL_ERROR_RT_NO_PERMISSION = 207006,
    ACL_ERROR_RT_INTERNAL_ERROR = 507000,
    ACL_ERROR_RT_STREAM_NOT_COMPLETE = 507004,
    ACL_ERROR_RT_EVENT_NOT_COMPLETE = 507006,
    ACL_ERROR_RT_CONTEXT_RELEASE_ERROR = 507007,
    ACL_ERROR_RT_LOST_HEARTBEAT = 507010,
    ACL_ERROR_RT_KERNEL_LOOKUP = 507027,
    ACL_ERROR_RT_KERNEL_DUPLICATE = 507028,
    ACL_ERROR_RT_DEV_SETUP_ERROR = 507033,
    ACL_ERROR_RT_STREAM_SYNC_TIMEOUT = 507046,
    ACL_ERROR_RT_EVENT_SYNC_TIMEOUT = 507047,
    ACL_ERROR_RT_DRV_INTERNAL_ERROR = 507899,
    ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED = 507903,
};

/* Handles. An AscendCL handle is the runtime's own. */
typedef void *rtContext_t, *rtStream_t, *rtEvent_t, *rtModel_t, *rtMemPool_t, *rtDrvMemHandle, *rtMemHandle;
typedef void *rtBinHandle, *rtFuncHandle, *rtArgsHandle, *rtParaHandle, *rtLaunchArgsHandle;
typedef void *aclrtContext, *aclrtStream, *aclrtEvent, *aclmdlRI, *aclrtMemPool, *aclrtDrvMemHandle;
typedef void *aclrtBinary, *aclrtBinHandle, *aclrtFuncHandle, *aclrtArgsHandle, *aclrtParamHandle;

/* Structures that are only passed on. */
typedef struct rtSmDesc_t rtSmDesc_t;
typedef struct rtTaskCfgInfo_t rtTaskCfgInfo_t;
typedef struct rtKernelLaunchCfg_t rtKernelLaunchCfg_t, aclrtLaunchKernelCfg;
typedef struct rtPlaceHolderInfo_t rtPlaceHolderInfo_t, aclrtPlaceHolderInfo;
typedef struct rtLoadBinaryConfig_t rtLoadBinaryConfig_t, aclrtBinaryLoadOptions;

/* Memory. rtMalloc's type is a kind of memory in its low bits, and above them a policy for the size of pages. */
typedef uint32_t rtMemType_t;
enum {
    RT_MEMORY_DEFAULT = 0,
    RT_MEMORY_ATTACH_GLOBAL = 0x1, /* for rtMemAllocManaged */
    RT_MEMORY_HBM = 0x2,
    RT_MEMORY_DDR = 0x4,
    RT_MEMORY_HOST = 0x81,
    RT_MEMORY_POLICY_HUGE_PAGE_FIRST = 0x400,
    RT_MEMORY_POLICY_HUGE_PAGE_ONLY = 0x800,
    RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY = 0x1000,
    RT_MEMORY_POLICY_HUGE_PAGE_FIRST_P2P = 0x2000,
    RT_MEMORY_POLICY_HUGE_PAGE_ONLY_P2P = 0x4000,
    RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY_P2P = 0x8000,
    RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY = 0x10000,
    RT_MEMORY_POLICY_HUGE1G_PAGE_ONLY_P2P = 0x20000,
};

/* The same policies by number, in a value's low byte. */
typedef enum {
    RT_MEM_MALLOC_HUGE_FIRST,
    RT_MEM_MALLOC_HUGE_ONLY,
    RT_MEM_MALLOC_NORMAL_ONLY,
    RT_MEM_MALLOC_HUGE_FIRST_P2P,
    RT_MEM_MALLOC_HUGE_ONLY_P2P,
    RT_MEM_MALLOC_NORMAL_ONLY_P2P,
    RT_MEM_MALLOC_HUGE1G_ONLY,
    RT_MEM_MALLOC_HUGE1G_ONLY_P2P,
} rtMallocPolicy,
    aclrtMemMallocPolicy;

static inline rtMemType_t type_of_policy(unsigned policy)
{
    return policy <= RT_MEM_MALLOC_HUGE1G_ONLY_P2P ? RT_MEMORY_POLICY_HUGE_PAGE_FIRST << policy : RT_MEMORY_DEFAULT;
}

enum { RT_MEM_MALLOC_ATTR_DEVICE_ID = 2 };

typedef struct {
    uint32_t attr;
    union {
        uint32_t deviceId;
        uint8_t rsv[8];
    } value;
} rtMallocAttribute_t;

typedef struct {
    rtMallocAttribute_t *attrs;
    size_t numAttrs;
} rtMallocConfig_t, aclrtMallocConfig;

typedef enum { RT_MEM_ADVISE_NONE, RT_MEM_ADVISE_DVPP, RT_MEM_ADVISE_TS, RT_MEM_ADVISE_CACHED } rtMallocAdvise;

/* The values between the last two are narrower kinds, such as a chip's huge pages alone. */
typedef enum {
    RT_MEMORYINFO_DDR = 0,
    RT_MEMORYINFO_HBM = 1,
    RT_MEMORYINFO_HBM_HUGE = 4,
    RT_MEMORYINFO_P2P_HUGE1G = 17,
} rtMemInfoType_t,
    rtMemInfoType, aclrtMemAttr;

/* Also the values of `side`, below. */
enum { ACL_MEM_LOCATION_TYPE_HOST = 0, ACL_MEM_LOCATION_TYPE_DEVICE = 1, ACL_MEM_LOCATION_TYPE_HOST_NUMA = 4 };

typedef struct {
    uint32_t side, devid, module_id, pg_type, mem_type;
    uint64_t reserve;
} rtDrvMemProp_t;

typedef struct {
    uint32_t side, devId, handleType;
    size_t maxSize;
    uint64_t reserve;
} rtMemPoolProps;

typedef struct {
    uint32_t id, type;
} aclrtMemLocation;

typedef struct {
    uint32_t handleType, allocationType;
    aclrtMemAttr memAttr;
    aclrtMemLocation location;
    uint64_t reserve;
} aclrtPhysicalMemProp;

typedef struct {
    uint32_t allocType, handleType;
    aclrtMemLocation location;
    size_t maxSize;
    unsigned char reserved[32];
} aclrtMemPoolProps;

typedef enum {
    rtMemPoolAttrReleaseThreshold = 4,
    rtMemPoolAttrReservedMemCurrent = 5,
    rtMemPoolAttrUsedMemCurrent = 7,
} rtMemPoolAttr,
    aclrtMemPoolAttr;

typedef enum {
    RT_MEMCPY_HOST_TO_HOST,
    RT_MEMCPY_HOST_TO_DEVICE,
    RT_MEMCPY_DEVICE_TO_HOST,
    RT_MEMCPY_DEVICE_TO_DEVICE,
} rtMemcpyKind_t,
    aclrtMemcpyKind;

/* Streams and events. Only an event with RT_EVENT_TIME_LINE records a time, and rtEventCreate makes one. */
enum { RT_EVENT_DDSYNC_NS = 0x1, RT_EVENT_STREAM_MARK = 0x2, RT_EVENT_DDSYNC = 0x4, RT_EVENT_TIME_LINE = 0x8 };

enum { RT_STREAM_FORBIDDEN_DEFAULT = 0x10 }; /* rtModelExecute on such a stream waits for the model's end */

typedef enum { RT_EVENT_INIT, RT_EVENT_RECORDED } rtEventStatus_t, aclrtEventRecordedStatus;
typedef enum { ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY } aclrtStreamStatus;

typedef enum {
    RT_STREAM_CAPTURE_STATUS_NONE,
    RT_STREAM_CAPTURE_STATUS_ACTIVE,
    RT_STREAM_CAPTURE_STATUS_INVALIDATED,
} rtStreamCaptureStatus,
    aclmdlRICaptureStatus;

typedef enum {
    RT_STREAM_CAPTURE_MODE_GLOBAL,
    RT_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    RT_STREAM_CAPTURE_MODE_RELAXED,
} rtStreamCaptureMode,
    aclmdlRICaptureMode;

/* Kernels. */
typedef struct {
    uint32_t x, y, z;
} dim3;

enum {
    RT_DEV_BINARY_MAGIC_ELF = 0x43554245,
    RT_DEV_BINARY_MAGIC_ELF_AICPU = 0x41415243,
    RT_DEV_BINARY_MAGIC_ELF_AIVEC = 0x41415246,
    RT_DEV_BINARY_MAGIC_ELF_AICUBE = 0x41494343,
};

typedef struct {
    uint32_t magic, version;
    const void *data;
    uint64_t length;
} rtDevBinary_t;

typedef struct {
    void *args, *hostInputInfoPtr;
    uint32_t argsSize, tilingAddrOffset, tilingDataOffset;
    uint16_t hostInputInfoNum;
    uint8_t hasTiling, isNoNeedH2DCopy, reserved[4];
} rtArgsEx_t;

typedef struct {
    void *args, *hostInputInfoPtr, *kernelOffsetInfoPtr;
    uint32_t argsSize;
    uint16_t hostInputInfoNum, kernelOffsetInfoNum;
    uint32_t soNameAddrOffset, kernelNameAddrOffset;
    bool isNoNeedH2DCopy;
    uint16_t timeout;
    uint8_t reserved;
} rtAicpuArgsEx_t;

typedef struct {
    rtAicpuArgsEx_t baseArgs;
    size_t cpuParamHeadOffset;
    uint32_t rsv[4];
} rtCpuKernelArgs_t;

typedef struct {
    const char *soName, *kernelName, *opName;
} rtKernelLaunchNames_t;

#endif
