/* Makes up for brief work that the looks miss, by timing the program's waits for it.
 *
 * A look may take the CPU from the program. A brief kernel ends meanwhile, and the look finds no work. But a program
 * that waits for a launch has work until that wait ends. So the first moments after each launch are measured twice, by
 * the looks and by the waits, and what the waits show beyond the looks is charged too.
 *
 * Only the first moments count, because a thread that has lost its CPU stays in its wait long after the work is done.
 * This is for a driver that has no samples to correct the looks by. The hooks of any other report no waits.
 */
#include "compute.h"

#define GAP_NS (10 * US)          /* the most between two calls that still makes them one wait */
#define MOST_SURPLUS_NS (20 * MS) /* Looks see too much by chance, and that offsets what they miss next. */

void expect_wait(struct waits *waits, uint64_t now)
{
    waits->launched_at = now;
    waits->seen_ns = 0;
    waits->is_over = false;
}

/* What a look has charged for needn't be charged again. */
static void offset_by_look(struct waits *waits)
{
    waits->surplus_ns = least(waits->surplus_ns + waits->seen_ns, waits->timed_ns + MOST_SURPLUS_NS);
    waits->seen_ns = 0;
}

/* A look that takes the CPU draws a wait out, so the length of the one before stands in for it. */
static uint64_t end_of_work(const struct meter *meter, uint64_t now)
{
    const struct waits *waits = &meter->waits;
    bool look_saw_the_end = !meter->stall.since;
    uint64_t ended_at = look_saw_the_end ? meter->worked_at : now;
    if (waits->looked_at > waits->launched_at)
        ended_at = least(ended_at, most(waits->looked_at, waits->launched_at + waits->previous_ns));
    return least(ended_at, waits->launched_at + BRIEF_NS);
}

static void time_wait(struct meter *meter, uint64_t began_at, uint64_t now)
{
    struct waits *waits = &meter->waits;
    uint64_t previous_call_at = most(waits->launched_at, waits->ended_at);
    bool is_prompt = began_at < previous_call_at + GAP_NS;
    uint64_t from = is_prompt ? previous_call_at : began_at;
    waits->timed_ns += minus(end_of_work(meter, now), from);

    /* A longer gap is left to the looks, unless it was only a look that made it so. */
    if (waits->looked_at >= from || waits->was_prompt)
        offset_by_look(waits);
    waits->seen_ns = 0;
    waits->was_prompt = is_prompt;
}

void note_wait(const struct slice *slice, uint64_t began_at, bool is_over)
{
    uint64_t now = now_ns();
    lock(METER_LOCK);
    struct meter *meter = meter_of(slice);
    struct waits *waits = &meter->waits;
    if (!waits->is_over) {
        time_wait(meter, began_at, now);
        waits->ended_at = now;
        waits->is_over = is_over;
        if (is_over && waits->looked_at < waits->launched_at)
            waits->previous_ns = minus(now, waits->launched_at);
    }
    unlock(METER_LOCK);
}

uint64_t work_missed_by_looks(struct waits *waits, uint64_t busy_ns, uint64_t now)
{
    waits->looked_at = now;
    if (now < waits->launched_at + BRIEF_NS)
        waits->seen_ns += busy_ns;
    /* The work ended, and its wait returned, while this look was under way. */
    if (waits->is_over)
        offset_by_look(waits);
    uint64_t missed_ns = minus(waits->timed_ns, waits->surplus_ns);
    waits->surplus_ns = minus(waits->surplus_ns, waits->timed_ns);
    waits->timed_ns = 0;
    return missed_ns;
}
