/* Holds a job to its share of a device's time, and sees that it gets it. docs/limiter.md has the rules.
 *
 *   admission.c  decides, in the program's own thread, when a launch may go ahead
 *   streams.c    follows which launches have finished, without disturbing the program
 *   meter.c      a thread that looks about once a millisecond whether the process has work, and charges the job
 *   waits.c      makes up for brief work that those looks miss
 *   budget.c     the job's credit, and when it is throttled for lack of it
 *   caps.c       follows a cap that is changed while the job runs
 *   timetable.c  the instants at which every job, on every node, stops and resumes
 *   stalls.c     tells waiting for a throttled peer from a long kernel
 *   board.c      what the jobs on a node tell each other
 *
 * METER_LOCK guards all that is declared here, and is never held across a call into the driver.
 */
#ifndef COMPUTE_H
#define COMPUTE_H

#include "vendor.h"

#include <pthread.h>

enum { MAX_IN_FLIGHT = 64, FIRST_IN_FLIGHT = 4 };

/* An event that was recorded in a stream. Once it is reached, all the launches before it have finished. */
struct mark {
    void *event;
    uint64_t launches;
    const void *kernel; /* the function or graph that was launched last */
};

/* Launches that are let in against the other rules, because unfinished work may be waiting for them. */
struct instalments {
    unsigned count, admissions_left;
};

/* One stream's launches. The counts only grow, also when the entry is reused for another stream. It is never freed. */
struct stream {
    struct meter *meter; /* NULL once its context has ended */
    void *context;
    void *handle;
    pthread_t thread; /* whose default stream it is, if it is a per-thread one */
    bool is_per_thread, is_destroyed, is_being_marked;
    unsigned launching; /* threads that are between `before_launch` and `after_launch` */
    unsigned window;    /* the most launches that may be unfinished. It starts small, and grows as they finish. */
    unsigned allowance; /* launches that may still go ahead with no question to the driver */
    uint64_t launched, marked, finished;
    uint64_t launched_at;
    uint64_t stalled_since; /* when it last finished a launch, or got one while it had none */
    struct instalments instalments;
    const void *last_kernel;
    unsigned marks_made, marks_reached;
    struct mark marks[MAX_IN_FLIGHT];
    struct stream *next;
};

/* The time for which a process has had work, and none of it has finished. */
struct stall {
    uint64_t since; /* 0 while there is no work */
    uint64_t used_ns, charged_ns;
    uint64_t opened_at; /* when launches were last let in, in case the work waits for them */
    struct instalments instalments;
    bool is_blocked; /* The driver shows the device idle, so the work isn't running */
};

/* What earlier stalls have shown. */
struct stall_history {
    uint64_t previous_ns; /* how long the work before this took */
    uint64_t lateness_ns; /* how long after a resume instant the last unexplained stall ended */
    uint64_t longest_ns;  /* of the recent stalls that were taken for kernels */
    uint64_t on_trust_ns; /* refunded on the evidence of one stall alone */
    uint64_t waited_at;   /* when one was last found to be a wait for peers, beyond doubt */
    int evidence;         /* that the process has peers */
};

/* The program's waits for its newest launch, and how they compare with the looks. */
struct waits {
    uint64_t launched_at, looked_at;
    uint64_t previous_ns; /* from a launch to the end of its wait, the last time that no look came between */
    bool was_prompt;      /* The last wait directly followed the call before it. */
    uint64_t ended_at;    /* when a call that waits last returned */
    bool is_over;         /* The program has seen the work end. */
    uint64_t timed_ns;    /* work that waits have shown since the last look */
    uint64_t seen_ns;     /* work that looks have shown since that launch, and that offsets no wait yet */
    uint64_t surplus_ns;  /* what looks have shown beyond the waits */
};

/* One process on one GPU. */
struct meter {
    const struct slice *slice;
    uint64_t launch_ns;         /* recent device time for a launch */
    uint64_t used_ns, finished; /* since that was last updated */
    uint64_t total_used_ns;
    uint64_t worked_at;          /* when a launch was last made or finished */
    uint64_t active_at;          /* when a launch was last made, finished, seen unfinished or held back */
    unsigned waiting;            /* threads whose launches are held back */
    uint64_t stop_at, resume_at; /* 0 unless the job has run out of credit */
    uint64_t yield_until;        /* a neighbour's claim */
    double yielding_lately;      /* the part of the last three seconds in which it waited for claims */
    uint64_t disbelieve_until;   /* claims are passed over, since those who made them left the GPU idle */
    uint64_t checked_claims_at;
    uint64_t short_at;                /* when it last claimed the GPU, or was throttled */
    double demand_now, demand_lately; /* the part of the last 10 and 200 ms in which it wanted the GPU */
    uint64_t overlap_ns;              /* for how long it and others have had work at once */
    uint64_t checked_idle_at;
    uint64_t late_at; /* when a look last came long after the one before */
    struct stall stall;
    struct stall_history history;
    struct waits waits;
};

/* admission.c */
struct launch {
    struct stream *stream; /* NULL if it isn't metered */
    const void *kernel;
    bool needs_mark;
};
struct launch before_launch(void *stream, const void *kernel);
/* Takes what the driver's call returned, where 0 is success, and returns it. */
int after_launch(struct launch launch, int result);
/* Until this time, no capped neighbour can need a job with no cap to make way. */
extern _Atomic uint64_t undisturbed_until;

static inline bool is_undisturbed(void)
{
    return undisturbed_until && clock_ns(CLOCK_MONOTONIC_COARSE) < undisturbed_until;
}

/* streams.c. Those that call the driver drop METER_LOCK meanwhile. */
extern atomic_uint captures;
/* With no context, any will do. */
struct stream *find_stream(void *handle, void *context);
struct stream *add_stream(struct meter *meter, void *handle, void *context);
bool can_be_queried(const struct stream *stream);
void mark_stream(struct stream *stream);
/* The stream's context need not be current. */
void poll_marks(struct stream *stream);
/* For the meter's thread, under POLLING_LOCK. */
void poll_streams(const struct meter *meter);
bool has_work(const struct meter *meter);
/* For hooks, and not under METER_LOCK. The meter's thread must not ask a stream that is being captured, which would
 * break the capture, or one that has been destroyed. So those that come before such a call wait for its round to end.
 */
void expect_capture(void);
void uncount_capture(void);
void retire_stream(void *handle);

/* meter.c */
struct meter *meter_of(const struct slice *slice);
/* Returns false if there is no thread to do the metering, as at exit. */
bool wake_meter(void);
void forget_old_cap(const struct slice *slice);

/* waits.c */
#define BRIEF_NS (200 * US) /* Looks may miss much of a kernel that is shorter. */
void expect_wait(struct waits *waits, uint64_t now);
/* For hooks, and not under METER_LOCK. The call has just returned, and `is_over` if it found the work finished. */
void note_wait(const struct slice *slice, uint64_t began_at, bool is_over);
/* Takes what this look found, and returns the work since the last one that is still to be charged. */
uint64_t work_missed_by_looks(struct waits *waits, uint64_t busy_ns, uint64_t now);

/* caps.c */
/* It needs no lock. */
bool caps_have_changed(void);
void follow_caps(void);

/* budget.c */
#define BANK_NS (250 * MS) /* the most credit that a job can have */
uint64_t credit_ns(const struct slice *slice, uint64_t now);
void charge_time(const struct slice *slice, uint64_t used_ns, uint64_t bank_ns, uint64_t now);
void forgive_debt(const struct slice *slice, uint64_t now);
/* Carries the job's debt over to its new cap, and drops the credit that it has saved. */
void convert_budget(const struct slice *slice, unsigned old_cores, uint64_t now);
void start_after_pause(const struct slice *slice, uint64_t now);
void refund_time(struct meter *meter, uint64_t refund_ns, uint64_t kept_ns, uint64_t kept_since);
/* When launches may go on, or 0 if they may now. */
/* Forgets when the job was to stop and to resume, so that `throttled_until` decides anew. */
void clear_throttle(struct meter *meter);
uint64_t throttled_until(struct meter *meter, uint64_t now);

/* timetable.c. All times are the monotonic clock's. */
uint64_t resume_instant_before(uint64_t time);
uint64_t resume_instant_after(uint64_t time);
uint64_t stop_instant_after(uint64_t time, unsigned cores);

/* stalls.c */
void note_launch(struct meter *meter, uint64_t now);
void note_progress(struct meter *meter, uint64_t launches, const void *kernel, uint64_t now);
void note_idle_gpu(struct meter *meter, bool is_idle);
bool has_peers(const struct meter *meter, uint64_t now);
/* Whether to let a launch in against every other rule, because the unfinished work may be waiting for it. */
bool admit_if_stuck(struct stream *stream, uint64_t waiting_since, uint64_t now);

/* board.c. `exchange_posts` is for the meter's thread alone, and neither is called under METER_LOCK. */
#define RANKS_PRIORITY UINT64_MAX
enum { MAX_NEIGHBOURS = 128 };
struct report {
    bool is_busy, is_active, is_yielding;
    bool is_behind; /* it has missed whole turns */
    bool is_light;  /* it seldom wants the GPU */
    uint64_t short_at, claim_until, priority, total_used_ns;
};
struct census {
    unsigned busy;  /* other processes that have work now */
    bool other_job; /* has wanted the GPU of late */
    bool other_job_yields;
    bool has_rival;                               /* another job claims the GPU, and won't make way for us */
    uint64_t yield_until;                         /* the end of the last claim that goes before ours */
    unsigned recent, recent_pids[MAX_NEIGHBOURS]; /* those that NVML may still show. An unknown id is 0. */
};
void exchange_posts(const struct slice *slice, struct report report, uint64_t now, struct census *census);
bool neighbour_is_short(uint64_t now);
void stop_counting(const struct slice *slice);

/* What a vendor's `share_of` makes of a look. */
#define SAMPLE_MEMORY_NS (2500 * MS) /* a busy process can go without a sample for about this long */
struct share {
    uint64_t used_ns;   /* our part of the time for which we had work */
    bool has_outsiders; /* processes that aren't on the board are using the GPU */
};

#endif
