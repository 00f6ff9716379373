/* Stands between the limiter and the driver that REAL_DRIVER names. It counts calls, and can hold one up.
 * It can also make one stream look blocked, where the simulator would block all of a process's streams.
 *
 * Every driver function takes at most eleven integers or pointers, so one signature forwards them all.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_READY = 600 };

typedef uintptr_t word;
typedef int driver_function(word, word, word, word, word, word, word, word, word, word, word);

static atomic_ulong calls;
static const char *_Atomic name_to_hold;
static atomic_int is_holding;
static _Atomic word blocked_stream, its_events[1024];
static atomic_uint event_count;

unsigned long driver_calls_made(void)
{
    return calls;
}

/* The next call to this function waits until `let_go`. */
void hold_next(const char *name)
{
    name_to_hold = strdup(name);
}

int holds_a_call(void)
{
    return is_holding;
}

void let_go(void)
{
    is_holding = 0;
}

/* Until this is called with 0, nothing in the stream seems to finish. */
void block_stream(word stream)
{
    blocked_stream = stream;
}

static int seems_unfinished(const char *name, word first, word second)
{
    if (!blocked_stream)
        return 0;
    if (!strcmp(name, "cuEventRecord") && second == blocked_stream)
        its_events[event_count++ % 1024] = first;
    if (!strcmp(name, "cuStreamQuery"))
        return first == blocked_stream;
    for (unsigned at = 0; at < 1024 && !strcmp(name, "cuEventQuery"); at++)
        if (its_events[at] == first)
            return 1;
    return 0;
}

/* With libc's own dlsym, since a limiter's would hand back its hook. */
static driver_function *in_real_driver(const char *name)
{
#ifdef __x86_64__
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
    return (driver_function *)look_up(dlopen(getenv("REAL_DRIVER"), RTLD_LAZY), name);
}

static void note_call(const char *name)
{
    calls++;
    const char *wanted = name_to_hold;
    if (wanted && !strcmp(wanted, name) && atomic_compare_exchange_strong(&name_to_hold, &wanted, NULL)) {
        is_holding = 1;
        while (is_holding)
            usleep(1000);
    }
}

__attribute__((destructor)) static void report(void)
{
    FILE *file = getenv("DRIVER_CALLS_FILE") && calls ? fopen(getenv("DRIVER_CALLS_FILE"), "w") : NULL;
    if (file) {
        fprintf(file, "%lu\n", (unsigned long)calls);
        fclose(file);
    }
}

#define FORWARD(name)                                                                                                  \
    int name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k)                   \
    {                                                                                                                  \
        static driver_function *_Atomic real;                                                                          \
        if (!real)                                                                                                     \
            real = in_real_driver(#name);                                                                              \
        note_call(#name);                                                                                              \
        if (seems_unfinished(#name, a, b))                                                                             \
            return NOT_READY;                                                                                          \
        return real(a, b, c, d, e, f, g, h, i, j, k);                                                                  \
    }
#define CALL(base, suffix, since, parameters) FORWARD(base##suffix)
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    FORWARD(base##suffix)                                                                                              \
    FORWARD(base##suffix##_ptsz)
#include "cuda_calls.h"
