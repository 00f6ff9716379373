/* Overhead is memory that the runtime takes for a process unasked: its queues, kernels' code and models' tables. It is
 * DCMI's figure for the process, less all else that the process is charged for. Without DCMI it goes uncounted. */
#include "ascend_limiter.h"

#define INTERVAL_NS SECOND

static struct overhead {
    _Atomic uint64_t due_at;
    uint64_t charged_bytes; /* under POOLS_LOCK */
} overheads[MAX_SLICES];

static bool is_due(const struct slice *slice)
{
    return clock_ns(CLOCK_MONOTONIC_COARSE) >= overheads[slice->index].due_at;
}

/* Returns by how much it has grown. `is_charged` says whether that fitted, or was charged all the same. */
static uint64_t measure(const struct slice *slice, bool even_over_limit, bool *is_charged)
{
    struct overhead *overhead = &overheads[slice->index];
    lock(POOLS_LOCK);
    overhead->due_at = clock_ns(CLOCK_MONOTONIC_COARSE) + INTERVAL_NS;
    uint64_t bytes = measure_excess(slice, overhead->charged_bytes, read_npu_usage);
    uint64_t grown_bytes = minus(bytes, overhead->charged_bytes);
    credit(slice, minus(overhead->charged_bytes, bytes));
    *is_charged = !grown_bytes || counters_charge(slice, grown_bytes, even_over_limit);
    if (*is_charged)
        overhead->charged_bytes = bytes;
    unlock(POOLS_LOCK);
    return grown_bytes;
}

bool charge_for_opening(const struct slice *slice)
{
    find_chip_in_dcmi(slice);
    struct shortage shortage = {0};
    bool is_charged;
    do {
        uint64_t grown_bytes = measure(slice, false, &is_charged);
        if (!is_charged)
            note_shortage(&shortage, slice, grown_bytes);
    } while (may_try_again(&shortage, note_refused_context));
    return is_charged;
}

/* What a pool has given back and is still charged for would hide as much overhead. */
void settle_npu_overhead(const struct slice *slice)
{
    find_chip_in_dcmi(slice);
    settle_npu_pools(slice);
    uint64_t grown_bytes = measure(slice, true, &(bool){0});
    if (grown_bytes && held_bytes(slice) > memory_limit(slice))
        note_overrun(slice, grown_bytes);
}

void settle_before_allocating(const struct slice *slice, uint64_t bytes)
{
    if (bytes >= LARGE_BYTES || is_due(slice))
        settle_npu_overhead(slice);
}

void forget_npu_overhead(const struct slice *slice)
{
    struct overhead *overhead = &overheads[slice->index];
    lock(POOLS_LOCK);
    credit(slice, overhead->charged_bytes);
    overhead->charged_bytes = 0;
    unlock(POOLS_LOCK);
}

/* The parent's memory is not the child's. */
void npu_overhead_after_fork(void)
{
    for (struct overhead *overhead = overheads; overhead < overheads + MAX_SLICES; overhead++)
        overhead->charged_bytes = 0;
}

/* Pools give memory back here. And a program that has stopped allocating still comes by. */
void settle_after_synchronizing(void)
{
    const struct slice *slice = current_npu_slice();
    if (slice && is_due(slice))
        settle_npu_overhead(slice);
    else if (slice)
        settle_npu_pools(slice);
}
