/* What engine_usage.c needs to know of the turns that engine.c gives out. */
#ifndef SIM_ENGINE_TURNS_H
#define SIM_ENGINE_TURNS_H

#include "engine.h"

/* Is told that a runner had the GPU for `ns`, starting at `from`. */
typedef void observer(void *state, const struct sim_runner *runner, uint64_t from, uint64_t ns);

/* Long kernels run on while nobody calls in. `ran` sees every turn after `from`, and some before. */
void engine_look_ahead(struct sim_gpu *gpu, uint64_t from, uint64_t until, observer *ran, void *state);
/* An observer that brings the `done_ns` of the runner's seat up to date. */
void engine_note_progress(void *gpu, const struct sim_runner *runner, uint64_t from, uint64_t ns);
/* How many nanoseconds of a turn fall in the sampling periods from `first` to `last`. */
uint64_t engine_overlap(uint64_t first, uint64_t last, uint64_t from, uint64_t ns);
/* How much of the work in an account is finished, from 0 to 1. */
double engine_fraction_done(const struct sim_account *account, uint64_t done_ns);

#endif
