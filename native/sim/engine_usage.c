/* How much a simulated GPU has been used: samples and counters, read from the turns that engine.c gives out. */
#include "engine_turns.h"

#include <string.h>

struct tally {
    uint64_t first, last;
    struct seat_sample *seats;
};

static void add_to_tally(void *state, const struct sim_runner *runner, uint64_t from, uint64_t ns)
{
    struct tally *tally = state;
    struct seat_sample *seat = &tally->seats[runner->seat];
    uint64_t within_ns = engine_overlap(tally->first, tally->last, from, ns);
    if (within_ns) {
        seat->busy_ns += within_ns;
        seat->last_period = (from + ns - 1) / SAMPLE_PERIOD_NS;
    }
}

void engine_sample(struct sim_gpu *gpu, uint64_t first, uint64_t last, struct seat_sample seats[SIM_SEATS])
{
    memset(seats, 0, SIM_SEATS * sizeof *seats);
    for (unsigned seat = 0; seat < gpu->seats_used; seat++)
        for (uint64_t period = first; period <= last; period++) {
            uint64_t bucket = gpu->seats[seat].busy[period % SIM_PERIODS];
            uint32_t busy_ns = (uint32_t)bucket;
            if (bucket >> 32 == period && busy_ns) {
                seats[seat].busy_ns += busy_ns;
                seats[seat].last_period = period;
            }
        }
    struct tally tally = {.first = first, .last = last, .seats = seats};
    engine_look_ahead(gpu, first * SAMPLE_PERIOD_NS, (last + 1) * SAMPLE_PERIOD_NS, add_to_tally, &tally);
}

uint64_t engine_newest_period(void)
{
    return (now_ns() - SAMPLE_PERIOD_NS / 2) / SAMPLE_PERIOD_NS - 1;
}

static struct sim_account read_account(struct sim_seat *seat)
{
    for (;;) {
        uint64_t made = seat->accounts_made;
        struct sim_account account = seat->accounts[made % 2];
        if (atomic_fetch_add(&seat->accounts_made, 0) == made)
            return account;
    }
}

/* Periods record only time, which is taken to have gone on what each process queued last. */
double engine_recent(struct sim_gpu *gpu, enum sim_counter counter, unsigned periods)
{
    struct seat_sample seats[SIM_SEATS];
    uint64_t newest = engine_newest_period();
    engine_sample(gpu, newest + 1 - periods, newest, seats);
    double total_ns = 0;
    for (unsigned seat = 0; seat < SIM_SEATS; seat++) {
        double rate = 1;
        if (seats[seat].busy_ns && counter != SIM_BUSY) {
            struct sim_account last = read_account(&gpu->seats[seat]);
            rate = (last.at_to[counter] - last.at_from[counter]) / (double)most(1, last.to_ns - last.from_ns);
        }
        total_ns += rate * (double)seats[seat].busy_ns;
    }
    return total_ns / (double)(periods * SAMPLE_PERIOD_NS);
}

void engine_totals(struct sim_gpu *gpu, uint64_t now, double totals[SIM_COUNTERS])
{
    engine_look_ahead(gpu, now, now, engine_note_progress, gpu);
    memset(totals, 0, SIM_COUNTERS * sizeof *totals);
    for (struct sim_seat *seat = gpu->seats; seat < gpu->seats + gpu->seats_used; seat++) {
        struct sim_account account = read_account(seat);
        double done = engine_fraction_done(&account, seat->done_ns);
        for (unsigned at = 0; at < SIM_COUNTERS; at++)
            totals[at] += account.at_from[at] + done * (account.at_to[at] - account.at_from[at]);
    }
}
