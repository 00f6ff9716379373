/* race PROCESSES THREADS LIMIT_MIB SECONDS: processes race for one job's memory, and are killed at random moments.
 *
 * The audit shares nothing with the limiter: each thread posts what it holds after getting it and before freeing it,
 * so the posts never add up to more than is really held. It prints the highest sum seen, the refusals, the
 * kills, and the MiB that are still charged at the end. */
#include "device.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 64, HELD = 4 };
static struct {
    _Atomic long free_mib, refusals;
    _Atomic long held_mib[MOST];
    _Atomic int stop;
} *board;
static int self;
static void *burn;

static void post(long mib)
{
    board->held_mib[self] += mib;
}

/* Stops every process wherever it is, which is mostly inside a call. */
static long snapshot(const pid_t *pids, int count)
{
    long total = 0;
    for (int at = 0; at < count; at++)
        kill(pids[at], SIGSTOP);
    for (int at = 0; at < count; at++) {
        int status;
        CHECK(waitpid(pids[at], &status, WUNTRACED) < 0 || !WIFSTOPPED(status));
    }
    for (int at = 0; at < count; at++)
        total += board->held_mib[at];
    return total;
}

static void *work(void *number)
{
    unsigned seed = (unsigned)getpid() * 64 + (unsigned)(uintptr_t)number;
    device_address addresses[HELD] = {0};
    long sizes[HELD] = {0};
    join_device();
    void *stream = new_stream();
    while (!board->stop) {
        int slot = rand_r(&seed) % HELD;
        int pooled = slot == 0;
        if (sizes[slot]) {
            post(-sizes[slot]);
            if (pooled) {
                free_pooled(addresses[slot], stream);
                synchronize(stream);
            } else {
                free_plain(addresses[slot]);
            }
            sizes[slot] = 0;
            continue;
        }
        long mib = 32 * (1 + rand_r(&seed) % 8);
        int result =
            pooled ? allocate_pooled(&addresses[slot], mib * MIB, stream) : allocate_plain(&addresses[slot], mib * MIB);
        CHECK(result && result != OUT_OF_MEMORY);
        if (!result)
            sizes[slot] = mib;
        else
            board->refusals++;
        post(sizes[slot]);
        launch_burn(burn, stream, 1000);
    }
    return NULL;
}

static long enter(long limit_mib)
{
    size_t free_bytes;
    size_t total_bytes;
    int result = open_device(0);
    while (result == OUT_OF_MEMORY) {
        if (board->stop)
            exit(0);
        sleep_ns(20 * MS);
        result = open_device(0);
    }
    CHECK(result);
    read_memory(&free_bytes, &total_bytes);
    CHECK(total_bytes != limit_mib * MIB);
    return (long)(free_bytes / MIB);
}

static pid_t start(int seat, int threads, long limit_mib, long context_mib)
{
    board->held_mib[seat] = 0;
    pid_t pid = fork();
    if (pid)
        return pid;
    pthread_t all[MOST];
    self = seat;
    enter(limit_mib);
    post(context_mib);
    burn = load_kernel("burn");
    for (intptr_t at = 0; at < threads; at++)
        pthread_create(&all[at], NULL, work, (void *)at);
    for (int at = 0; at < threads; at++)
        pthread_join(all[at], NULL);
    exit(0);
}

/* In a child, since a process that has used a device can't fork others that do. */
static long free_to_a_newcomer(long limit_mib)
{
    if (!fork()) {
        board->free_mib = enter(limit_mib);
        exit(0);
    }
    wait(NULL);
    return board->free_mib;
}

int main(int count, char **arguments)
{
    CHECK(count != 5);
    int processes = atoi(arguments[1]);
    int threads = atoi(arguments[2]);
    int kills = 0;
    int status;
    long limit_mib = atol(arguments[3]);
    long peak_mib = 0;
    pid_t pids[MOST];
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    long context_mib = limit_mib - free_to_a_newcomer(limit_mib);
    for (int at = 0; at < processes; at++)
        pids[at] = start(at, threads, limit_mib, context_mib);
    uint64_t end = now_ns() + (uint64_t)atoi(arguments[4]) * SECOND;
    for (; now_ns() < end || kills < 10 || !board->refusals; kills++) {
        sleep_ns(30 * MS);
        peak_mib = (long)most((uint64_t)peak_mib, (uint64_t)snapshot(pids, processes));
        int victim = rand() % processes;
        kill(pids[victim], SIGKILL);
        waitpid(pids[victim], NULL, 0);
        pids[victim] = start(victim, threads, limit_mib, context_mib);
        for (int at = 0; at < processes; at++)
            kill(pids[at], SIGCONT);
    }
    board->stop = 1;
    while (wait(&status) > 0)
        CHECK(status);
    printf("%ld %ld %d %ld\n", peak_mib, board->refusals, kills,
           limit_mib - context_mib - free_to_a_newcomer(limit_mib));
    return 0;
}
