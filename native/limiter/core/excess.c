/* Measures the memory that a driver has taken for a process unasked. */
#include "limiter.h"

static _Atomic uint64_t moving[MAX_SLICES]; /* bytes that are charged, while the driver takes or releases them */

/* Other threads allocate and free meanwhile, so the driver's figure gives only bounds. The charge moves no further than
 * they demand. Then an allocation is never charged a second time as overhead, and never hides any. */
uint64_t measure_excess(const struct slice *slice, uint64_t charged_bytes, usage_reader *read_usage)
{
    uint64_t used_bytes;
    struct own_charges before = own_charges(slice);
    uint64_t moving_bytes = moving[slice->index];
    if (!read_usage(slice, &used_bytes))
        return charged_bytes;
    moving_bytes += moving[slice->index];
    struct own_charges after = own_charges(slice);

    uint64_t added = after.ever_bytes - before.ever_bytes;
    uint64_t credited = before.held_bytes + added - after.held_bytes;
    uint64_t allocated = minus(before.held_bytes, charged_bytes);
    uint64_t at_least = minus(used_bytes, allocated + added);
    uint64_t at_most = minus(used_bytes, minus(allocated, credited + moving_bytes));
    return least(most(charged_bytes, at_least), at_most);
}

/* Small ones go uncounted, to stay cheap. They can hide their own size until the next look. */
void begin_moving(const struct slice *slice, uint64_t bytes)
{
    if (slice && bytes >= LARGE_BYTES)
        moving[slice->index] += bytes;
}

void end_moving(const struct slice *slice, uint64_t bytes)
{
    if (slice && bytes >= LARGE_BYTES)
        moving[slice->index] -= bytes;
}
