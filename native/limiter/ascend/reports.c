/* Reports the slice as the chip's memory, so that frameworks size themselves to it. */
#include "gates.h"

enum { TOTAL_MEMORY_ATTRIBUTE = 301 };
enum { FIRST_SIZE_QUERY = 1, LAST_SIZE_QUERY = 4 }; /* rtMemGetInfoByType's other types ask about other things */

/* For each size of page. */
struct page_counts {
    struct {
        uint64_t total_bytes, free_bytes;
    } small, huge, giant;
};

static struct memory_use settled_use(const struct slice *slice)
{
    settle_npu_overhead(slice);
    return memory_use(slice);
}

/* Every kind of a chip's memory comes out of the one limit, and no figure is higher than the chip's own. */
static rtError_t report_slice(rtError_t result, size_t *free_bytes, size_t *total_bytes)
{
    const struct slice *slice = result == RT_ERROR_NONE ? current_npu_slice() : NULL;
    if (slice) {
        struct memory_use use = settled_use(slice);
        *free_bytes = least(*free_bytes, use.free_bytes);
        *total_bytes = least(*total_bytes, use.total_bytes);
    }
    return result;
}

#define REPORTS_MEMORY(name)                                                                                           \
    HOOK(SETTLING, name, (rtMemInfoType_t kind, size_t *free_bytes, size_t *total_bytes),                              \
         (kind, free_bytes, total_bytes))                                                                              \
    {                                                                                                                  \
        return report_slice(ORIGINAL(name)(kind, free_bytes, total_bytes), free_bytes, total_bytes);                   \
    }

REPORTS_MEMORY(rtMemGetInfoEx)
REPORTS_MEMORY(rtsMemGetInfo)
REPORTS_MEMORY(aclrtGetMemInfo)

HOOK(SETTLING, rtMemGetInfo, (size_t *free_bytes, size_t *total_bytes), (free_bytes, total_bytes))
{
    return report_slice(ORIGINAL(rtMemGetInfo)(free_bytes, total_bytes), free_bytes, total_bytes);
}

/* Callers add the small and the huge pages up, so the two share the limit. */
HOOK(SETTLING, rtMemGetInfoByType, (int32_t device, rtMemType_t type, struct page_counts *pages), (device, type, pages))
{
    rtError_t result = ORIGINAL(rtMemGetInfoByType)(device, type, pages);
    bool has_sizes = result == RT_ERROR_NONE && type >= FIRST_SIZE_QUERY && type <= LAST_SIZE_QUERY;
    const struct slice *slice = has_sizes ? npu_slice_of(device) : NULL;
    if (!slice)
        return result;
    struct memory_use use = settled_use(slice);
    pages->huge.total_bytes = least(pages->huge.total_bytes, use.total_bytes);
    pages->huge.free_bytes = least(pages->huge.free_bytes, use.free_bytes);
    pages->small.total_bytes = least(pages->small.total_bytes, use.total_bytes - pages->huge.total_bytes);
    pages->small.free_bytes = least(pages->small.free_bytes, use.free_bytes - pages->huge.free_bytes);
    pages->giant.total_bytes = least(pages->giant.total_bytes, use.total_bytes);
    pages->giant.free_bytes = least(pages->giant.free_bytes, use.free_bytes);
    return result;
}

#define REPORTS_ATTRIBUTE(name)                                                                                        \
    HOOK(SETTLING, name, (uint32_t device, int attribute, int64_t *value), (device, attribute, value))                 \
    {                                                                                                                  \
        rtError_t result = ORIGINAL(name)(device, attribute, value);                                                   \
        bool is_size = result == RT_ERROR_NONE && attribute == TOTAL_MEMORY_ATTRIBUTE;                                 \
        const struct slice *slice = is_size ? npu_slice_of((int32_t)device) : NULL;                                    \
        if (slice)                                                                                                     \
            *value = (int64_t)least((uint64_t)*value, memory_limit(slice));                                            \
        return result;                                                                                                 \
    }

REPORTS_ATTRIBUTE(rtsDeviceGetInfo)
REPORTS_ATTRIBUTE(aclrtGetDeviceInfo)
