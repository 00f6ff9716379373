/* Copies and fills. The bytes move at once. A chip has other engines for them, so they take none of its cores' time. */
#include "rt_sim.h"

#include <string.h>

static rtError_t copy(void *to, uint64_t room, const void *from, uint64_t bytes, rtMemcpyKind_t kind)
{
    VALID(to && from && bytes && bytes <= room);
    if (kind == RT_MEMCPY_HOST_TO_DEVICE || kind == RT_MEMCPY_DEVICE_TO_DEVICE)
        VALID(block_over(to, bytes));
    if (kind == RT_MEMCPY_DEVICE_TO_HOST || kind == RT_MEMCPY_DEVICE_TO_DEVICE)
        VALID(block_over(from, bytes));
    memmove(to, from, bytes);
    return RT_ERROR_NONE;
}

static rtError_t fill(void *to, uint64_t room, uint32_t value, uint64_t bytes)
{
    VALID(bytes && bytes <= room && block_over(to, bytes));
    memset(to, (int)value, bytes);
    return RT_ERROR_NONE;
}

rtError_t rtMemcpy(void *to, uint64_t room, const void *from, uint64_t bytes, rtMemcpyKind_t kind)
{
    LOCKED;
    TRY(forbid_during_capture());
    return copy(to, room, from, bytes, kind);
}

rtError_t rtMemcpyAsync(void *to, uint64_t room, const void *from, uint64_t bytes, rtMemcpyKind_t kind, rtStream_t on)
{
    LOCKED;
    WITH_OWN_STREAM(stream, on);
    return copy(to, room, from, bytes, kind);
}

rtError_t rtMemset(void *to, uint64_t room, uint32_t value, uint64_t bytes)
{
    LOCKED;
    TRY(forbid_during_capture());
    return fill(to, room, value, bytes);
}

rtError_t rtMemsetAsync(void *to, uint64_t room, uint32_t value, uint64_t bytes, rtStream_t on)
{
    LOCKED;
    WITH_OWN_STREAM(stream, on);
    return fill(to, room, value, bytes);
}
