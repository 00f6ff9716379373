/* Holds up a process's work on a device until something has happened in host memory. */
#ifndef SIM_WAITS_H
#define SIM_WAITS_H

#include "engine.h"

#include <semaphore.h>

struct wait {
    enum { NO_WAIT, VALUE, LONG_VALUE, MEETING } kind;
    union {
        _Atomic uint32_t *words; /* the one to reach `value`, or how often each rank has arrived */
        _Atomic uint64_t *long_word;
    };
    uint64_t value;
    unsigned rank, ranks;
};

/* One device's. It starts as zeros. */
struct waits {
    struct channel *channel;
    struct pending_wait *oldest, *newest;
    sem_t pending;
    int is_served;
};

/* Holds up all that is submitted to the channel from now on. The caller holds the process's lock. */
void add_wait(struct waits *waits, struct channel *channel, struct wait wait);

/* Each library has its own. */
void lock_process(void);
void unlock_process(void);

#endif
