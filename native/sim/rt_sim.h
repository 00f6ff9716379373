/* What the files of the simulated libruntime.so share. One lock covers a process's objects. */
#ifndef SIM_RT_SIM_H
#define SIM_RT_SIM_H

#include "ascend_abi.h"
#include "engine.h"
#include "npu_access.h"
#include "waits.h"

#define CALL(name, parameters) EXPORT rtError_t name parameters;
#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#include "ascend_calls.h"
#undef CALL
#undef LAUNCH_CALL

#define HUGE_PAGE_BYTES (2 * MIB)
enum { QUEUE_DEPTH = 2048, NO_TIMEOUT = -1 };

enum kind { DEAD, CONTEXT, STREAM, EVENT, MODEL, BINARY, FUNCTION, ARGUMENTS, BLOCK, PHYSICAL, POOL };
enum behaviour { RETURNS, BURNS, MEETS }; /* of a kernel */
enum source { PLAIN, MANAGED, ON_HOST, POOLED, RESERVED };

/* The time of a chip's cores. */
struct work {
    struct wait wait; /* which comes first */
    uint64_t ns;
};

/* A chip, as this process has it open. */
struct device {
    struct sim_npu *npu;
    int logic_id;
    struct channel channel;
    uint64_t launches, launch_ends[QUEUE_DEPTH];
    struct object *marked[SIM_MARKS]; /* the event that waits on each mark */
    struct object *primary;
    unsigned retains;
    struct waits waits;
};

/* What any handle points to. Dead ones are reused, so a stale handle may come to mean something else. */
struct object {
    enum kind kind;
    struct object *next, *next_dead;
    struct object *parent; /* whose end is also this object's */
    struct device *device; /* likewise, when the process's last context on it ends */
    uint64_t bytes;        /* of the device's memory, which go back when the object ends */
    void *owned;           /* freed when the object ends */
    size_t owned_bytes;
    union {
        struct {
            struct object *default_stream;
        } context;
        struct {
            uint32_t flags;
            uint64_t work_ns;
            struct object *capture;
        } stream;
        struct {
            int is_timed, may_be_captured, is_recorded;
            uint64_t work_ns, mark, time;
            struct object *capture;
        } event;
        struct {
            size_t count;          /* of the works in `owned` */
            struct object *origin; /* the stream that is capturing it */
            rtStreamCaptureMode mode;
            pthread_t thread;
            int is_invalidated;
        } model;
        struct {
            enum behaviour behaviour;
            const void *stub;
            struct object *arguments;
        } function;
        struct {
            const void *borrowed; /* the caller's own, in place of `owned` */
        } arguments;
        struct {
            enum source source;
            char *start;
            uint64_t size;
        } block;
        struct {
            unsigned references;
        } physical;
        struct {
            uint64_t used, most, threshold;
        } pool;
    };
};

extern struct object *all_objects;
#define EACH_OBJECT(name) for (struct object *name = all_objects; name; name = name->next)

rtError_t enter(void);
void leave(rtError_t *entered);
/* Holds the lock until the function returns. */
#define LOCKED                                                                                                         \
    __attribute__((cleanup(leave))) rtError_t entered = enter();                                                       \
    REQUIRE(entered == RT_ERROR_NONE, entered)
#define REQUIRE(condition, error)                                                                                      \
    if (!(condition))                                                                                                  \
    return error
#define VALID(condition) REQUIRE(condition, ACL_ERROR_RT_PARAM_INVALID)
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        rtError_t tried = (call);                                                                                      \
        REQUIRE(tried == RT_ERROR_NONE, tried);                                                                        \
    } while (0)
#define WITH(name, handle, kind)                                                                                       \
    VALID(handle);                                                                                                     \
    struct object *name = as(handle, kind);                                                                            \
    REQUIRE(name, ACL_ERROR_RT_INVALID_HANDLE)
#define WITH_CONTEXT(name)                                                                                             \
    struct object *name = current_context();                                                                           \
    REQUIRE(name, ACL_ERROR_RT_CONTEXT_NULL)
#define WITH_DEVICE(name, number)                                                                                      \
    struct device *name = device_at(number);                                                                           \
    REQUIRE(name, ACL_ERROR_RT_INVALID_DEVICEID)
/* A stream to put work on, which must be the current context's. */
#define WITH_OWN_STREAM(name, handle)                                                                                  \
    struct object *name;                                                                                               \
    TRY(find_stream(handle, &name));                                                                                   \
    REQUIRE(name->parent == current_context(), ACL_ERROR_RT_STREAM_CONTEXT)

/* rt_objects.c */
struct object *new_object(enum kind kind, struct object *parent, struct device *device);
void end_object(struct object *object);
/* Ends it, and first those whose parent it is. */
void end_family(struct object *object);
struct object *as(const void *handle, enum kind kind);
rtError_t take_memory(struct object *object, uint64_t bytes);
/* Lets other threads in while it waits, so objects may have ended by then. Returns 0 if the time ran out. */
int wait_for(struct device *device, uint64_t work_ns, int32_t timeout_ms);

/* rt_devices.c */
rtError_t readiness(void);
struct device *device_at(int32_t number);

/* rt_contexts.c */
struct object *current_context(void);

/* rt_blocks.c */
rtError_t new_block(enum source source, struct device *device, uint64_t size, struct object **out);
/* The block that has all of these bytes, or NULL. */
struct object *block_over(const void *address, uint64_t size);
/* The block from `source` that starts here, or NULL. */
struct object *block_at(const void *address, enum source source);
void release_block(struct object *block);

/* rt_pools.c */
void return_to_pool(struct object *block);
/* Each pool gives back what it holds above its threshold, as it does whenever the process waits for the device. */
void shrink_pools(void);

/* rt_streams.c */
rtError_t find_stream(rtStream_t handle, struct object **out);
/* Puts work on a stream, or in the model that it is capturing. Returns at once unless the queue is full. */
rtError_t enqueue(struct object *stream, struct work work);
/* Waits until the device has done this much of the process's work. */
rtError_t finish(struct device *device, uint64_t work_ns, int32_t timeout_ms);
int has_finished(struct device *device, uint64_t work_ns);

/* rt_models.c */
void add_to_model(struct object *model, struct work work);
rtError_t forbid_during_capture(void);

#endif
