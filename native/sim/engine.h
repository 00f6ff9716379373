/* A simulated GPU's memory and time, shared between processes. Within a process, the caller serialises calls. */
#ifndef SIM_ENGINE_H
#define SIM_ENGINE_H

#include "machine.h"

#define SAMPLE_PERIOD_NS (SECOND / 6)

#define UNBLOCKED UINT64_MAX

/* This process's connection to one GPU. Its work runs in the order submitted. */
struct channel {
    struct sim_gpu *gpu;
    struct sim_seat *seat;
    uint64_t submitted_ns, done_ns, swept_at;
    uint64_t released_ns; /* how much of what was submitted the GPU has been given */
    uint64_t blocked_ns;  /* where the work must stop, until this is raised */
    int spins;            /* stopped there, it goes on taking its turns */
};

int engine_open(struct channel *channel, struct sim_gpu *gpu);
/* Adds work, which may be none, and brings `done_ns` up to now. */
void engine_submit(struct channel *channel, uint64_t work_ns);
/* Says how much the work just submitted adds to each counter. */
void engine_account(struct channel *channel, const double amounts[SIM_COUNTERS]);
/* Asks for the time at which the work submitted so far is finished. Returns the mark's number. */
uint64_t engine_mark(struct channel *channel);
uint64_t engine_mark_time(struct channel *channel, uint64_t mark);

int engine_take_memory(struct channel *channel, uint64_t bytes);
void engine_return_memory(struct channel *channel, uint64_t bytes);
uint64_t engine_memory_used(struct sim_gpu *gpu);

/* 0 for a seat with no live context. */
unsigned engine_host_pid(struct sim_seat *seat);

/* The rest is in engine_usage.c. */
struct seat_sample {
    uint64_t busy_ns, last_period;
};
/* Each seat's device time in periods that have ended, and the last of them in which it had any. */
void engine_sample(struct sim_gpu *gpu, uint64_t first, uint64_t last, struct seat_sample seats[SIM_SEATS]);
/* Samples come late: a period shows only when half of the next has passed. */
uint64_t engine_newest_period(void);
/* A counter's ratio over the newest periods. */
double engine_recent(struct sim_gpu *gpu, enum sim_counter counter, unsigned periods);
void engine_totals(struct sim_gpu *gpu, uint64_t now, double totals[SIM_COUNTERS]);

#endif
