/* The instants at which a job that is out of credit stops, and at which it resumes.
 *
 * A collective's kernel spins until its peers' have started, so ranks have to be throttled together. They may be in
 * different pods on different nodes, and all that they share is the wall clock. So the instants follow from that alone.
 *
 * Resume instants are uneven. Then a kernel of any steady length ends just after one only by chance, and stalls.c can
 * tell it from a wait for a peer. Ranks under different releases must agree on them, so they can't be changed.
 */
#include "compute.h"

#define PERIOD_NS (100 * MS)
#define JITTER_NS (60 * MS)

/* What the wall clock is ahead by. It is kept until that has really changed, so that an instant stays where it was. */
static uint64_t wall_offset(void)
{
    static uint64_t known;
    uint64_t before = now_ns();
    uint64_t wall = clock_ns(CLOCK_REALTIME);
    uint64_t after = now_ns();
    bool still_holds = before + known <= wall + 100 * US && wall <= after + known + 100 * US;
    if (!still_holds)
        known = wall - after;
    return known;
}

static uint64_t resume_instant_of(uint64_t period)
{
    return period * PERIOD_NS + scramble(period) % JITTER_NS;
}

/* The last period whose resume instant has come by then. */
static uint64_t period_at(uint64_t wall)
{
    uint64_t period = wall / PERIOD_NS;
    return resume_instant_of(period) <= wall ? period : period - 1;
}

uint64_t resume_instant_before(uint64_t time)
{
    uint64_t offset = wall_offset();
    return resume_instant_of(period_at(time + offset)) - offset;
}

uint64_t resume_instant_after(uint64_t time)
{
    uint64_t offset = wall_offset();
    return resume_instant_of(period_at(time + offset) + 1) - offset;
}

/* Two to a turn. With more, ranks whose credit differs a little would often stop at different ones. */
uint64_t stop_instant_after(uint64_t time, unsigned cores)
{
    uint64_t spacing_ns = PERIOD_NS * cores / 100 / 2;
    return time + spacing_ns - (time + wall_offset()) % spacing_ns;
}
