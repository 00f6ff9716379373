/* Work that waits for the host or for other processes: a stream's wait on a value, and a kernel that meets its peers.
 *
 * A device's work stops at its oldest wait. A thread stands in for the GPU there: it watches the host memory that the
 * wait is on, and lets the work go on. So ranks make progress while their programs call nothing, as on hardware.
 */
#include "cuda_sim.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

struct pending_wait {
    struct wait wait;
    uint64_t position_ns; /* in the device's submitted work */
    struct pending_wait *next;
};

static void stop_at_oldest(struct device *device)
{
    struct pending_wait *oldest = device->oldest_wait;
    device->channel.blocked_ns = oldest ? oldest->position_ns : UNBLOCKED;
    device->channel.spins = oldest && oldest->wait.kind == MEETING;
}

static int is_over(const struct wait *wait)
{
    if (wait->kind == VALUE)
        return (int32_t)(*wait->words - wait->value) >= 0;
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
static void reach(struct device *device, uint64_t position_ns)
{
    struct channel *channel = &device->channel;
    engine_submit(channel, 0);
    while (channel->done_ns < position_ns) {
        uint64_t soonest_ns = position_ns - channel->done_ns;
        leave(&(CUresult){CUDA_SUCCESS});
        sleep_ns(soonest_ns);
        enter();
        engine_submit(channel, 0);
    }
}

static void *serve_waits(void *argument)
{
    struct device *device = argument;
    prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);
    for (;;) {
        while (sem_wait(&device->waits) != 0)
            ;
        enter();
        struct pending_wait *oldest = device->oldest_wait;
        reach(device, oldest->position_ns);
        leave(&(CUresult){CUDA_SUCCESS});

        sit_out(&oldest->wait);

        enter();
        device->oldest_wait = oldest->next;
        stop_at_oldest(device);
        engine_submit(&device->channel, 0);
        leave(&(CUresult){CUDA_SUCCESS});
        free(oldest);
    }
    return NULL;
}

static void start_serving(struct device *device)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;
    sem_init(&device->waits, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve_waits, device) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
    device->serves_waits = 1;
}

void add_wait(struct device *device, struct wait wait)
{
    if (!device->serves_waits)
        start_serving(device);
    struct pending_wait *pending = malloc(sizeof *pending);
    if (!pending)
        abort();
    /* One nanosecond in, so that a kernel is on the GPU by the time that it spins. */
    *pending = (struct pending_wait){.wait = wait, .position_ns = device->channel.submitted_ns + 1};
    if (device->oldest_wait)
        device->newest_wait->next = pending;
    else
        device->oldest_wait = pending;
    device->newest_wait = pending;
    stop_at_oldest(device);
    sem_post(&device->waits);
}

CUresult meeting_of(void **values, struct wait *out)
{
    REQUIRE(values, CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr arrivals = *(CUdeviceptr *)values[0];
    unsigned rank = *(unsigned *)values[1];
    unsigned ranks = *(unsigned *)values[2];
    REQUIRE(arrivals && rank < ranks, CUDA_ERROR_INVALID_VALUE);
    *out =
        (struct wait){.kind = MEETING, .words = (_Atomic uint32_t *)(uintptr_t)arrivals, .rank = rank, .ranks = ranks};
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    LOCKED;
    WITH_STREAM(stream, handle);
    REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!flags && !stream->stream.capture, CUDA_ERROR_NOT_SUPPORTED); /* Only "at least" is simulated. */
    struct wait wait = {.kind = VALUE, .words = (_Atomic uint32_t *)(uintptr_t)address, .value = value};
    return enqueue(stream, &(struct work){.ns = 2, .wait = wait});
}

/* A simulated device's addresses are the process's own, so there is nothing to map. */
CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    return address && bytes && flags < 16 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *address, unsigned flags)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(out && address && !flags, CUDA_ERROR_INVALID_VALUE);
    *out = (uintptr_t)address;
    return CUDA_SUCCESS;
}
