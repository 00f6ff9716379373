/* Work that waits for the host or for other processes: a stream's wait on a value, and a kernel that meets its peers.
 *
 * A device's work stops at its oldest wait. A thread stands in for the device there: it watches the host memory that
 * the wait is on, and lets the work go on. So ranks make progress while their programs call nothing, as on hardware.
 */
#include "waits.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

struct pending_wait {
    struct wait wait;
    uint64_t position_ns; /* in the device's submitted work */
    struct pending_wait *next;
};

static void stop_at_oldest(struct waits *waits)
{
    struct pending_wait *oldest = waits->oldest;
    waits->channel->blocked_ns = oldest ? oldest->position_ns : UNBLOCKED;
    waits->channel->spins = oldest && oldest->wait.kind == MEETING;
}

static int is_over(const struct wait *wait)
{
    if (wait->kind == VALUE)
        return (int32_t)(*wait->words - (uint32_t)wait->value) >= 0;
    if (wait->kind == LONG_VALUE)
        return *wait->long_word >= wait->value;
    for (unsigned peer = 0; peer < wait->ranks; peer++)
        if (wait->words[peer] < wait->words[wait->rank])
            return 0;
    return 1;
}

static void sit_out(const struct wait *wait)
{
    if (wait->kind == MEETING)
        wait->words[wait->rank]++;
    /* Ranks in step meet within moments. One that is kept waiting must leave the CPU to those that it waits for. */
    uint64_t arrived_at = now_ns();
    while (!is_over(wait))
        sleep_ns(now_ns() - arrived_at < MS ? 20 * US : 200 * US);
}

/* Sleeps where `wait_for` would spin, since there may be more ranks than CPUs. */
static void reach(struct waits *waits, uint64_t position_ns)
{
    struct channel *channel = waits->channel;
    engine_submit(channel, 0);
    while (channel->done_ns < position_ns) {
        uint64_t soonest_ns = position_ns - channel->done_ns;
        unlock_process();
        sleep_ns(soonest_ns);
        lock_process();
        engine_submit(channel, 0);
    }
}

static void *serve_waits(void *argument)
{
    struct waits *waits = argument;
    prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);
    for (;;) {
        while (sem_wait(&waits->pending) != 0)
            ;
        lock_process();
        struct pending_wait *oldest = waits->oldest;
        reach(waits, oldest->position_ns);
        unlock_process();

        sit_out(&oldest->wait);

        lock_process();
        waits->oldest = oldest->next;
        stop_at_oldest(waits);
        engine_submit(waits->channel, 0);
        unlock_process();
        free(oldest);
    }
    return NULL;
}

static void start_serving(struct waits *waits)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;
    sem_init(&waits->pending, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve_waits, waits) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
    waits->is_served = 1;
}

void add_wait(struct waits *waits, struct channel *channel, struct wait wait)
{
    waits->channel = channel;
    if (!waits->is_served)
        start_serving(waits);
    struct pending_wait *pending = malloc(sizeof *pending);
    if (!pending)
        abort();
    /* One nanosecond in, so that a kernel is on the device by the time that it spins. */
    *pending = (struct pending_wait){.wait = wait, .position_ns = waits->channel->submitted_ns + 1};
    if (waits->oldest)
        waits->newest->next = pending;
    else
        waits->oldest = pending;
    waits->newest = pending;
    stop_at_oldest(waits);
    sem_post(&waits->pending);
}
