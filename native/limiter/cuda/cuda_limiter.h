/* The part of the limiter that hooks CUDA's driver and NVML. */
#ifndef CUDA_LIMITER_H
#define CUDA_LIMITER_H

#include "cuda_abi.h"
#include "limiter.h"
#include "nvml_abi.h"

#define CALL(base, suffix, since, parameters) EXPORT CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    EXPORT CUresult base##suffix parameters;                                                                           \
    EXPORT CUresult base##suffix##_ptsz parameters;
#include "cuda_calls.h"

/* driver.c: the real driver's functions, NULL where it is too old to have one. */
struct driver {
#define CALL(base, suffix, since, parameters) CUresult(*base##suffix) parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    CUresult(*base##suffix) parameters;                                                                                \
    CUresult(*base##suffix##_ptsz) parameters;
#include "cuda_calls.h"
};
struct driver_call {
    const char *symbol, *base;
    int since;
    bool per_thread;
    size_t offset;
};
extern struct driver real;
extern const struct driver_call driver_calls[];
#define DRIVER(name, ...) (real.name ? real.name(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)
bool load_driver(bool even_if_unused);
void *function_in(const struct driver *table, const struct driver_call *call);
/* Lets this thread make calls that would otherwise break a stream capture. Pass the result back to undo it. */
CUstreamCaptureMode swap_capture_mode(CUstreamCaptureMode mode);
bool is_capturing(CUstream stream);
static inline bool is_default_stream(CUstream stream)
{
    return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}
/* The null stream of a _ptsz call, as the plain calls spell it. */
static inline CUstream own_default(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* lookup.c: as `struct vendor` has them. */
void *cuda_export_named(const char *name);
void *cuda_hook_for(const char *name, void **original);

/* start.c */
extern atomic_bool unmetered; /* launches can go straight to the driver */
bool limiting(void);
bool stepped_aside(void);
/* True, with a message, for a GPU that exists and is not the job's. */
bool refuses_device(CUdevice device);
/* NULL for a device outside the grant, and for a thread with no context. */
const struct slice *slice_of(CUdevice device);
const struct slice *current_slice(void);
const struct slice *slice_of_context(CUcontext context);
CUdevice ordinal_of(const struct slice *slice);

/* pools.c and graphs.c */
bool try_charge(const struct slice *slice, uint64_t bytes);
/* Like `try_charge`, but a failure is noted as a refusal. */
bool charge(const struct slice *slice, uint64_t bytes);
/* Charges for memory that the driver is about to take. If it returns true, follow with `end_moving`. */
bool charge_moving(const struct slice *slice, uint64_t bytes);
void settle_pools(void);
/* Brings the pools' charges and then the overhead's up to date. Returns the bytes by which that has grown. */
uint64_t settle_overhead(const struct slice *slice);
CUresult with_graph_memory(const struct tracked *exec, CUresult (*call)(CUgraphExec, CUstream), CUstream stream);
CUresult run_graph(CUresult (*call)(CUgraphExec, CUstream), CUgraphExec exec, CUstream stream);

/* nvml.c: what NVML tells a process about a GPU's others. Its process ids are the host's. */
enum { MAX_PROCESSES = 256 };
struct processes {
    unsigned count;
    nvmlProcessInfo_t all[MAX_PROCESSES];
};
bool list_processes(const struct slice *slice, struct processes *out);
unsigned read_samples(const struct slice *slice, uint64_t after_us, nvmlProcessUtilizationSample_t *out, unsigned room);
/* False also if NVML can't say. */
bool gpu_is_idle(const struct slice *slice);
void *nvml_hook(const char *name, void **real_function);

/* host_pid.c: this process's id in NVML's lists, or 0 if that isn't known. */
unsigned host_pid(void);
/* Call it with a new context current, before the program can use that. */
void find_host_pid(const struct slice *slice);
bool listed_bytes(const struct processes *list, unsigned pid, uint64_t *bytes);
void host_pid_after_fork(void);

/* overhead.c and modules.c: memory that the driver takes unasked. */
bool overhead_is_due(const struct slice *slice, uint64_t wanted_bytes);
/* For `settle_overhead`, under POOLS_LOCK. */
uint64_t measure_overhead(const struct slice *slice);
/* Has the next allocation or synchronisation measure it. A kernel may need `stack_bytes` for each thread. */
void expect_overhead(const struct slice *slice, uint64_t stack_bytes);
void expect_overhead_anywhere(uint64_t stack_bytes);
/* False if the current context's has just grown past the limit. */
bool overhead_fits(void);
void overhead_add_context(const struct slice *slice, CUcontext handle);
void overhead_forget_context(const struct slice *slice, CUcontext handle);
void overhead_after_fork(void);

/* samples.c: corrects the meter with NVML's samples, where it can't see for itself. */
struct census;
struct share sampled_share(const struct slice *slice, uint64_t busy_ns, bool may_miss_work, const struct census *census,
                           uint64_t now);

/* contexts.c and green_contexts.c */
void count_context(void);
bool has_had_several_contexts(void);
/* For a green context's stream, it is that context and not the primary one. */
bool context_of_stream(CUstream stream, CUcontext *out);

#endif
