/* Decides when a launch may go ahead: the job has credit, no neighbour has claimed the GPU, and little is queued.
 *
 * Calls into a real driver are dear, so launches are admitted in groups. The first of a group is checked in full and
 * gets a mark. The rest need only the clock.
 */
#include "compute.h"

#include <sched.h>

#define QUEUE_NS (2 * MS) /* work to let in ahead of the device, since what is queued can't be held back */
#define PAUSE_NS (20 * MS)
#define LONGEST_YIELD_NS SECOND /* so that a job whose neighbours' caps leave it nothing still moves */
#define BOARD_CHECK_NS (20 * MS)
#define SPIN 1
enum { GROUPS_IN_FLIGHT = 4 };

_Atomic uint64_t undisturbed_until;
static atomic_bool is_only_observed; /* It is metered for monitoring's sake, and nothing holds its launches back. */

/* A job with no cap is metered only while it may have to make way. Its launches come by here every BOARD_CHECK_NS, and
 * so it learns that it has been given one. */
static bool must_be_metered(void)
{
    static _Atomic uint64_t needed_until;
    uint64_t now = now_ns();
    if (caps_have_changed()) {
        lock(METER_LOCK);
        follow_caps();
        unlock(METER_LOCK);
    }
    if (now < needed_until)
        return true;
    bool may_have_to_wait = grant()->capped || (grant()->takes_turns && neighbour_is_short(now));
    if (may_have_to_wait || vendor()->is_always_metered) {
        is_only_observed = !may_have_to_wait;
        undisturbed_until = 0;
        needed_until = now + BOARD_CHECK_NS;
        return true;
    }
    uint64_t was_undisturbed_until = atomic_exchange(&undisturbed_until, now + BOARD_CHECK_NS);
    bool was_metered = !was_undisturbed_until && needed_until;
    if (was_metered) {
        lock(METER_LOCK);
        wake_meter(); /* to say so on the board */
        unlock(METER_LOCK);
    }
    return false;
}

static unsigned most_in_flight(const struct stream *stream, uint64_t now)
{
    const struct meter *meter = stream->meter;
    uint64_t each_ns = most(meter->launch_ns, US);
    uint64_t at_least = each_ns < QUEUE_NS ? 2 : 1;
    if (is_capped(meter->slice)) {
        /* More keep the GPU from idling between long kernels, also with a brief one among them, if the job can pay. */
        uint64_t affordable = credit_ns(meter->slice, now) * meter->slice->cores / 100 / each_ns;
        at_least = each_ns < 2 * QUEUE_NS ? 3 : least(1 + affordable, 3);
    }
    return (unsigned)least(stream->window, most(QUEUE_NS / each_ns, at_least));
}

static unsigned group_size(const struct stream *stream, uint64_t now)
{
    return (unsigned)most(1, most_in_flight(stream, now) / GROUPS_IN_FLIGHT);
}

static bool has_room(const struct stream *stream, uint64_t now)
{
    return stream->launched - stream->finished + group_size(stream, now) <= most_in_flight(stream, now);
}

/* How long to wait before asking again: 0 to go ahead, or SPIN. */
static uint64_t delay_for(struct stream *stream, uint64_t waiting_since, uint64_t now)
{
    struct meter *meter = stream->meter;
    uint64_t resume_at = throttled_until(meter, now);
    if (resume_at) {
        /* Unfinished work may yet be refunded. */
        uint64_t longest_ns = meter->stall.since ? 500 * US : 20 * MS;
        return least(resume_at - now, longest_ns) + SPIN;
    }
    if (now < meter->yield_until && now < waiting_since + LONGEST_YIELD_NS)
        return least(meter->yield_until - now, MS) + SPIN;

    if (!has_room(stream, now))
        poll_marks(stream);
    if (!stream->meter || has_room(stream, now))
        return 0;
    uint64_t queued = stream->launched - stream->finished;
    uint64_t queued_ns = queued * meter->launch_ns;
    if (queued_ns < 400 * US && now < meter->stall.since + MS)
        return SPIN;
    return queued == 1 ? 100 * US : 250 * US;
}

static void wait_for_admission(struct stream *stream)
{
    if (is_only_observed) {
        stream->allowance = MAX_IN_FLIGHT / GROUPS_IN_FLIGHT - 1;
        return;
    }
    struct meter *meter = stream->meter;
    uint64_t since = now_ns();
    uint64_t now = since;
    if (!meter->stall.since && now > meter->active_at + PAUSE_NS && is_capped(meter->slice))
        start_after_pause(meter->slice, now);
    /* What follows a pause may be far longer than what came before. */
    if (stream->finished == stream->launched && now > stream->launched_at + QUEUE_NS)
        stream->window = FIRST_IN_FLIGHT;

    stream->allowance = 0;
    meter->waiting++;
    while (stream->meter) {
        uint64_t delay_ns = delay_for(stream, since, now);
        if (!delay_ns) {
            stream->allowance = stream->meter ? group_size(stream, now) - 1 : 0;
            break;
        }
        if (!stream->meter || admit_if_stuck(stream, since, now))
            break;
        /* Once the meter knows that it is throttled, it has little to do. */
        bool meter_knows = now > since && throttled_until(meter, now);
        if (!meter_knows && !wake_meter())
            break;
        unlock(METER_LOCK);
        if (delay_ns == SPIN)
            sched_yield();
        else
            sleep_ns(delay_ns);
        lock(METER_LOCK);
        now = now_ns();
    }
    meter->waiting--;
}

/* For the rest of a group. NULL if the launch has to be checked in full. */
static struct stream *admit_in_group(void *handle)
{
    void *context = vendor()->context_to_tell_apart(handle);
    lock(METER_LOCK);
    struct stream *stream = captures ? NULL : find_stream(handle, context);
    uint64_t now = now_ns();
    bool is_admitted = stream && stream->allowance && now < stream->launched_at + QUEUE_NS &&
                       now >= stream->meter->yield_until && !throttled_until(stream->meter, now);
    if (is_admitted) {
        stream->allowance--;
        stream->launching++;
    }
    unlock(METER_LOCK);
    return is_admitted ? stream : NULL;
}

static struct stream *admit_first_of_group(void *handle)
{
    /* A captured launch runs nothing. Its graph is metered when that is launched. */
    void *context;
    if (!must_be_metered() || vendor()->is_capturing(handle) || !vendor()->context_of_stream(handle, &context))
        return NULL;
    lock(METER_LOCK);
    struct stream *stream = find_stream(handle, context);
    if (!stream) {
        unlock(METER_LOCK);
        const struct slice *slice = vendor()->slice_of_context(context);
        if (!slice || !(takes_turns(slice) || vendor()->is_always_metered))
            return NULL;
        lock(METER_LOCK);
        stream = find_stream(handle, context); /* Another thread may have added it meanwhile. */
        if (!stream)
            stream = add_stream(meter_of(slice), handle, context);
    }
    if (stream)
        stream->launching++;
    unlock(METER_LOCK);
    if (!stream)
        return NULL;

    int mode = vendor()->relax_capture_mode();
    lock(METER_LOCK);
    if (stream->meter)
        wait_for_admission(stream);
    unlock(METER_LOCK);
    vendor()->restore_capture_mode(mode);
    return stream;
}

struct launch before_launch(void *handle, const void *kernel)
{
    struct stream *stream = undisturbed_until ? NULL : admit_in_group(handle);
    if (stream)
        return (struct launch){.stream = stream, .kernel = kernel, .needs_mark = false};
    stream = admit_first_of_group(handle);
    return (struct launch){.stream = stream, .kernel = kernel, .needs_mark = true};
}

int after_launch(struct launch launch, int result)
{
    struct stream *stream = launch.stream;
    if (!stream)
        return result;
    lock(METER_LOCK);
    if (result == 0 && stream->meter && wake_meter()) {
        stream->launched_at = now_ns();
        if (stream->finished == stream->launched)
            stream->stalled_since = stream->launched_at;
        stream->launched++;
        stream->last_kernel = launch.kernel;
        note_launch(stream->meter, stream->launched_at);
        expect_wait(&stream->meter->waits, stream->launched_at);
        if (launch.needs_mark || !can_be_queried(stream))
            mark_stream(stream);
    }
    stream->launching--;
    unlock(METER_LOCK);
    return result;
}
