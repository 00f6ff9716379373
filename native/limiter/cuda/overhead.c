/* Overhead is memory that the driver takes for a process unasked: stacks, the device heap, the printf buffer, code and
 * instantiated graphs. It is measured, as NVML's figure for the process less all else that the process is charged for.
 * It is never less than what the contexts' limits imply, which holds room for a heap that the driver has yet to make,
 * and is all that there is to go by without NVML. */
#include "cuda_limiter.h"

#include <stdlib.h>

#define INTERVAL_NS SECOND
enum { LIMITS = CU_LIMIT_MALLOC_HEAP_SIZE + 1 };

struct context {
    CUcontext handle;
    size_t initial[LIMITS], limits[LIMITS]; /* The initial ones are part of what the context itself is charged. */
    struct context *next;
};

/* What isn't atomic is under POOLS_LOCK. */
static struct overhead {
    _Atomic uint64_t due_at;
    _Atomic uint64_t stack_bytes, deepest_stack_bytes; /* each thread's at the last look, and what a kernel will need */
    struct context *_Atomic contexts;
    uint64_t charged_bytes, resident_threads;
} overheads[MAX_SLICES];

static struct context *find_context(const struct overhead *overhead, CUcontext handle)
{
    struct context *context = overhead->contexts;
    while (context && context->handle != handle)
        context = context->next;
    return context;
}

static struct context *current_context(const struct overhead *overhead)
{
    CUcontext handle = NULL;
    DRIVER(cuCtxGetCurrent, &handle);
    return find_context(overhead, handle);
}

/* Every thread that the GPU can hold at once has a stack. */
static uint64_t bytes_for_limit(const struct overhead *overhead, const struct context *context, CUlimit limit,
                                uint64_t value)
{
    uint64_t bytes = minus(value, context->initial[limit]);
    if (limit == CU_LIMIT_STACK_SIZE)
        bytes = times(bytes, overhead->resident_threads);
    return round_up(bytes, 2 * MIB);
}

static uint64_t implied_by_limits(struct overhead *overhead)
{
    struct context *current = current_context(overhead);
    if (current && DRIVER(cuCtxGetLimit, &current->limits[CU_LIMIT_STACK_SIZE], CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS)
        overhead->stack_bytes = current->limits[CU_LIMIT_STACK_SIZE];
    uint64_t total = 0;
    for (const struct context *context = overhead->contexts; context; context = context->next)
        for (unsigned limit = 0; limit < LIMITS; limit++)
            total += bytes_for_limit(overhead, context, (CUlimit)limit, context->limits[limit]);
    return total;
}

static bool read_usage(const struct slice *slice, uint64_t *bytes)
{
    struct processes list;
    return list_processes(slice, &list) && listed_bytes(&list, host_pid(), bytes);
}

uint64_t measure_overhead(const struct slice *slice)
{
    struct overhead *overhead = &overheads[slice->index];
    overhead->due_at = clock_ns(CLOCK_MONOTONIC_COARSE) + INTERVAL_NS;
    uint64_t bytes = implied_by_limits(overhead);
    uint64_t old_bytes = overhead->charged_bytes;
    if (overhead->contexts && host_pid())
        bytes = most(bytes, measure_excess(slice, old_bytes, read_usage));
    if (bytes <= old_bytes)
        credit(slice, old_bytes - bytes);
    else if (!counters_charge(slice, bytes - old_bytes, true))
        return 0;
    overhead->charged_bytes = bytes;
    return minus(bytes, old_bytes);
}

/* Launches are too frequent to look at, so their effect on the stack is looked for here, while one is expected. */
static bool stack_has_grown(const struct overhead *overhead)
{
    size_t bytes;
    return overhead->deepest_stack_bytes > overhead->stack_bytes &&
           DRIVER(cuCtxGetLimit, &bytes, CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS && bytes > overhead->stack_bytes;
}

bool overhead_is_due(const struct slice *slice, uint64_t wanted_bytes)
{
    const struct overhead *overhead = &overheads[slice->index];
    if (!overhead->contexts)
        return false;
    return wanted_bytes >= LARGE_BYTES || clock_ns(CLOCK_MONOTONIC_COARSE) >= overhead->due_at ||
           stack_has_grown(overhead);
}

void expect_overhead(const struct slice *slice, uint64_t stack_bytes)
{
    struct overhead *overhead = &overheads[slice->index];
    uint64_t deepest = overhead->deepest_stack_bytes;
    while (stack_bytes > deepest &&
           !atomic_compare_exchange_weak(&overhead->deepest_stack_bytes, &deepest, stack_bytes))
        ;
    overhead->due_at = 0;
}

void overhead_add_context(const struct slice *slice, CUcontext handle)
{
    struct context *context = calloc(1, sizeof *context);
    if (!context || DRIVER(cuCtxPushCurrent_v2, handle) != CUDA_SUCCESS) {
        free(context);
        return;
    }
    context->handle = handle;
    for (unsigned limit = 0; limit < LIMITS; limit++) {
        DRIVER(cuCtxGetLimit, &context->initial[limit], (CUlimit)limit);
        context->limits[limit] = context->initial[limit];
    }
    DRIVER(cuCtxPopCurrent_v2, &handle);
    int multiprocessors = 0;
    int threads = 0;
    DRIVER(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal_of(slice));
    DRIVER(cuDeviceGetAttribute, &threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, ordinal_of(slice));

    struct overhead *overhead = &overheads[slice->index];
    lock(POOLS_LOCK);
    context->next = overhead->contexts;
    overhead->contexts = context;
    overhead->resident_threads = (uint64_t)multiprocessors * (uint64_t)threads;
    overhead->due_at = 0;
    unlock(POOLS_LOCK);
}

void overhead_forget_context(const struct slice *slice, CUcontext handle)
{
    struct overhead *overhead = &overheads[slice->index];
    lock(POOLS_LOCK);
    struct context *first = overhead->contexts;
    struct context **link = &first;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct context *ended = *link;
    if (ended)
        *link = ended->next;
    overhead->contexts = first;
    unlock(POOLS_LOCK);
    free(ended);
    settle_overhead(slice);
}

/* The parent's memory is not the child's. */
void overhead_after_fork(void)
{
    for (struct overhead *overhead = overheads; overhead < overheads + MAX_SLICES; overhead++) {
        overhead->contexts = NULL;
        overhead->charged_bytes = 0;
    }
    host_pid_after_fork();
}

static uint64_t growth_for_limit(struct overhead *overhead, CUlimit limit, uint64_t value)
{
    lock(POOLS_LOCK);
    const struct context *context = current_context(overhead);
    uint64_t growth = 0;
    if (context)
        growth = minus(bytes_for_limit(overhead, context, limit, value),
                       bytes_for_limit(overhead, context, limit, context->limits[limit]));
    unlock(POOLS_LOCK);
    return growth;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    const struct slice *slice = limiting() ? current_slice() : NULL;
    if (!slice)
        return DRIVER(cuCtxSetLimit, limit, value);
    struct overhead *overhead = &overheads[slice->index];
    bool is_sized = (unsigned)limit < LIMITS;
    settle_overhead(slice);
    uint64_t growth = is_sized ? growth_for_limit(overhead, limit, value) : 0;
    if (growth && !charge_moving(slice, growth))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER(cuCtxSetLimit, limit, value); /* It waits for the GPU, so no lock is held. */

    lock(POOLS_LOCK);
    struct context *context = current_context(overhead);
    if (context && is_sized && result == CUDA_SUCCESS)
        context->limits[limit] = value;
    overhead->charged_bytes += growth;
    end_moving(slice, growth);
    unlock(POOLS_LOCK);
    settle_overhead(slice);
    return result;
}
