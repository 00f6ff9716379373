/* The part of the limiter that hooks Ascend's runtime (rt*) and AscendCL (aclrt*). docs/soft-limiter.md has the rules.
 */
#ifndef ASCEND_LIMITER_H
#define ASCEND_LIMITER_H

#include "ascend_abi.h"
#include "limiter.h"

/* A hook declares its function's type again, so it can't compile with other parameters than these lists have. */
#define CALL(name, parameters) typedef rtError_t name##_function parameters;
#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#include "acl_calls.h"
#include "ascend_calls.h"
#undef CALL
#undef LAUNCH_CALL

/* runtime.c: the functions that the limiter calls for itself. Each is NULL where the runtime is too old to have it. */
#define OWN_CALLS(LISTED)                                                                                              \
    LISTED(rtGetDevice)                                                                                                \
    LISTED(rtGetDeviceCount)                                                                                           \
    LISTED(rtGetDevicePhyIdByIndex)                                                                                    \
    LISTED(rtDeviceReset)                                                                                              \
    LISTED(rtCtxDestroyEx)                                                                                             \
    LISTED(rtCtxGetCurrent)                                                                                            \
    LISTED(rtCtxSetCurrent)                                                                                            \
    LISTED(rtMemPoolGetAttr)                                                                                           \
    LISTED(rtMemPoolTrimTo)                                                                                            \
    LISTED(rtStreamQuery)                                                                                              \
    LISTED(rtStreamGetFlags)                                                                                           \
    LISTED(rtStreamGetCaptureInfo)                                                                                     \
    LISTED(rtEventCreateExWithFlag)                                                                                    \
    LISTED(rtEventRecord)                                                                                              \
    LISTED(rtEventQueryStatus)
struct runtime {
#define FIELD(name) name##_function *name;
    OWN_CALLS(FIELD)
#undef FIELD
};
extern struct runtime runtime;
#define RUNTIME(name, ...) (runtime.name ? runtime.name(__VA_ARGS__) : ACL_ERROR_RT_FEATURE_NOT_SUPPORT)
/* As `struct vendor` has them. */
void *ascend_export_named(const char *name);
void *ascend_hook_for(const char *name, void **original);

/* devices.c */
/* The grant has no soft slice, and nothing is wrong with it. */
bool npus_are_left_alone(void);
/* NULL, with a message, for a chip that the job may not use. A call that names it then returns `refusal_of`. */
const struct slice *npu_slice_of(int32_t device);
rtError_t refusal_of(int32_t device);
/* False for a thread with no device, whose call the runtime will refuse by itself. */
bool current_device(int32_t *device);
const struct slice *current_npu_slice(void);
int npu_number_of(const struct slice *slice);

/* memory.c. An allocation is charged before the runtime is asked, and credited after it has let go. */
/* The device that an allocation names, or else the thread's. */
bool device_for(const rtMallocConfig_t *config, int32_t *device);
/* Fills in the item. Follow with `finish_allocation` if it returns RT_ERROR_NONE. */
rtError_t begin_allocation(struct tracked *item, enum kind kind, int32_t device, uint64_t bytes);
rtError_t finish_allocation(struct tracked item, rtError_t result, void *const *key);

/* pools.c */
void settle_npu_pools(const struct slice *slice);
bool charge_trimming_pools(const struct slice *slice, uint64_t bytes);
/* Passes a freed block's charge on to its pool. False if there is no such pool. */
bool return_to_pool(const struct tracked *block);
void forget_npu_pools(const struct slice *slice);

/* overhead.c: memory that the runtime takes unasked. */
/* For a chip that the process has just opened. False if that has taken more than the job has room for. */
bool charge_for_opening(const struct slice *slice);
void settle_npu_overhead(const struct slice *slice);
void settle_before_allocating(const struct slice *slice, uint64_t bytes);
void settle_after_synchronizing(void);
void forget_npu_overhead(const struct slice *slice);
void npu_overhead_after_fork(void);

/* dcmi.c. The first takes the loader's lock, and the second gives false until it has succeeded. */
void find_chip_in_dcmi(const struct slice *slice);
bool read_npu_usage(const struct slice *slice, uint64_t *bytes);

/* stream_hooks.c. Launches into such a stream are only written down, to be run with a model. */
bool runs_nothing(rtStream_t stream);

/* vendor.c. A call that returns only once its work is done counts as a launch into this stream of its thread's. */
extern char blocking_calls;
void end_blocking_call(void);

#endif
