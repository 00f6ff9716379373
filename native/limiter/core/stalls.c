/* Tells a long kernel from work that was waiting because of a limiter.
 *
 * Ranks stop at the same instant, but not always at the same launch. One that is a launch ahead spins in a collective
 * until its peer resumes. If it paid for that, it would sleep for longer still while its peer spun, and they would
 * starve each other. Names can't be relied on: a graph has none, and not every collective is NCCL's. But such a wait
 * ends just after a resume instant, and a kernel that really runs does so only by chance.
 *
 * Likewise, work that ends as soon as we let more launches in was waiting for them, behind a gate of the program's.
 */
#include "compute.h"

#define SHORTEST_NS (6 * MS) /* beyond the usual, for a stall to be judged at all */
#define EARLY_NS (2 * MS)    /* how far a peer's clock may be ahead */
#define LATE_NS (6 * MS)     /* and how long it may take to wake, launch and be seen */
#define TELLING_NS (20 * MS) /* A shorter stall that spans a resume instant nearly always ends just after it. */
#define GATE_NS (100 * MS)   /* for a program to make its launches and open its gate */
#define PEERS_NS (60 * SECOND)
enum { CONVINCED = 3, MOST_EVIDENCE = 8, KERNELS = 256, FIRST_ADMISSIONS = 64 };

/* How long each function or graph takes when it isn't kept waiting. A new one takes an old one's place. */
static struct usual {
    const void *kernel;
    uint64_t ns;
} usuals[KERNELS];

static struct usual *entry_for(const void *kernel)
{
    return &usuals[scramble((uintptr_t)kernel) % KERNELS];
}

static uint64_t usual_ns(const void *kernel)
{
    const struct usual *entry = entry_for(kernel);
    return entry->kernel == kernel ? entry->ns : 0;
}

/* It falls at once and rises slowly, since waiting only ever adds time. */
static void learn(const void *kernel, uint64_t ns)
{
    struct usual *entry = entry_for(kernel);
    if (entry->kernel == kernel && ns > entry->ns)
        ns = (ns + entry->ns) / 2;
    *entry = (struct usual){.kernel = kernel, .ns = ns};
}

/* The resume instant at which a peer would have gone on, if it then needed `catching_up_ns`. 0 if none fits. */
static uint64_t fitting_instant(uint64_t since, uint64_t now, uint64_t catching_up_ns)
{
    if (catching_up_ns >= now - since)
        return 0;
    uint64_t resumed_at = now - catching_up_ns;
    uint64_t instant = resume_instant_before(resumed_at + EARLY_NS);
    bool fits = instant > since + LATE_NS && resumed_at <= instant + LATE_NS;
    return fits ? least(instant, now) : 0;
}

/* When a limiter let the work go on, or 0 if its end has nothing to do with one. */
static uint64_t released_at(const struct meter *meter, uint64_t usual, uint64_t now)
{
    if (meter->stall.opened_at && now < meter->stall.opened_at + GATE_NS)
        return now;
    /* The peer had stopped before this launch, or before the one before. Or it is always late, as by its clock. */
    uint64_t guesses[] = {usual, usual + meter->history.previous_ns, meter->history.lateness_ns};
    for (unsigned at = 0; at < COUNT(guesses); at++) {
        uint64_t instant = fitting_instant(meter->stall.since, now, guesses[at]);
        if (instant)
            return instant;
    }
    return 0;
}

/* Returns what was refunded. */
static uint64_t refund_until(struct meter *meter, uint64_t released, uint64_t now)
{
    const struct stall *stall = &meter->stall;
    uint64_t refund_ns = minus(stall->charged_ns, now - released);
    /* The peer ran out of credit about when we began to wait. Leaving us the same has us stop together next time. */
    uint64_t peer_paid_until = most(stall->since, resume_instant_before(released - LATE_NS));
    refund_time(meter, refund_ns, stall->charged_ns - refund_ns, peer_paid_until);
    meter->used_ns -= least(meter->used_ns, refund_ns);
    return refund_ns;
}

/* Returns how long the work really took. */
static uint64_t judge(struct meter *meter, uint64_t usual, uint64_t now)
{
    struct stall_history *history = &meter->history;
    uint64_t since = meter->stall.since;
    uint64_t stall_ns = now - since;
    uint64_t last_instant = resume_instant_before(now + EARLY_NS);
    bool could_be_a_wait = meter->stall.opened_at || last_instant > since + LATE_NS;
    /* In device time, since a kernel that neighbours have slowed may also end in step with the timetable. */
    bool is_unusual = meter->stall.used_ns >= usual + SHORTEST_NS;
    if (!could_be_a_wait || !is_unusual)
        return stall_ns;

    uint64_t released = released_at(meter, usual, now);
    bool was_gate = meter->stall.opened_at;
    if (released && !was_gate && stall_ns >= TELLING_NS) {
        history->evidence = (int)least(history->evidence + 1, MOST_EVIDENCE);
    } else if (!released) {
        history->evidence = history->evidence > 2 ? history->evidence - 2 : 0;
        history->lateness_ns = minus(now, last_instant);
    }

    if (history->evidence >= CONVINCED) {
        /* Such a process is believed also when its peer was slow to wake. */
        if (!released)
            released = least(last_instant, now);
        history->on_trust_ns = 0;
        history->waited_at = now;
        refund_until(meter, most(released, since), now);
        return now - most(released, since);
    }
    /* A wait that isn't refunded causes a longer one. So the first is taken on trust, and charged after all if the
     * next turns out to be a kernel. */
    if (released && stall_ns > history->longest_ns * 3 / 2) {
        history->on_trust_ns = refund_until(meter, released, now);
        return now - released;
    }
    if (!released) {
        charge_time(meter->slice, least(history->on_trust_ns, 2 * stall_ns), BANK_NS, now);
        history->on_trust_ns = 0;
        history->longest_ns = most(stall_ns, history->longest_ns * 3 / 4);
    }
    return stall_ns;
}

void note_launch(struct meter *meter, uint64_t now)
{
    meter->active_at = now;
    meter->worked_at = now;
    if (!meter->stall.since)
        meter->stall.since = now;
}

void note_progress(struct meter *meter, uint64_t launches, const void *kernel, uint64_t now)
{
    meter->finished += launches;
    meter->active_at = now;
    meter->worked_at = now;
    if (meter->stall.since && now > meter->stall.since && is_capped(meter->slice)) {
        /* Marks cover several launches only while all are brief. */
        uint64_t took_ns = judge(meter, launches == 1 ? usual_ns(kernel) : 0, now);
        if (launches == 1)
            learn(kernel, took_ns);
        meter->history.previous_ns = took_ns;
    }
    meter->stall = (struct stall){.since = has_work(meter) ? now : 0};
}

void note_idle_gpu(struct meter *meter, bool is_idle)
{
    struct stall *stall = &meter->stall;
    stall->is_blocked = is_idle && stall->since;
    if (stall->is_blocked && is_capped(meter->slice) && stall->charged_ns) {
        refund_time(meter, stall->charged_ns, 0, stall->since);
        meter->used_ns -= least(meter->used_ns, stall->charged_ns);
        meter->total_used_ns -= least(meter->total_used_ns, stall->used_ns);
        stall->charged_ns = 0;
        stall->used_ns = 0;
    }
}

bool has_peers(const struct meter *meter, uint64_t now)
{
    return meter->history.waited_at && now < meter->history.waited_at + PEERS_NS;
}

/* In instalments, since it may be a long kernel after all, and what is let in can't be held back. */
static bool admit_instalment(struct meter *meter, struct instalments *instalments, uint64_t stalled_since,
                             uint64_t waiting_since, uint64_t now)
{
    if (!instalments->admissions_left) {
        /* It varies, or a kernel of just that length would always look like a gate. */
        uint64_t patience_ns = most(700 * MS + scramble(stalled_since) % (400 * MS), 8 * meter->launch_ns);
        if (now < most(waiting_since, stalled_since) + patience_ns)
            return false;
        instalments->admissions_left = FIRST_ADMISSIONS << least(instalments->count, 10);
        instalments->count++;
        meter->stall.opened_at = now;
    }
    instalments->admissions_left--;
    return true;
}

bool admit_if_stuck(struct stream *stream, uint64_t waiting_since, uint64_t now)
{
    struct meter *meter = stream->meter;
    struct stall *stall = &meter->stall;
    if (!stall->since)
        return false;
    if (stall->is_blocked)
        return true;
    /* A stream can be stuck while the others go on. */
    if (stream->finished < stream->launched)
        return admit_instalment(meter, &stream->instalments, stream->stalled_since, waiting_since, now);
    /* The gate in another stream may be opened by a kernel in this one. */
    return admit_instalment(meter, &stall->instalments, stall->since, waiting_since, now);
}
