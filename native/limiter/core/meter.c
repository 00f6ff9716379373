/* The thread that meters a process, and speaks for it on the board.
 *
 * About once a millisecond it looks whether any launch is unfinished, and if so charges the time since its last look.
 * That is right on average for kernels of any length, and needs no timed events. With nothing to do it sleeps until
 * the next launch.
 *
 * A capped job that has credit, and wants the GPU for most of the time, claims it. Jobs with no cap then hold their
 * launches back, and so do capped ones that come later in line. So they take turns, and each knows what it used.
 */
#include "compute.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TICK_NS MS
#define SLOW_TICK_NS (20 * MS) /* while launches only wait for credit */
#define LINGER_NS (1500 * US)  /* a gap in its work that still counts as wanting the GPU */
#define AWAKE_NS (4 * MS)
#define CLAIM_NS (25 * MS)    /* how long a claim lasts if it isn't renewed */
#define HANDOVER_NS (10 * MS) /* for the work that a neighbour has queued to finish, unless its kernels are long */
#define BEHIND_NS (200 * MS)  /* more credit than waiting for a resume instant can bring */
#define CATCHING_UP_BANK_NS (3 * SECOND) /* for the time lost to a neighbour's long kernels */
#define IDLE_CHECK_AFTER_NS (600 * MS)   /* The driver's figure for the device is this much behind at most */
#define IDLE_CHECK_NS (100 * MS)
#define UNKNOWN_KERNEL_NS (50 * MS)
#define LATE_LOOK_NS (20 * MS)
#define YIELDING_MEMORY_NS (3 * SECOND)
#define DISBELIEF_NS (2 * SECOND)
#define EXIT_WAIT_NS SECOND

enum pace { ASLEEP, SLOW, FAST };

static struct meter meters[MAX_SLICES];
static _Atomic enum { ABSENT, RUNNING, EXITING } thread_state;
static atomic_bool is_looking; /* The thread may be in the driver. */
static enum pace pace;
static atomic_int wake_ups;

struct meter *meter_of(const struct slice *slice)
{
    struct meter *meter = &meters[slice->index];
    if (!meter->slice)
        *meter = (struct meter){.slice = slice, .launch_ns = UNKNOWN_KERNEL_NS};
    return meter;
}

void forget_old_cap(const struct slice *slice)
{
    struct meter *meter = &meters[slice->index];
    clear_throttle(meter);
    meter->stall.charged_ns = 0; /* It can't be refunded at another rate. */
    if (!is_capped(slice))
        meter->short_at = 0;
}

static uint64_t random_up_to(uint64_t ns)
{
    return scramble(now_ns()) % ns;
}

/* Updates a fading mean of the part of the time for which something is true. */
static void follow(double *mean, bool is_true, uint64_t elapsed_ns, uint64_t memory_ns)
{
    double weight = (double)elapsed_ns / (double)(elapsed_ns + memory_ns);
    double observed = is_true ? 1 : 0;
    *mean += weight * (observed - *mean);
}

/* Ranks can't wait in line, because their peers have other neighbours. Of the rest, the shortest turn goes first. */
static uint64_t priority_of(const struct meter *meter, uint64_t now)
{
    if (!is_capped(meter->slice))
        return 0;
    if (has_peers(meter, now))
        return RANKS_PRIORITY;
    uint32_t tie_breaker = (uint32_t)scramble(job_id());
    return (uint64_t)(100 - meter->slice->cores) << 32 | tie_breaker;
}

static struct report report_of(struct meter *meter, uint64_t elapsed_ns, uint64_t now)
{
    bool is_busy = meter->stall.since && !meter->stall.is_blocked;
    bool wants_gpu = !meter->stall.is_blocked && (is_busy || meter->waiting || now < meter->worked_at + LINGER_NS);
    follow(&meter->demand_now, is_busy || meter->waiting, elapsed_ns, 10 * MS);
    follow(&meter->demand_lately, is_busy || meter->waiting, elapsed_ns, 200 * MS);
    if (wants_gpu)
        meter->active_at = now;

    struct report report = {
        .is_busy = is_busy,
        .is_active = wants_gpu,
        .is_yielding = meter->waiting && now < meter->yield_until,
        .is_light = meter->demand_lately < 0.5,
        .priority = priority_of(meter, now),
        .total_used_ns = meter->total_used_ns,
    };
    if (is_capped(meter->slice) && wants_gpu && meter->demand_now > 0.5) {
        meter->short_at = now;
        report.is_behind = credit_ns(meter->slice, now) > BEHIND_NS;
        if (!throttled_until(meter, now))
            report.claim_until = least(now + CLAIM_NS, meter->stop_at ? meter->stop_at : UINT64_MAX);
    }
    report.short_at = meter->short_at;
    return report;
}

/* What a look costs the job. That is what it used, but for two cases in which others make way for it. */
static uint64_t cost_of_look(const struct meter *meter, struct report report, const struct census *census,
                             struct share share, uint64_t elapsed_ns)
{
    if (census->has_rival || share.has_outsiders)
        return share.used_ns;
    /* It kept the GPU idle, and others waiting. */
    if (report.claim_until && !report.is_busy && !census->busy && census->other_job_yields)
        return elapsed_ns;
    /* While a neighbour's last kernels slow a rank, its peers spin. All pay alike, so that all stop together. */
    bool is_handing_over = census->other_job && meter->overlap_ns && meter->overlap_ns < HANDOVER_NS;
    if (is_handing_over && report.priority == RANKS_PRIORITY)
        return elapsed_ns;
    return share.used_ns;
}

static void charge_job(struct meter *meter, struct report report, const struct census *census, struct share share,
                       uint64_t cost_ns, uint64_t now)
{
    if (grant()->policy == BURST && !census->other_job && !share.has_outsiders) {
        forgive_debt(meter->slice, now);
        clear_throttle(meter);
        return;
    }
    bool is_catching_up = census->other_job && report.claim_until;
    charge_time(meter->slice, cost_ns, is_catching_up ? CATCHING_UP_BANK_NS : BANK_NS, now);
    throttled_until(meter, now); /* so that its stop instant follows from now, and not from its next launch */
}

static void update_launch_time(struct meter *meter, uint64_t used_ns)
{
    meter->used_ns += used_ns;
    bool is_enough_to_go_by = meter->used_ns >= 3 * TICK_NS || meter->finished >= MAX_IN_FLIGHT / 2;
    if (!meter->finished || !is_enough_to_go_by)
        return;
    /* It rises at once, since too low a figure lets in too much. */
    uint64_t blended_ns = (meter->launch_ns + meter->used_ns) / (1 + meter->finished);
    meter->launch_ns = most(blended_ns, meter->used_ns / meter->finished);
    meter->finished = 0;
    meter->used_ns = 0;
}

static void check_for_idle_gpu(struct meter *meter, uint64_t now)
{
    uint64_t since = meter->stall.since;
    if (!since || now < since + IDLE_CHECK_AFTER_NS || now < meter->checked_idle_at + IDLE_CHECK_NS)
        return;
    meter->checked_idle_at = now;
    unlock(METER_LOCK);
    bool is_idle = vendor()->device_is_idle(meter->slice);
    lock(METER_LOCK);
    if (meter->stall.since == since)
        note_idle_gpu(meter, is_idle);
}

/* Anyone can post a claim. A true claimant uses the GPU, and leaves a capped job its share. */
static bool believes_claims(struct meter *meter, uint64_t now)
{
    double half_of_cap = meter->slice->cores / 100.0 / 2;
    if (is_capped(meter->slice) && meter->yielding_lately > 1 - half_of_cap)
        return false;
    if (now < meter->disbelieve_until)
        return false;
    if (meter->yielding_lately < 0.5 || now < meter->checked_claims_at + IDLE_CHECK_NS)
        return true;
    meter->checked_claims_at = now;
    unlock(METER_LOCK);
    bool is_idle = vendor()->device_is_idle(meter->slice);
    lock(METER_LOCK);
    if (is_idle)
        meter->disbelieve_until = now + DISBELIEF_NS;
    return !is_idle;
}

/* Looks find the GPU idle too often in two cases. One at a process that waits for each brief kernel may take its CPU
 * away. And a process that is frozen, as by its pod's CPU limit, doesn't see how long its work ran on. */
static bool looks_may_miss_work(struct meter *meter, uint64_t elapsed_ns, uint64_t now)
{
    if (elapsed_ns > LATE_LOOK_NS)
        meter->late_at = now;
    bool is_frozen_at_times = meter->late_at && now < meter->late_at + SECOND;
    return is_frozen_at_times || meter->launch_ns < BRIEF_NS;
}

static enum pace tick(struct meter *meter, uint64_t elapsed_ns)
{
    uint64_t now = now_ns();
    uint64_t stalled_since = meter->stall.since;
    struct report report = report_of(meter, elapsed_ns, now);
    uint64_t busy_ns = report.is_busy ? elapsed_ns : 0;
    bool may_miss_work = looks_may_miss_work(meter, elapsed_ns, now);
    uint64_t missed_ns = work_missed_by_looks(&meter->waits, busy_ns, now);

    unlock(METER_LOCK);
    struct census census;
    exchange_posts(meter->slice, report, now, &census);
    /* A job that keeps others waiting pays for its gaps already, and so for what only looks like one. */
    bool pays_for_gaps = report.claim_until && census.other_job_yields && !census.has_rival;
    if (!pays_for_gaps)
        busy_ns += missed_ns;
    struct share share = {.used_ns = busy_ns / (1 + census.busy)};
    if (is_capped(meter->slice))
        share = vendor()->share_of(meter->slice, busy_ns, may_miss_work, &census, now);
    lock(METER_LOCK);

    follow(&meter->yielding_lately, report.is_yielding && !report.is_busy, elapsed_ns, YIELDING_MEMORY_NS);
    bool must_yield = census.yield_until && takes_turns(meter->slice) && believes_claims(meter, now);
    meter->yield_until = must_yield ? census.yield_until : 0;
    meter->total_used_ns += share.used_ns;
    if (report.is_busy && census.busy)
        meter->overlap_ns += elapsed_ns;
    else
        meter->overlap_ns = 0;
    uint64_t cost_ns = cost_of_look(meter, report, &census, share, elapsed_ns);
    if (stalled_since && meter->stall.since == stalled_since) {
        meter->stall.used_ns += share.used_ns;
        meter->stall.charged_ns += cost_ns;
    }
    if (is_capped(meter->slice))
        charge_job(meter, report, &census, share, cost_ns, now);
    update_launch_time(meter, share.used_ns);
    check_for_idle_gpu(meter, now);

    if (report.is_busy || meter->stall.since || now < meter->worked_at + AWAKE_NS)
        return FAST;
    if (meter->waiting)
        return throttled_until(meter, now) ? SLOW : FAST;
    return report.claim_until ? FAST : ASLEEP;
}

/* Returns how much time the next look stands for. */
static uint64_t wait_for_next_look(uint64_t looked_at)
{
    if (pace == FAST) {
        unlock(METER_LOCK);
        sleep_ns(TICK_NS / 2 + random_up_to(TICK_NS)); /* uneven, so as not to fall in step with the kernels */
        lock(METER_LOCK);
        /* A process that was stopped can't have had work all that time. */
        return least(now_ns() - looked_at, 200 * MS);
    }

    int seen = wake_ups;
    const struct timespec *timeout = pace == SLOW ? &(struct timespec){.tv_nsec = SLOW_TICK_NS} : NULL;
    unlock(METER_LOCK);
    syscall(SYS_futex, &wake_ups, FUTEX_WAIT_PRIVATE, seen, timeout);
    uint64_t slept_ns = now_ns() - looked_at;
    /* Work has just begun. A first look at any moment of a tick is as likely to see it as a later one. */
    sleep_ns(random_up_to(TICK_NS));
    lock(METER_LOCK);
    for (struct meter *meter = meters; meter < meters + MAX_SLICES; meter++) {
        bool was_throttled = timeout != NULL;
        follow(&meter->demand_now, was_throttled, slept_ns, 10 * MS);
        follow(&meter->demand_lately, was_throttled, slept_ns, 200 * MS);
        follow(&meter->yielding_lately, false, slept_ns, YIELDING_MEMORY_NS);
    }
    return TICK_NS;
}

static void poll_all_streams(void)
{
    unlock(METER_LOCK);
    lock(POLLING_LOCK);
    lock(METER_LOCK);
    is_looking = true;
    for (struct meter *meter = meters; meter < meters + MAX_SLICES && thread_state == RUNNING; meter++)
        if (meter->slice)
            poll_streams(meter);
    is_looking = false;
    unlock(POLLING_LOCK);
}

/* A process with no cap launches unseen from now on, so what it has counted will no longer be all that it used. */
static void withdraw_counts(void)
{
    unlock(METER_LOCK);
    for (unsigned at = 0; at < grant()->count; at++)
        if (!is_capped(&grant()->slices[at]))
            stop_counting(&grant()->slices[at]);
    lock(METER_LOCK);
}

static void *run_meters(void *unused)
{
    vendor()->relax_capture_mode();
    prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0); /* or we would wake with the program's own timers, just as its work ends */
    lock(METER_LOCK);
    uint64_t looked_at = now_ns();
    while (thread_state == RUNNING) {
        uint64_t elapsed_ns = wait_for_next_look(looked_at);
        looked_at = now_ns();
        int seen = wake_ups;
        pace = ASLEEP; /* so that a launch during this round shows in `wake_ups` */
        if (caps_have_changed())
            follow_caps();
        poll_all_streams();
        enum pace needed = ASLEEP;
        for (struct meter *meter = meters; meter < meters + MAX_SLICES && thread_state == RUNNING; meter++)
            if (meter->slice)
                needed = most(needed, tick(meter, elapsed_ns));
        if (undisturbed_until)
            withdraw_counts();
        pace = seen == wake_ups ? needed : FAST;
    }
    unlock(METER_LOCK);
    return unused;
}

/* The driver's own exit handlers run after this one, and nothing may call it once they have begun.
 * It takes no lock, since a signal handler may call exit while its thread holds one. */
static void stop_thread(void)
{
    thread_state = EXITING;
    uint64_t deadline = now_ns() + EXIT_WAIT_NS;
    while (is_looking && now_ns() < deadline)
        sleep_ns(100 * US);
}

static void start_thread(void)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;
    sigfillset(&all); /* The program's signals must keep going to its own threads. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_meters, NULL) == 0) {
        pthread_detach(thread);
        thread_state = RUNNING;
        pace = FAST;
        atexit(stop_thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool wake_meter(void)
{
    if (thread_state == ABSENT)
        start_thread();
    if (pace != FAST) {
        pace = FAST;
        wake_ups++;
        syscall(SYS_futex, &wake_ups, FUTEX_WAKE_PRIVATE, 1, NULL);
    }
    return thread_state == RUNNING;
}

void join_board_early(const struct slice *slice)
{
    lock(METER_LOCK);
    meter_of(slice);
    wake_meter();
    unlock(METER_LOCK);
}

/* The thread didn't come along, and the driver can't be used in this child. */
void meter_after_fork(void)
{
    if (thread_state != ABSENT)
        thread_state = EXITING;
    is_looking = false;
}
