/* Processes take turns on a GPU in slices of 2 ms, and one that runs out of work gives up the rest of its turn.
 *
 * Nothing runs in the background. Whoever calls in replays the turns since the last call on a draft of the runlist,
 * and publishes that with one compare-and-swap. So a process that is stopped or killed mid-call holds nobody up, as
 * on hardware.
 */
#include "engine_turns.h"

#include <stddef.h>
#include <string.h>

#define TURN_NS (2 * MS)
#define SWEEP_NS (5 * MS)
#define UNSEEN_PIDS 5000000 /* above any real process id */

/* A GPU's `runlist` is a version, above 16 bits that number the current draft. Seat N owns drafts 2N and 2N + 1. */
enum { DRAFT_BITS = 16, DRAFT_MASK = (1 << DRAFT_BITS) - 1 };

static void copy(struct sim_runlist *to, const struct sim_runlist *from)
{
    memcpy(to, from, offsetof(struct sim_runlist, runners));
    to->count = (unsigned)least(to->count, SIM_SEATS); /* The source may be mid-write, which the caller finds out. */
    memcpy(to->runners, from->runners, to->count * sizeof *to->runners);
}

static uint64_t read_runlist(struct sim_gpu *gpu, struct sim_runlist *out)
{
    for (;;) {
        uint64_t current = gpu->runlist;
        if (current) {
            copy(out, &gpu->seats[(current & DRAFT_MASK) / 2].drafts[current % 2]);
        } else {
            out->clock = 0;
            out->turn_left_ns = 0;
            out->count = 0;
        }
        if (atomic_fetch_add(&gpu->runlist, 0) == current) /* A full barrier, which a plain load is not. */
            return current;
    }
}

static void remove_runner(struct sim_runlist *list, unsigned at)
{
    list->count--;
    memmove(list->runners + at, list->runners + at + 1, (list->count - at) * sizeof *list->runners);
    if (at == 0)
        list->turn_left_ns = 0;
}

/* A runner with no work left is on the list only because a kernel of its own spins. */
static int is_spinning(const struct sim_runner *runner)
{
    return runner->done_ns == runner->submitted_ns;
}

static void replay(struct sim_runlist *list, uint64_t until, observer *ran, void *state)
{
    while (list->count && list->clock < until) {
        struct sim_runner runner = list->runners[0];
        if (!list->turn_left_ns)
            list->turn_left_ns = TURN_NS;
        uint64_t ns = until - list->clock;
        if (!is_spinning(&runner))
            ns = least(ns, runner.submitted_ns - runner.done_ns);
        if (list->count > 1)
            ns = least(ns, list->turn_left_ns);
        if (ran)
            ran(state, &runner, list->clock, ns);
        list->clock += ns;
        if (!is_spinning(&runner)) {
            runner.done_ns += ns;
            list->runners[0].done_ns = runner.done_ns;
        }
        list->turn_left_ns = (list->turn_left_ns + TURN_NS - ns % TURN_NS) % TURN_NS;
        int wants_more = runner.done_ns < runner.submitted_ns || runner.spins;
        if (!wants_more || !list->turn_left_ns) {
            remove_runner(list, 0);
            if (wants_more)
                list->runners[list->count++] = runner;
        }
    }
    list->clock = most(list->clock, until);
}

uint64_t engine_overlap(uint64_t first, uint64_t last, uint64_t from, uint64_t ns)
{
    uint64_t start = most(from, first * SAMPLE_PERIOD_NS);
    uint64_t end = least(from + ns, (last + 1) * SAMPLE_PERIOD_NS);
    return minus(end, start);
}

void engine_note_progress(void *gpu, const struct sim_runner *runner, uint64_t from, uint64_t ns)
{
    (void)from;
    struct sim_seat *seat = &((struct sim_gpu *)gpu)->seats[runner->seat];
    if (seat->serial == runner->serial && !is_spinning(runner) && seat->done_ns < runner->done_ns + ns)
        atomic_store_explicit(&seat->done_ns, runner->done_ns + ns, memory_order_relaxed);
}

static void record(void *gpu, const struct sim_runner *runner, uint64_t from, uint64_t ns)
{
    struct sim_seat *seat = &((struct sim_gpu *)gpu)->seats[runner->seat];
    if (seat->serial != runner->serial)
        return;
    engine_note_progress(gpu, runner, from, ns);
    for (uint64_t period = from / SAMPLE_PERIOD_NS; period <= (from + ns) / SAMPLE_PERIOD_NS; period++) {
        _Atomic uint64_t *bucket = &seat->busy[period % SIM_PERIODS];
        uint64_t old = *bucket;
        uint64_t within_ns = engine_overlap(period, period, from, ns);
        uint64_t updated;
        do {
            uint64_t so_far = old >> 32 == period ? old : period << 32; /* It may still hold an earlier period. */
            updated = so_far + within_ns;
        } while (!atomic_compare_exchange_weak(bucket, &old, updated));
    }
    if (is_spinning(runner))
        return;
    for (uint64_t number = seat->marks_stamped; number < seat->marks_made; number++) {
        struct sim_mark *mark = &seat->marks[number % SIM_MARKS];
        uint64_t work_ns = mark->work_ns;
        if (work_ns > runner->done_ns + ns)
            break;
        if (work_ns > runner->done_ns)
            mark->reached_at = from + work_ns - runner->done_ns;
        uint64_t expected = number;
        if (mark->reached_at)
            atomic_compare_exchange_strong(&seat->marks_stamped, &expected, number + 1);
    }
}

/* The driver drops a dead process's work. */
static void drop_dead(struct sim_gpu *gpu, struct sim_runlist *list)
{
    for (unsigned at = list->count; at-- > 0;) {
        struct sim_seat *seat = &gpu->seats[list->runners[at].seat];
        if (seat->serial != list->runners[at].serial || !sim_claimant(seat))
            remove_runner(list, at);
    }
}

static struct sim_runner *runner_of(struct sim_runlist *list, unsigned serial)
{
    for (unsigned at = 0; at < list->count; at++)
        if (list->runners[at].serial == serial)
            return &list->runners[at];
    return NULL;
}

void engine_submit(struct channel *channel, uint64_t work_ns)
{
    struct sim_gpu *gpu = channel->gpu;
    unsigned seat = (unsigned)(channel->seat - gpu->seats);
    unsigned serial = channel->seat->serial;
    struct sim_runlist before;
    struct sim_runlist *draft;
    uint64_t current;
    uint64_t next;
    uint64_t now;
    uint64_t done_ns;
    uint64_t releasing_ns = least(channel->submitted_ns + work_ns, channel->blocked_ns) - channel->released_ns;
    int sweep;
    do {
        current = read_runlist(gpu, &before);
        now = now_ns();
        sweep = now - channel->swept_at > SWEEP_NS;
        if (sweep)
            drop_dead(gpu, &before);
        unsigned spare = 2 * seat; /* whichever of our two drafts is not current */
        if ((current & DRAFT_MASK) == spare)
            spare++;
        draft = &channel->seat->drafts[spare % 2];
        copy(draft, &before);
        replay(draft, now, NULL, NULL);
        struct sim_runner *ours = runner_of(draft, serial);
        done_ns = ours ? ours->done_ns : channel->released_ns;
        if (releasing_ns && !ours) {
            if (draft->count == SIM_SEATS)
                drop_dead(gpu, draft);
            ours = &draft->runners[draft->count++];
            *ours = (struct sim_runner){.seat = seat, .serial = serial, .submitted_ns = done_ns, .done_ns = done_ns};
        }
        if (ours) {
            ours->submitted_ns += releasing_ns;
            ours->spins = channel->spins;
        }
        uint64_t version = current >> DRAFT_BITS;
        next = (version + 1) << DRAFT_BITS | spare;
    } while (!atomic_compare_exchange_strong(&gpu->runlist, &current, next));
    replay(&before, now, record, gpu);
    channel->submitted_ns += work_ns;
    channel->released_ns += releasing_ns;
    channel->done_ns = done_ns;
    if (sweep)
        channel->swept_at = now;
}

double engine_fraction_done(const struct sim_account *account, uint64_t done_ns)
{
    if (done_ns >= account->to_ns)
        return 1;
    if (done_ns <= account->from_ns)
        return 0;
    return (double)(done_ns - account->from_ns) / (double)(account->to_ns - account->from_ns);
}

/* With no amounts, this forgets what is queued. */
void engine_account(struct channel *channel, const double amounts[SIM_COUNTERS])
{
    struct sim_seat *seat = channel->seat;
    uint64_t made = seat->accounts_made;
    const struct sim_account *restrict old = &seat->accounts[made % 2];
    struct sim_account *restrict new = &seat->accounts[(made + 1) % 2];
    double done = engine_fraction_done(old, channel->done_ns);
    new->from_ns = channel->done_ns;
    new->to_ns = channel->submitted_ns;
    for (unsigned at = 0; at < SIM_COUNTERS; at++) {
        new->at_from[at] = old->at_from[at] + done * (old->at_to[at] - old->at_from[at]);
        new->at_to[at] = amounts ? old->at_to[at] + amounts[at] : new->at_from[at];
    }
    atomic_store_explicit(&seat->accounts_made, made + 1, memory_order_release);
}

uint64_t engine_mark(struct channel *channel)
{
    uint64_t number = channel->seat->marks_made;
    struct sim_mark *mark = &channel->seat->marks[number % SIM_MARKS];
    mark->reached_at = 0;
    mark->work_ns = channel->submitted_ns;
    channel->seat->marks_made++;
    engine_submit(channel, 0);
    if (channel->done_ns == channel->submitted_ns) {
        uint64_t oldest_kept = minus(number, SIM_MARKS) + 1;
        for (uint64_t earlier = most(channel->seat->marks_stamped, oldest_kept); earlier < number; earlier++)
            engine_mark_time(channel, earlier);
        mark->reached_at = now_ns();
        channel->seat->marks_stamped = number + 1;
    }
    return number;
}

/* For a mark that has been reached. The process that replayed that moment may be slow to write it down, or stopped. */
uint64_t engine_mark_time(struct channel *channel, uint64_t number)
{
    struct sim_mark *mark = &channel->seat->marks[number % SIM_MARKS];
    uint64_t asked = now_ns();
    uint64_t none = 0;
    while (!mark->reached_at && now_ns() - asked < 5 * MS)
        sleep_ns(20 * US);
    atomic_compare_exchange_strong(&mark->reached_at, &none, asked);
    return mark->reached_at;
}

int engine_open(struct channel *channel, struct sim_gpu *gpu)
{
    for (unsigned at = 0; at < SIM_SEATS; at++) {
        struct sim_seat *seat = &gpu->seats[at];
        /* What a dead process left must be gone before the seat looks taken, so the seat's second byte is claimed
         * first. */
        if (!sim_claim((char *)seat + 1))
            continue;
        seat->serial = ++gpu->serials;
        seat->contexts = 0;
        seat->marks_stamped = 0;
        seat->marks_made = 0;
        seat->memory_bytes = 0;
        seat->managed_bytes = 0;
        seat->cgroup = 0;
        for (unsigned period = 0; period < SIM_PERIODS; period++)
            seat->busy[period] = 0;
        unsigned used = gpu->seats_used;
        while (used <= at)
            atomic_compare_exchange_weak(&gpu->seats_used, &used, at + 1);
        uint64_t done_ns = seat->done_ns;
        *channel = (struct channel){.gpu = gpu,
                                    .seat = seat,
                                    .submitted_ns = done_ns,
                                    .done_ns = done_ns,
                                    .released_ns = done_ns,
                                    .blocked_ns = UNBLOCKED};
        engine_account(channel, NULL);
        return sim_claim(seat);
    }
    return 0;
}

static uint64_t memory_used(struct sim_gpu *gpu, int of_the_living)
{
    uint64_t bytes = 0;
    for (struct sim_seat *seat = gpu->seats; seat < gpu->seats + gpu->seats_used; seat++)
        if (seat->memory_bytes && (!of_the_living || sim_claimant(seat)))
            bytes += seat->memory_bytes;
    return bytes;
}

uint64_t engine_memory_used(struct sim_gpu *gpu)
{
    return memory_used(gpu, 1);
}

int engine_take_memory(struct channel *channel, uint64_t bytes)
{
    uint64_t usable = channel->gpu->memory_bytes - channel->gpu->reserved_bytes;
    if (bytes > usable)
        return 0;
    channel->seat->memory_bytes += bytes;
    if (memory_used(channel->gpu, 0) <= usable || memory_used(channel->gpu, 1) <= usable)
        return 1;
    channel->seat->memory_bytes -= bytes;
    return 0;
}

void engine_return_memory(struct channel *channel, uint64_t bytes)
{
    channel->seat->memory_bytes -= bytes;
}

/* Inside a container, the host's ids match nothing that can be seen. */
unsigned engine_host_pid(struct sim_seat *seat)
{
    int pid = seat->contexts ? sim_claimant(seat) : 0;
    return pid < 0 ? UNSEEN_PIDS + seat->serial : (unsigned)pid;
}

/* Jumps over whole rounds in which nobody finishes, so that a look costs no more as kernels run on. The two rounds
 * before `until` are left, in which `ran` will see everyone. */
static void skip_rounds(struct sim_runlist *list, uint64_t until, observer *ran, void *state)
{
    while (list->count) {
        uint64_t round_ns = list->count * TURN_NS;
        if (list->clock + 3 * round_ns > until)
            break;
        uint64_t rounds = (until - list->clock) / round_ns - 2;
        for (struct sim_runner *runner = list->runners; runner < list->runners + list->count; runner++)
            if (!is_spinning(runner))
                rounds = least(rounds, (runner->submitted_ns - runner->done_ns - 1) / TURN_NS);
        for (struct sim_runner *runner = list->runners; runner < list->runners + list->count; runner++)
            if (!is_spinning(runner))
                runner->done_ns += rounds * TURN_NS;
        list->clock += rounds * round_ns;
        replay(list, list->clock + round_ns, ran, state);
    }
}

void engine_look_ahead(struct sim_gpu *gpu, uint64_t from, uint64_t until, observer *ran, void *state)
{
    struct sim_runlist list;
    read_runlist(gpu, &list);
    drop_dead(gpu, &list);
    skip_rounds(&list, from, ran, state);
    replay(&list, until, ran, state);
}
