/* The program that the limiter's benchmarks time. It is linked to the driver directly, and prints one number.
 *
 *   load total                         the device's MiB, as the driver reports it
 *   load rate LOOPS SECONDS START MODE launches finished per second, from START (seconds since 1970) on. MODE is
 *                                      stream, graph (of ten kernels), sync (wait after every launch), or uneven
 *                                      (kernels of up to twice LOOPS, counted by their length)
 *   load later LOOPS SECONDS START MODE
 *                                      the same, but it works until START too, uncounted
 *   load rank LOOPS STEPS START MODE FILE RANK RANKS DEVICE
 *                                      steps per second of one rank. A step is a kernel and a collective, launched
 *                                      singly (stream), singly with a wait after them (sync), or as a graph. The
 *                                      ranks meet in FILE.
 *   load repeat LOOPS COUNT            seconds for that many launches to finish
 *   load gate                          seconds to make 50 launches behind a stream that is blocked meanwhile
 *   load launch | empty | alloc        nanoseconds per launch, empty library call, or allocation and free
 *   load idle                          nothing: it holds memory, and runs a 30 ms kernel every 0.5 s until killed
 *   load start                         nothing: it only makes a context
 */
#include "device.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int empty_call(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

enum { PAGE_BYTES = 4096 };

static void *burn, *stream;
static uint64_t loops = 1;

static void launch(void)
{
    launch_burn(burn, stream, loops);
}

static void empty(void)
{
    CHECK(empty_call(burn, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&loops}, NULL));
}

static void allocate(void)
{
    device_address address;
    CHECK(allocate_plain(&address, 2 * MIB));
    free_plain(address);
}

/* The fastest batch, since anything else on the machine only ever adds time. */
static double each_ns(void (*step)(void), unsigned batches)
{
    uint64_t best = UINT64_MAX;
    while (batches--) {
        uint64_t began = now_ns();
        for (int count = 0; count < 500; count++)
            step();
        best = least(best, now_ns() - began);
        synchronize(stream);
    }
    return (double)best / 500;
}

static void wait_until(double start)
{
    uint64_t now = clock_ns(CLOCK_REALTIME);
    sleep_ns(most(now, (uint64_t)(start * 1e9)) - now);
}

static void *captured(void (*work)(void), int times_over)
{
    begin_capture(stream);
    while (times_over--)
        work();
    return end_capture(stream);
}

/* Launches until the time is up, waits for them all, and divides by the time that really took. */
static double rate(double seconds, double start, const char *mode)
{
    void *exec = strcmp(mode, "graph") ? NULL : captured(launch, 10);
    uint64_t launches = 0;
    wait_until(start);
    uint64_t began = now_ns();
    uint64_t kernels_per_launch = exec ? 10 : 1;
    uint64_t batch = 1;
    if (strcmp(mode, "sync"))
        batch = most(1, 20 * MS / loops / kernels_per_launch);
    while (now_ns() - began < (uint64_t)(seconds * 1e9)) {
        for (uint64_t count = 0; count < batch; count++, launches++)
            if (exec)
                launch_graph(exec, stream);
            else
                launch();
        synchronize(stream);
    }
    return (double)launches * 1e9 / (double)(now_ns() - began);
}

/* A page of host memory that the device can reach: the file's, or without one, the process's own. */
static volatile uint32_t *host_page(const char *path, device_address *on_device)
{
    int fd = path ? open(path, O_RDWR) : -1;
    void *page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, path ? MAP_SHARED : MAP_SHARED | MAP_ANONYMOUS, fd, 0);
    CHECK(page == MAP_FAILED);
    *on_device = share_with_device(page, PAGE_BYTES);
    return page;
}

static void *meet;
static device_address arrivals;
static unsigned rank, ranks;

static void step(void)
{
    launch();
    launch_meet(meet, stream, arrivals, rank, ranks);
}

/* All ranks take the same number of steps, or the last would wait for ever. */
static double step_rate(unsigned steps, double start, const char *mode, const char *path)
{
    meet = load_kernel("meet");
    host_page(path, &arrivals);
    void *exec = strcmp(mode, "graph") ? NULL : captured(step, 1);
    wait_until(start);
    uint64_t began = now_ns();
    for (unsigned done = 0; done < steps; done++) {
        if (exec)
            launch_graph(exec, stream);
        else
            step();
        if (!strcmp(mode, "sync"))
            synchronize(stream);
    }
    synchronize(stream);
    return steps * 1e9 / (double)(now_ns() - began);
}

static double uneven_rate(double seconds, double start)
{
    wait_until(start);
    uint64_t began = now_ns();
    uint64_t mean = loops;
    uint64_t done = 0;
    for (uint64_t count = 0; now_ns() - began < (uint64_t)(seconds * 1e9); count++) {
        loops = 1 + scramble(count) % (2 * mean);
        launch();
        synchronize(stream);
        done += loops;
    }
    return (double)done / (double)mean * 1e9 / (double)(now_ns() - began);
}

static double seconds_behind_gate(void)
{
    device_address address;
    volatile uint32_t *gate = host_page(NULL, &address);
    uint64_t began = now_ns();
    block_stream(stream, address);
    for (int count = 0; count < 50; count++)
        launch();
    *gate = 1;
    synchronize(stream);
    launch(); /* It would wait, if the job had been charged for the gate. */
    synchronize(stream);
    return (double)(now_ns() - began) / 1e9;
}

int main(int count, char **arguments)
{
    size_t free_bytes;
    size_t total_bytes;
    CHECK(count < 2);
    const char *what = arguments[1];
    int is_rank = !strcmp(what, "rank") && count == 10;
    CHECK(open_device(is_rank ? atoi(arguments[9]) : 0));
    burn = load_kernel("burn");
    stream = new_stream();
    if (!strcmp(what, "total")) {
        read_memory(&free_bytes, &total_bytes);
        printf("%zu\n", total_bytes >> 20);
    } else if (!strcmp(what, "rate") && count == 6) {
        loops = strtoull(arguments[2], NULL, 10);
        double seconds = atof(arguments[3]);
        double start = atof(arguments[4]);
        const char *mode = arguments[5];
        printf("%f\n", strcmp(mode, "uneven") ? rate(seconds, start, mode) : uneven_rate(seconds, start));
    } else if (!strcmp(what, "later") && count == 6) {
        loops = strtoull(arguments[2], NULL, 10);
        rate(atof(arguments[4]) - (double)clock_ns(CLOCK_REALTIME) / 1e9, 0, arguments[5]);
        printf("%f\n", rate(atof(arguments[3]), 0, arguments[5]));
    } else if (is_rank) {
        loops = strtoull(arguments[2], NULL, 10);
        rank = (unsigned)atoi(arguments[7]);
        ranks = (unsigned)atoi(arguments[8]);
        printf("%f\n", step_rate((unsigned)atoi(arguments[3]), atof(arguments[4]), arguments[5], arguments[6]));
    } else if (!strcmp(what, "repeat") && count == 4) {
        loops = strtoull(arguments[2], NULL, 10);
        uint64_t began = now_ns();
        for (int left = atoi(arguments[3]); left > 0; left--)
            launch();
        synchronize(stream);
        printf("%f\n", (double)(now_ns() - began) / 1e9);
    } else if (!strcmp(what, "gate")) {
        printf("%f\n", seconds_behind_gate());
    } else if (!strcmp(what, "idle")) {
        device_address address;
        CHECK(allocate_plain(&address, 512 * MIB));
        loops = 30 * MS;
        for (;;) {
            launch();
            sleep_ns(500 * MS);
        }
    } else if (!strcmp(what, "alloc")) {
        printf("%f\n", each_ns(allocate, 20));
    } else if (!strcmp(what, "launch")) {
        printf("%f\n", each_ns(launch, 2000));
    } else if (strcmp(what, "start")) {
        printf("%f\n", each_ns(empty, 2000));
    }
    return 0;
}
