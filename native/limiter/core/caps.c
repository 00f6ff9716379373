/* Brings a process's compute caps up to date with the live limits.
 *
 * The meter's thread looks at each round, and a process that has none looks when it launches. A cap changes only under
 * METER_LOCK, so whoever holds that sees the same one throughout.
 */
#include "compute.h"

static bool is_out_of_date(const struct slice *slice)
{
    unsigned cores = limits_of(slice).cores;
    return cores != slice->cores || !budget_is_reckoned_by(slice, cores);
}

bool caps_have_changed(void)
{
    if (!is_resizable() || !counters_open())
        return false;
    const struct grant *all = grant();
    for (const struct slice *slice = all->slices; slice < all->slices + all->count; slice++)
        if (is_out_of_date(slice))
            return true;
    return false;
}

static void follow_cap(const struct slice *slice)
{
    uint64_t now = now_ns();
    unsigned cores = limits_of(slice).cores;
    if (cores != slice->cores) {
        set_cores(slice, cores, now);
        forget_old_cap(slice);
    }
    /* The budget is the whole job's, so only the first of its processes to notice converts it. */
    unsigned old_cores = reckon_budget_by(slice, cores);
    if (old_cores != cores)
        convert_budget(slice, old_cores, now);
}

void follow_caps(void)
{
    const struct grant *all = grant();
    for (const struct slice *slice = all->slices; slice < all->slices + all->count; slice++)
        if (is_out_of_date(slice))
            follow_cap(slice);
}
