/* The threads that run kernels on the CPU. Python's take tens of microseconds each to hand work to, under one lock. */
#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_THREADS = 4096, CHUNKS_PER_THREAD = 16, FAULT_WORDS = 6, STACK_BYTES = 8 << 20 };
#define SPIN_NS (500 * US) /* A loop of launches finds the helpers awake. */
#define TURN_NS (50 * MS)  /* after which Python gets to see a signal */

/* numba's convention: room for a result and for an exception, then the arguments. It returns 0 unless it raised. */
typedef int span_function(void *result, void *exception, const void *packed, int64_t *fault, int64_t start,
                          int64_t stop);

struct launch {
    span_function *span;
    const void *packed;
    int64_t total, longest_chunk, threads;
    int64_t failed, fault[FAULT_WORDS]; /* the first */
    int64_t begun, pooled, chunk, next; /* ours; they start at 0 */
};

/* A thread starts on the same share at every launch, where its cache and its NUMA node are, and then helps others. */
static struct {
    _Alignas(128) _Atomic int64_t next;
    int64_t stop;
} shares[MOST_THREADS];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t woken;
    _Atomic int taken, inside, sleepers;
    _Atomic uint64_t generation;
    int64_t helpers;
    struct launch *_Atomic open;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};

static int has_failed(struct launch *launch)
{
    return (int)__atomic_load_n(&launch->failed, __ATOMIC_RELAXED);
}

static void run_chunk(struct launch *launch, int64_t start, int64_t stop)
{
    int64_t fault[FAULT_WORDS] = {0};
    int64_t unused[2]; /* numba's result and exception */
    if (stop - start > launch->chunk)
        stop = start + launch->chunk;
    int raised = launch->span(&unused[0], &unused[1], launch->packed, fault, start, stop);
    if (!raised)
        return;
    int64_t had_failed = __atomic_exchange_n(&launch->failed, 1, __ATOMIC_RELAXED);
    if (!had_failed)
        memcpy(launch->fault, fault, sizeof fault);
}

/* Returns 0 if the deadline came first. */
static int work(struct launch *launch, int64_t own, uint64_t deadline_ns)
{
    for (int64_t step = 0; step < launch->threads; step++) {
        int64_t at = (own + step) % launch->threads;
        while (pool.open && !has_failed(launch) && shares[at].next < shares[at].stop) {
            int64_t start = atomic_fetch_add(&shares[at].next, launch->chunk);
            if (start >= shares[at].stop)
                break; /* Another thread took the last chunk. */
            run_chunk(launch, start, shares[at].stop);
            if (deadline_ns && now_ns() > deadline_ns)
                return 0;
        }
    }
    return 1;
}

static void *help(void *number)
{
    int64_t own = (intptr_t)number;
    uint64_t seen = 0;
    uint64_t worked_ns = 0;
    for (;;) {
        while (pool.generation == seen && now_ns() < worked_ns + SPIN_NS)
            sched_yield();
        if (pool.generation == seen) {
            pthread_mutex_lock(&pool.lock);
            pool.sleepers++;
            while (pool.generation == seen)
                pthread_cond_wait(&pool.woken, &pool.lock);
            pool.sleepers--;
            pthread_mutex_unlock(&pool.lock);
        }
        seen = pool.generation;
        pool.inside++;
        struct launch *launch = pool.open;
        if (launch && own < launch->threads) {
            work(launch, own, 0);
            worked_ns = now_ns();
        }
        pool.inside--;
    }
    return NULL;
}

/* If one can't be made, the others take its share. */
static void hire(int64_t wanted)
{
    sigset_t all;
    sigset_t before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    while (pool.helpers < wanted && !pthread_create(&thread, &attributes, help, (void *)(intptr_t)(pool.helpers + 1)))
        pool.helpers++;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void begin(struct launch *launch)
{
    launch->begun = 1;
    launch->threads = (int64_t)least(least(launch->threads, launch->total), MOST_THREADS);
    launch->chunk = (int64_t)most(1, least(launch->total / launch->threads / CHUNKS_PER_THREAD, launch->longest_chunk));
    if (launch->chunk > 256)
        launch->chunk = (launch->chunk + 63) / 64 * 64; /* whole vectors and cache lines */
    /* A launch that finds another thread's under way runs alone. */
    launch->pooled = launch->threads > 1 && !atomic_exchange(&pool.taken, 1);
    if (!launch->pooled)
        return;
    int64_t chunks = (launch->total + launch->chunk - 1) / launch->chunk;
    int64_t start = 0;
    for (int64_t at = 0; at < launch->threads; at++) {
        shares[at].next = start;
        int64_t own_chunks = chunks / launch->threads;
        if (at < chunks % launch->threads)
            own_chunks++;
        start += own_chunks * launch->chunk;
        shares[at].stop = (int64_t)least(start, launch->total);
    }
    if (pool.helpers < launch->threads - 1)
        hire(launch->threads - 1);
    pool.open = launch;
    pool.generation++;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.woken);
        pthread_mutex_unlock(&pool.lock);
    }
}

/* Lets the helpers finish the chunks that they are in, and no more. */
EXPORT void aliquot_end(struct launch *launch)
{
    if (!launch->pooled)
        return;
    pool.open = NULL;
    uint64_t spin_until = now_ns() + 10 * SPIN_NS;
    while (pool.inside) {
        if (now_ns() < spin_until)
            sched_yield();
        else
            sleep_ns(100 * US);
    }
    launch->pooled = 0;
    pool.taken = 0;
}

/* Call it until it returns 1, or else call aliquot_end. */
EXPORT int aliquot_run(struct launch *launch)
{
    uint64_t deadline_ns = now_ns() + TURN_NS;
    if (!launch->begun)
        begin(launch);
    if (launch->pooled) {
        if (!work(launch, 0, deadline_ns))
            return 0;
        aliquot_end(launch);
        return 1;
    }
    for (; launch->next < launch->total && !has_failed(launch); launch->next += launch->chunk) {
        if (now_ns() > deadline_ns)
            return 0;
        run_chunk(launch, launch->next, launch->total);
    }
    return 1;
}

static void forget_helpers(void)
{
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.woken, NULL);
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(NULL, NULL, forget_helpers);
}
