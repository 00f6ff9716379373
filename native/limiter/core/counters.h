/* The layout of the job's counters file, for counters.c, limits.c and wishes.c. aliquot.drivers.limiter.layout defines
 * the same one. A file of zeros is a valid one. */
#ifndef COUNTERS_H
#define COUNTERS_H

#include "limiter.h"

#define LIVE_VERSION "aliquot1"
enum { ROWS = 1024, WISHES = 64 };
/* Bytes that are locked. The locks say nothing about what those bytes hold. */
enum { CHARGING_BYTE = 0, MEASURING_BYTE = 1, FIRST_ROW_BYTE = 16, FIRST_FOLLOWER_BYTE = FIRST_ROW_BYTE + ROWS };

/* A resizer writes with pwrite, which is atomic only for single bytes. */
struct live_header {
    char version[sizeof LIVE_VERSION - 1]; /* written by whoever makes the file, if it can resize the job */
    _Atomic uint8_t generation;            /* 0 until the limits are first set. Its parity picks the table in force. */
    _Atomic uint8_t is_shrinking;          /* A resizer is summing the rows, so every charge takes the charging lock. */
    _Atomic uint8_t is_followed;           /* A limiter that follows the live limits has counted for the job. */
    _Atomic uint8_t has_stepped_aside;     /* The job has used its whole devices with nothing counting. */
};

struct table {
    _Atomic uint64_t resizes; /* how often guaranteed memory has changed */
    struct {
        _Atomic uint32_t memory_mib, borrowed_mib, ceiling_mib, cores;
    } sizes[MAX_SLICES];
};

/* What only limiters read of a slice. */
struct notes {
    /* After a wish has failed, none for as high a limit is made for a while, unless the limit changes. */
    _Atomic uint64_t quiet_until, quiet_from_bytes;
    _Atomic uint32_t quiet_limit_mib;
    _Atomic uint32_t budget_cores; /* 1 more than the cap that `paid_until` is reckoned by, or 0 at first */
};

struct counters {
    _Atomic uint64_t job, rows_used;
    struct shared_slice slices[MAX_SLICES];
    _Atomic uint64_t rows[ROWS][MAX_SLICES];
    _Atomic uint64_t asking[ROWS]; /* bytes that a process is about to add to its row, or to give up on */
    _Atomic uint64_t told_run;     /* the last run of the job that was told of its limit */

    /* A limiter that can't be resized knows nothing of the rest. */
    struct live_header live;
    _Atomic uint64_t wishes[WISHES];  /* 0 for an empty seat */
    _Atomic uint64_t denials[WISHES]; /* A wish is denied by copying it to its place here. */
    struct table tables[2];
    struct notes notes[MAX_SLICES];
};

/* Release 2b1c49c's limiter cuts the file off after `asking`. The rest of that page then reads as zeros, but a later
 * one would give SIGBUS. */
_Static_assert(offsetof(struct counters, told_run) / 4096 == sizeof(struct counters) / 4096, "it ends in that page");

/* counters.c */
extern struct counters *_Atomic counters; /* NULL until `counters_open` */
/* It is -1 until this process has first asked to be charged. */
int counters_own_row(void);
bool row_is_alive(int row);
/* Calls `look` on the file, which need not be mapped, under the charging lock. False if it can't be opened. */
bool with_charging_lock(bool (*look)(int fd));

/* wishes.c */
void clear_wishes_of(int row);

#endif
