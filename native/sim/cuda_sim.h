/* What the files of the simulated libcuda.so.1 share. One lock covers a process's objects. */
#ifndef SIM_CUDA_H
#define SIM_CUDA_H

#include "cuda_abi.h"
#include "engine.h"
#include "waits.h"

#define CALL(base, suffix, since, parameters) EXPORT CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    EXPORT CUresult base##suffix parameters;                                                                           \
    EXPORT CUresult base##suffix##_ptsz parameters;
#include "cuda_calls.h"

#define PAGE_BYTES (2 * MIB)
enum { DRIVER_VERSION = 13000, QUEUE_DEPTH = 1024 };

enum kind {
    DEAD,
    CONTEXT,
    MODULE,
    FUNCTION,
    STREAM,
    EVENT,
    GRAPH,
    NODE,
    EXEC,
    POOL,
    ARRAY,
    PHYSICAL,
    RANGE,
    LIBRARY,
    LIBRARY_KERNEL
};
enum source { PLAIN, POOLED, GRAPH_OWNED, MAPPED };

/* Device time, and what it adds to each counter. */
struct work {
    uint64_t ns;
    double amounts[SIM_COUNTERS];
    struct wait wait; /* which comes first */
};

struct shape {
    unsigned gx, gy, gz, bx, by, bz;
};

struct device {
    struct sim_gpu *gpu;
    struct channel channel;
    uint64_t launches, launch_ends[QUEUE_DEPTH];
    struct object *marked[SIM_MARKS]; /* the event that waits on each mark */
    struct object *primary, *default_pool, *current_pool;
    unsigned retains;
    uint64_t peers; /* a bit for each device whose memory this one may reach */
    uint64_t graph_reserved, graph_used;
    struct waits waits;
};

/* What any handle points to. Dead ones are reused, so a stale handle may come to mean something else. */
struct object {
    enum kind kind;
    struct object *next, *next_dead;
    struct object *context; /* whose end is also this object's */
    struct device *device;
    uint64_t bytes; /* of the device's memory, which go back when the object ends */
    void *owned;    /* freed when the object ends */
    union {
        struct {
            int active, is_green;
        } ctx;
        struct {
            int burns, meets;
            double units[SIM_COUNTERS];
        } function;
        struct {
            unsigned flags;
            int is_green;
            uint64_t work_ns;
            struct object *capture;
        } stream;
        struct {
            unsigned flags;
            int recorded, captured;
            uint64_t work_ns, mark, time;
            struct object *capture;
        } event;
        struct {
            size_t count;          /* of the nodes in `owned` */
            struct object *origin; /* the stream that is capturing it */
            CUstreamCaptureMode mode;
            pthread_t thread;
            int invalidated;
        } graph;
        struct {
            CUgraphNodeType type;
            struct work work;
            struct object *range;
        } node;
        struct {
            size_t count;
            int waits;
            struct work work;
        } exec;
        struct {
            uint64_t used, threshold;
            int destroyed;
        } pool;
        struct {
            unsigned references;
        } physical;
        struct {
            uint64_t serial, loaded_bytes;
            struct object *library;
        } module; /* and a library's kernel */
        struct {
            enum source source;
            char *start;
            uint64_t size;
            struct object *from;
            int live, is_managed;
        } range;
    };
};

extern struct object *all_objects;
extern _Thread_local int per_thread_default_stream;

CUresult enter(void);
void leave(CUresult *entered);
/* Holds the lock until the function returns. */
#define LOCKED                                                                                                         \
    __attribute__((cleanup(leave))) CUresult entered = enter();                                                        \
    REQUIRE(entered == CUDA_SUCCESS, entered)
#define REQUIRE(condition, error)                                                                                      \
    if (!(condition))                                                                                                  \
    return error
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult tried = (call);                                                                                       \
        REQUIRE(tried == CUDA_SUCCESS, tried);                                                                         \
    } while (0)
#define WITH(name, handle, kind)                                                                                       \
    struct object *name = as((void *)(handle), kind);                                                                  \
    REQUIRE(name, CUDA_ERROR_INVALID_HANDLE)
#define WITH_CONTEXT(name)                                                                                             \
    struct object *name = current_context();                                                                           \
    REQUIRE(name, CUDA_ERROR_INVALID_CONTEXT)
#define WITH_DEVICE(name, ordinal)                                                                                     \
    struct device *name = device_at(ordinal);                                                                          \
    REQUIRE(name, CUDA_ERROR_INVALID_DEVICE)
#define WITH_STREAM(name, handle)                                                                                      \
    struct object *name;                                                                                               \
    TRY(find_stream(handle, 1, &name))

/* cuda_objects.c */
struct object *new_object(enum kind kind, struct object *context, struct device *device);
void end_object(struct object *object);
struct object *as(void *handle, enum kind kind);
CUresult take_memory(struct object *object, uint64_t bytes);
void wait_for(struct device *device, uint64_t work_ns);

/* cuda_device.c */
CUresult readiness(void);
struct device *device_at(CUdevice ordinal);
CUdevice ordinal_of(const struct device *device);

/* cuda_contexts.c */
struct object *current_context(void);

/* cuda_memory.c */
CUresult new_range(enum source source, struct device *device, uint64_t size, struct object **out);
struct object *range_over(CUdeviceptr address, uint64_t size);
struct object *range_at(CUdeviceptr address);
void release_range(struct object *range);
CUresult free_range(CUdeviceptr address);

/* cuda_overhead.c. A module or function that can't be loaded is ended. */
void reset_limits(struct object *context);
CUresult load_module(struct object *module);
CUresult load_function(struct object *function, struct object *module, const char *entry);
CUresult prepare_launch(const struct object *function);

/* cuda_pools.c */
void shrink_pool(struct object *pool, uint64_t keep);
void shrink_pools(void);

/* cuda_streams.c */
CUresult find_stream(CUstream handle, int invalidating, struct object **out);
CUresult forbid_during_capture(void);
CUresult submit(struct device *device, const struct work *work);
CUresult enqueue(struct object *stream, const struct work *work);

/* cuda_waits.c */
/* From the parameters of a kernel whose name starts with `meet`. */
CUresult meeting_of(void **values, struct wait *out);

/* cuda_launch.c */
CUresult kernel_work(CUfunction function, struct shape shape, void **values, void **extra, struct work *work);

/* cuda_ptx.c */
const char *find_entry(const char *ptx, const char *name);
void weigh_kernel(const char *entry, double units[SIM_COUNTERS]);

/* cuda_cubin.c */
int is_cubin(const void *image);
/* Its kernels, as PTX with empty bodies. The caller frees it. */
CUresult cubin_entries(const void *image, const struct sim_gpu *gpu, char **ptx);

/* cuda_graphs.c */
struct object *add_node(struct object *graph, CUgraphNodeType type, const struct work *work, struct object *range);

#endif
