/* A context takes hundreds of MiB before anything is allocated. The job's first is measured, and the rest cost the
 * same. */
#include "cuda_limiter.h"

#include <stdlib.h>

static struct {
    CUcontext primary; /* while it is charged */
    unsigned retains;
} devices[MAX_SLICES];
static atomic_uint contexts_made;

void count_context(void)
{
    contexts_made++;
}

bool has_had_several_contexts(void)
{
    return contexts_made > 1;
}

struct creation {
    enum { PRIMARY, V2, V3, V4 } call;
    CUcontext *out;
    unsigned flags;
    CUdevice device;
    void *options;
    int count;
};

static CUresult call_driver(struct creation creation)
{
    switch (creation.call) {
    case PRIMARY:
        return DRIVER(cuDevicePrimaryCtxRetain, creation.out, creation.device);
    case V2:
        return DRIVER(cuCtxCreate_v2, creation.out, creation.flags, creation.device);
    case V3:
        return DRIVER(cuCtxCreate_v3, creation.out, creation.options, creation.count, creation.flags, creation.device);
    default:
        return DRIVER(cuCtxCreate_v4, creation.out, creation.options, creation.flags, creation.device);
    }
}

/* An allocation tells us from our neighbours, and freeing it waits for the GPU. So this is done before any work. */
static CUresult create_and_identify(struct creation creation, const struct slice *slice)
{
    CUresult result = call_driver(creation);
    if (result == CUDA_SUCCESS && !host_pid() && DRIVER(cuCtxPushCurrent_v2, *creation.out) == CUDA_SUCCESS) {
        find_host_pid(slice);
        DRIVER(cuCtxPopCurrent_v2, &(CUcontext){0});
    }
    return result;
}

static void keep_newcomers(struct processes *after, const struct processes *before)
{
    unsigned kept = 0;
    for (unsigned at = 0; at < after->count; at++) {
        unsigned old = 0;
        while (old < before->count && before->all[old].pid != after->all[at].pid)
            old++;
        bool may_be_ours = !host_pid() || after->all[at].pid == host_pid();
        if (old == before->count && may_be_ours)
            after->all[kept++] = after->all[at];
    }
    after->count = kept;
}

/* We are among the newcomers, and one that has allocated since can only be larger than a bare context. */
static uint64_t context_bytes(const struct processes *newcomers, CUdevice device)
{
    uint64_t smallest = HUGE_BYTES;
    for (unsigned at = 0; at < newcomers->count; at++)
        if (newcomers->all[at].usedGpuMemory >= 16 * MIB)
            smallest = least(smallest, newcomers->all[at].usedGpuMemory);
    int multiprocessors = 100;
    DRIVER(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    /* Most of a context is stack for every resident thread. That gives a guess for when there is no NVML, and a bound
     * above which the figure must be a neighbour's. */
    uint64_t guess = 4 * MIB * (uint64_t)multiprocessors;
    return smallest <= 128 * MIB + 3 * guess ? smallest : guess;
}

static CUresult create_watching(struct creation creation, const struct slice *slice, uint64_t *bytes)
{
    struct processes *lists = calloc(2, sizeof *lists);
    if (!lists)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct processes *before = &lists[0];
    struct processes *after = &lists[1];
    bool listed = list_processes(slice, before);
    CUresult result = create_and_identify(creation, slice);
    if (result == CUDA_SUCCESS && listed && list_processes(slice, after))
        keep_newcomers(after, before);
    *bytes = context_bytes(after, creation.device);
    free(lists);
    return result;
}

static bool charge_context(const struct slice *slice, uint64_t bytes, struct shortage *shortage)
{
    bool charged = try_charge(slice, bytes);
    if (charged)
        withdraw_wish(&shortage->wish);
    else
        note_shortage(shortage, slice, bytes);
    return charged;
}

static CUresult create_first(struct creation creation, const struct slice *slice, uint64_t *bytes,
                             struct shortage *shortage)
{
    CUresult result = create_watching(creation, slice, bytes);
    if (result != CUDA_SUCCESS)
        return result;
    bool fits = charge_context(slice, *bytes, shortage);
    if (!fits && creation.call == PRIMARY)
        DRIVER(cuDevicePrimaryCtxRelease, creation.device);
    else if (!fits)
        DRIVER(cuCtxDestroy_v2, *creation.out);
    shared(slice)->context_bytes = *bytes;
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult create_charged(struct creation creation, const struct slice *slice, uint64_t *bytes,
                               struct shortage *shortage)
{
    *bytes = shared(slice)->context_bytes;
    if (*bytes == 0) {
        counters_lock_measuring(true);
        *bytes = shared(slice)->context_bytes; /* Another process may have measured it meanwhile. */
        bool first = *bytes == 0;
        CUresult result = first ? create_first(creation, slice, bytes, shortage) : CUDA_SUCCESS;
        counters_lock_measuring(false);
        if (first)
            return result;
    }
    if (!charge_context(slice, *bytes, shortage))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = create_and_identify(creation, slice);
    if (result != CUDA_SUCCESS)
        credit(slice, *bytes);
    return result;
}

static CUresult try_to_create(struct creation creation, const struct slice *slice, struct shortage *shortage)
{
    lock(CONTEXTS_LOCK);
    uint64_t bytes;
    bool exists = creation.call == PRIMARY && devices[slice->index].primary;
    CUresult result = exists ? call_driver(creation) : create_charged(creation, slice, &bytes, shortage);
    if (result == CUDA_SUCCESS && !exists) {
        track((struct tracked){.kind = CONTEXT,
                               .key = (uintptr_t)*creation.out,
                               .bytes = bytes,
                               .slice = slice,
                               .context = *creation.out});
        count_context();
        overhead_add_context(slice, *creation.out);
    }
    if (result == CUDA_SUCCESS && creation.call == PRIMARY) {
        devices[slice->index].primary = *creation.out;
        devices[slice->index].retains++;
    }
    unlock(CONTEXTS_LOCK);
    return result;
}

static CUresult create(struct creation creation)
{
    if (refuses_device(creation.device))
        return CUDA_ERROR_NOT_PERMITTED;
    const struct slice *slice = limiting() ? slice_of(creation.device) : NULL;
    if (!slice)
        return call_driver(creation);
    struct shortage shortage = {0};
    CUresult result;
    do
        result = try_to_create(creation, slice, &shortage);
    while (may_try_again(&shortage, note_refused_context));
    return result;
}

static void ended(CUcontext context)
{
    struct tracked charged;
    bool was_charged = find_tracked(CONTEXT, (uintptr_t)context, &charged);
    release_context(context);
    if (was_charged)
        overhead_forget_context(charged.slice, context);
}

static CUresult end_primary(CUresult (*const *call)(CUdevice), CUdevice device, bool releasing)
{
    const struct slice *slice = limiting() ? slice_of(device) : NULL;
    if (!*call)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!slice)
        return (*call)(device);
    lock(CONTEXTS_LOCK);
    bool ends_it = !releasing || devices[slice->index].retains == 1;
    CUcontext ending = ends_it ? devices[slice->index].primary : NULL;
    meter_forget_context(ending);
    CUresult result = (*call)(device);
    if (result == CUDA_SUCCESS && releasing && devices[slice->index].retains)
        devices[slice->index].retains--;
    if (result == CUDA_SUCCESS && ending) {
        devices[slice->index].primary = NULL;
        ended(ending);
    }
    unlock(CONTEXTS_LOCK);
    return result;
}

static CUresult destroy(CUresult (*const *call)(CUcontext), CUcontext context)
{
    bool is_limiting = limiting(); /* It loads the driver, and so fills in `*call`. */
    if (!*call)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!is_limiting)
        return (*call)(context);
    lock(CONTEXTS_LOCK);
    meter_forget_context(context);
    CUresult result = (*call)(context);
    if (result == CUDA_SUCCESS)
        ended(context);
    unlock(CONTEXTS_LOCK);
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
    return create((struct creation){.call = PRIMARY, .out = out, .device = device});
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device)
{
    return create((struct creation){.call = V2, .out = out, .flags = flags, .device = device});
}

CUresult cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device)
{
    return create((struct creation){
        .call = V3, .out = out, .flags = flags, .device = device, .options = affinity, .count = count});
}

CUresult cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *options, unsigned flags, CUdevice device)
{
    return create((struct creation){.call = V4, .out = out, .flags = flags, .device = device, .options = options});
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return end_primary(&real.cuDevicePrimaryCtxRelease, device, true);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return end_primary(&real.cuDevicePrimaryCtxRelease_v2, device, true);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return end_primary(&real.cuDevicePrimaryCtxReset, device, false);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return end_primary(&real.cuDevicePrimaryCtxReset_v2, device, false);
}

CUresult cuCtxDestroy(CUcontext context)
{
    return destroy(&real.cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return destroy(&real.cuCtxDestroy_v2, context);
}
