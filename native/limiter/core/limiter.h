/* The limiter: preloaded into a job, it holds CUDA programs to their grant. docs/limiter.md says how and why. */
#ifndef LIMITER_H
#define LIMITER_H

#include "common.h"
#include "cuda_abi.h"
#include "nvml_abi.h"
#include "old_glibc.h"

#include <stdatomic.h>
#include <stdbool.h>

/* A sanitizer's runtime calls the loader before it can run instrumented code. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

enum { MAX_SLICES = 32, UUID_TEXT = 41 };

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
typedef void *dlsym_function(void *, const char *);
typedef void *dlopen_function(const char *, int);
dlsym_function *real_dlsym(void);
dlopen_function *real_dlopen(void);
bool load_driver(bool even_if_unused);
void *function_in(const struct driver *table, const struct driver_call *call);
/* Lets this thread make calls that would otherwise break a stream capture. Pass the result back to undo it. */
CUstreamCaptureMode swap_capture_mode(CUstreamCaptureMode mode);
bool is_capturing(CUstream stream);
/* The null stream of a _ptsz call, as the plain calls spell it. */
static inline CUstream own_default(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* lookup.c */
/* NULL if it needs none. `original` becomes the function that the hook stands for, if its library is loaded. */
void *hook_for(const char *name, void **original);

/* deepbind.c */
void cover_deep_libraries(void);

/* locks.c: taken in this order, and all held across fork. */
enum lock { CONTEXTS_LOCK, POOLS_LOCK, POLLING_LOCK, METER_LOCK, TRACKED_LOCK, COUNTERS_LOCK, SETUP_LOCK, LOCK_COUNT };
void lock(enum lock which);
void unlock(enum lock which);
void guard_forks(void);
bool try_byte(int fd, long at);
bool byte_is_held(int fd, long at);
bool lock_byte(int fd, long at);
void unlock_byte(int fd, long at);

/* files.c: on failure these return -1 or NULL, and set errno. */
int open_counters(void);
/* The job's private file for locks, or the counters where it has none. */
int open_locks(int counters_fd);
/* Maps a file, made this long if it is shorter, once every page has its space on the disk. */
void *map_reserved(int fd, size_t bytes);
/* Opens only a plain file that every user can write already, and creates nothing. */
int open_board(void);

/* grant.c */
enum policy { HARD, BURST, OFF };
struct slice {
    char uuid[UUID_TEXT];
    unsigned index, cores;
    uint64_t memory_bytes;
};
struct grant {
    const char *problem; /* NULL if it was read */
    enum policy policy;
    bool capped, takes_turns; /* on any of its GPUs */
    bool is_mig;              /* Its GPUs are MIG instances, which the hardware limits, so it has no slices. */
    unsigned count;
    struct slice slices[MAX_SLICES];
};
const struct grant *grant(void);
const struct slice *slice_with_uuid(const char *uuid);
bool is_capped(const struct slice *slice);
/* It has a cap, or has none and must make way for neighbours that do. */
bool takes_turns(const struct slice *slice);
bool path_beside_library(char *path, size_t size, const char *name);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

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

/* counters.c: what all of a job's processes share. */
struct shared_slice {
    _Atomic uint64_t paid_until, context_bytes, peak_bytes, refusals;
};
bool counters_open(void);
struct shared_slice *shared(const struct slice *slice);
uint64_t job_id(void);
bool counters_charge(const struct slice *slice, uint64_t bytes, bool even_over_limit);
void credit(const struct slice *slice, uint64_t bytes);
/* Overhead can take what the job holds past its limit. `used_bytes` stops at the limit. */
uint64_t held_bytes(const struct slice *slice);
uint64_t used_bytes(const struct slice *slice);
/* True for one caller in each run of the job. `run` tells the runs apart, and is never 0. */
bool counters_first_to_tell(uint64_t run);
struct own_charges {
    uint64_t held_bytes, ever_bytes; /* this process's now, and the sum of all that it has been charged */
};
struct own_charges own_charges(const struct slice *slice);
void counters_lock_measuring(bool locked);
void counters_after_fork(void);

/* refusals.c: for when the limit has the last word, and not for a charge that will be tried again. */
void note_refusal(const struct slice *slice, uint64_t bytes);
void note_refused_context(const struct slice *slice, uint64_t bytes);
void note_refused_overhead(const struct slice *slice, uint64_t grown_bytes);
/* Overhead that can't be refused has taken the job past its limit. */
void note_overrun(const struct slice *slice, uint64_t grown_bytes);

/* tracked.c: what this process has been charged for. */
enum kind { ADDRESS, ARRAY, HANDLE, MAPPING, CONTEXT, GREEN_CONTEXT, EXEC };
struct tracked {
    enum kind kind;
    uint64_t key, bytes;
    const struct slice *slice;
    CUcontext context;  /* whose end releases it */
    uint64_t handle;    /* of a mapping */
    int references;     /* to a handle, mappings included */
    bool leaves_memory; /* an exec that doesn't free all it allocates */
    struct tracked *next;
};
void track(struct tracked item);
bool find_tracked(enum kind kind, uint64_t key, struct tracked *out);
bool untrack(enum kind kind, uint64_t key, struct tracked *out);
void count_reference(uint64_t handle, int change);
void release_context(CUcontext context);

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
/* Around the time in which bytes are charged, and the driver may or may not hold them. */
void begin_moving(const struct slice *slice, uint64_t bytes);
void end_moving(const struct slice *slice, uint64_t bytes);
void overhead_add_context(const struct slice *slice, CUcontext handle);
void overhead_forget_context(const struct slice *slice, CUcontext handle);
void overhead_after_fork(void);

/* compute.h has the rest of the meter. */
void meter_forget_context(CUcontext context);
void meter_after_fork(void);

/* contexts.c and green_contexts.c */
void count_context(void);
bool has_had_several_contexts(void);
/* For a green context's stream, it is that context and not the primary one. */
bool context_of_stream(CUstream stream, CUcontext *out);

#endif
