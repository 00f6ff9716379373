/* Follows which chips the process has open. Memory belongs to no context: all of it goes back when the chip's last
 * context ends. The primary one ends once each rtSetDevice has had its reset. */
#include "gates.h"

/* Under CONTEXTS_LOCK, which is never held across a call: the runtime may wait in one for a thread that makes another.
 */
static struct chip {
    unsigned sets, created_contexts;
    _Atomic rtContext_t primary;
} chips[MAX_SLICES];

enum use { SET, ALL_SETS, CREATED_CONTEXT };

/* Returns whether it is the first. It is counted before the call, so that no other thread takes the chip for closed. */
static bool add_use(const struct slice *slice, enum use use)
{
    struct chip *chip = &chips[slice->index];
    lock(CONTEXTS_LOCK);
    bool is_first = !chip->sets && !chip->created_contexts;
    if (use == SET)
        chip->sets++;
    else
        chip->created_contexts++;
    unlock(CONTEXTS_LOCK);
    return is_first;
}

static void drop_use(const struct slice *slice, enum use use)
{
    struct chip *chip = &chips[slice->index];
    lock(CONTEXTS_LOCK);
    if (use == CREATED_CONTEXT)
        chip->created_contexts--;
    else
        chip->sets = use == SET ? (unsigned)minus(chip->sets, 1) : 0;
    if (!chip->sets && !chip->created_contexts) {
        release_context((void *)slice);
        forget_npu_pools(slice);
        forget_npu_overhead(slice);
    }
    unlock(CONTEXTS_LOCK);
}

static bool finish_opening(const struct slice *slice)
{
    bool has_room = charge_for_opening(slice);
    if (has_room)
        join_board_early(slice);
    return has_room;
}

static rtError_t after_set(const struct slice *slice, bool is_first, rtError_t result)
{
    if (result == RT_ERROR_NONE && is_first && !finish_opening(slice)) {
        RUNTIME(rtDeviceReset, npu_number_of(slice));
        result = ACL_ERROR_RT_MEMORY_ALLOCATION;
    }
    rtContext_t primary;
    if (result != RT_ERROR_NONE)
        drop_use(slice, SET);
    else if (RUNTIME(rtCtxGetCurrent, &primary) == RT_ERROR_NONE)
        chips[slice->index].primary = primary;
    return result;
}

#define SETS_DEVICE(name, parameters, arguments)                                                                       \
    HOOK(OPENING, name, parameters, arguments)                                                                         \
    {                                                                                                                  \
        const struct slice *slice = npu_slice_of(device);                                                              \
        if (!slice)                                                                                                    \
            return refusal_of(device);                                                                                 \
        bool is_first = add_use(slice, SET);                                                                           \
        return after_set(slice, is_first, ORIGINAL(name) arguments);                                                   \
    }

SETS_DEVICE(rtSetDevice, (int32_t device), (device))
SETS_DEVICE(rtSetDeviceEx, (int32_t device), (device))
SETS_DEVICE(rtSetDeviceWithoutTsd, (int32_t device), (device))
SETS_DEVICE(rtSetDeviceWithFlags, (int32_t device, uint64_t flags), (device, flags))
SETS_DEVICE(rtsSetDevice, (int32_t device), (device))
SETS_DEVICE(aclrtSetDevice, (int32_t device), (device))
SETS_DEVICE(aclrtSetDeviceWithoutTsdVXX, (int32_t device), (device))

/* The meter must be done with the primary context's events and streams before they go. */
static void before_reset(const struct slice *slice, enum use use)
{
    const struct chip *chip = &chips[slice->index];
    lock(CONTEXTS_LOCK);
    bool ends_primary = use == ALL_SETS || chip->sets <= 1;
    bool was_set = chip->sets > 0;
    unlock(CONTEXTS_LOCK);
    rtContext_t primary = chip->primary;
    /* With a default device, the runtime makes the primary context unasked. */
    if (!was_set && current_npu_slice() == slice)
        RUNTIME(rtCtxGetCurrent, &primary);
    if (ends_primary && primary)
        meter_forget_context(primary);
}

#define RESETS_DEVICE(name, use)                                                                                       \
    HOOK(OPENING, name, (int32_t device), (device))                                                                    \
    {                                                                                                                  \
        const struct slice *slice = npu_slice_of(device);                                                              \
        if (slice)                                                                                                     \
            before_reset(slice, use);                                                                                  \
        rtError_t result = ORIGINAL(name)(device);                                                                     \
        if (slice && result == RT_ERROR_NONE)                                                                          \
            drop_use(slice, use);                                                                                      \
        return result;                                                                                                 \
    }

RESETS_DEVICE(rtDeviceReset, SET)
RESETS_DEVICE(rtDeviceResetEx, SET)
RESETS_DEVICE(rtDeviceResetWithoutTsd, SET)
RESETS_DEVICE(rtsResetDevice, SET)
RESETS_DEVICE(aclrtResetDevice, SET)
RESETS_DEVICE(aclrtResetDeviceWithoutTsdVXX, SET)
RESETS_DEVICE(rtDeviceResetForce, ALL_SETS)
RESETS_DEVICE(rtsDeviceResetForce, ALL_SETS)
RESETS_DEVICE(aclrtResetDeviceForce, ALL_SETS)

static rtError_t after_creation(const struct slice *slice, bool is_first, rtError_t result, const rtContext_t *context)
{
    if (result == RT_ERROR_NONE && is_first && !finish_opening(slice)) {
        RUNTIME(rtCtxDestroyEx, *context);
        result = ACL_ERROR_RT_MEMORY_ALLOCATION;
    }
    if (result == RT_ERROR_NONE)
        track((struct tracked){.kind = CONTEXT, .key = (uintptr_t)*context, .slice = slice});
    else
        drop_use(slice, CREATED_CONTEXT);
    return result;
}

#define CREATES_CONTEXT(name, parameters, arguments)                                                                   \
    HOOK(OPENING, name, parameters, arguments)                                                                         \
    {                                                                                                                  \
        const struct slice *slice = npu_slice_of(device);                                                              \
        if (!slice)                                                                                                    \
            return refusal_of(device);                                                                                 \
        bool is_first = add_use(slice, CREATED_CONTEXT);                                                               \
        return after_creation(slice, is_first, ORIGINAL(name) arguments, out);                                         \
    }

CREATES_CONTEXT(rtCtxCreate, (rtContext_t *out, uint32_t flags, int32_t device), (out, flags, device))
CREATES_CONTEXT(rtCtxCreateEx, (rtContext_t *out, uint32_t flags, int32_t device), (out, flags, device))
CREATES_CONTEXT(rtsCtxCreate, (rtContext_t *out, uint64_t flags, int32_t device), (out, flags, device))
CREATES_CONTEXT(aclrtCreateContext, (rtContext_t *out, int32_t device), (out, device))

static rtError_t destroy_context(rtCtxDestroy_function *original, rtContext_t context)
{
    struct tracked made;
    if (!untrack(CONTEXT, (uintptr_t)context, &made))
        return original(context);
    meter_forget_context(context);
    rtError_t result = original(context);
    if (result == RT_ERROR_NONE)
        drop_use(made.slice, CREATED_CONTEXT);
    else
        track(made);
    return result;
}

#define DESTROYS_CONTEXT(name)                                                                                         \
    HOOK(OPENING, name, (rtContext_t context), (context))                                                              \
    {                                                                                                                  \
        return destroy_context(ORIGINAL(name), context);                                                               \
    }

DESTROYS_CONTEXT(rtCtxDestroy)
DESTROYS_CONTEXT(rtCtxDestroyEx)
DESTROYS_CONTEXT(rtsCtxDestroy)
DESTROYS_CONTEXT(aclrtDestroyContext)
