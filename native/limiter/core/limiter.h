/* The limiter: preloaded into a job, it holds its programs to their grant. docs/limiter.md says how and why.
 *
 * This folder has what all vendors share. It reaches a driver only through vendor.h. */
#ifndef LIMITER_H
#define LIMITER_H

#include "common.h"
#include "old_glibc.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* A sanitizer's runtime calls the loader before it can run instrumented code. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

enum { MAX_SLICES = 32, UUID_TEXT = 41, ID_TEXT = 64 };

/* loader.c: the real loader's functions, past our own exports. */
typedef void *dlsym_function(void *, const char *);
typedef void *dlopen_function(const char *, int);
dlsym_function *real_dlsym(void);
dlopen_function *real_dlopen(void);

/* lookup.c */
/* NULL if it needs none. `original` becomes the function that the hook stands for, if its library is loaded. */
void *hook_for(const char *name, void **original);

/* deepbind.c */
void cover_deep_libraries(void);

/* locks.c: taken in this order, and all held across fork. */
enum lock { CONTEXTS_LOCK, POOLS_LOCK, POLLING_LOCK, METER_LOCK, TRACKED_LOCK, COUNTERS_LOCK, SETUP_LOCK, LOCK_COUNT };
void lock(enum lock which);
void unlock(enum lock which);
void guard_forks(void);
bool try_byte(int fd, long at);
bool byte_is_held(int fd, long at);
bool lock_byte(int fd, long at);
void unlock_byte(int fd, long at);

/* files.c: on failure these return -1 or NULL, and set errno. */
int open_counters(void);
/* The job's private file for locks, or the counters where it has none. */
int open_locks(int counters_fd);
/* Maps a file, made this long if it is shorter, once every page has its space on the disk. */
void *map_reserved(int fd, size_t bytes);
/* Opens only a plain file that every user can write already, and creates nothing. */
int open_board(void);

/* grant.c */
enum policy { HARD, BURST, OFF };
struct limits {
    uint64_t memory_bytes;
    uint64_t ceiling_bytes; /* 0 unless the job is elastic */
    unsigned cores;
    uint64_t resizes; /* how often guaranteed memory has changed */
};
struct slice {
    char uuid[ID_TEXT];
    unsigned index;
    unsigned physical_id;            /* of a soft slice's chip */
    struct limits granted;           /* when this process read the grant. `limits_of` has those in force. */
    atomic_uint cores;               /* the cap that this process meters by */
    _Atomic uint64_t cap_changed_at; /* 0 while that is the granted one */
    bool is_always_counted;          /* also when it is a whole device, so that it can be resized */
    _Atomic uint64_t device_bytes;   /* 0 until the driver has told it */
};
struct grant {
    const char *problem; /* NULL if it was read */
    enum policy policy;
    atomic_bool capped, takes_turns; /* on any of its GPUs */
    bool is_mig;                     /* Its GPUs are MIG instances, which the hardware limits, so it has no slices. */
    bool is_soft;                    /* Its slices are of Ascend chips. */
    bool has_unknown_npu_mode;
    unsigned count;
    struct slice slices[MAX_SLICES];
};
const struct grant *grant(void);
const struct slice *slice_with_uuid(const char *uuid);
bool is_capped(const struct slice *slice);
/* It has a cap, or has none and must make way for neighbours that do. */
bool takes_turns(const struct slice *slice);
void set_cores(const struct slice *slice, unsigned cores, uint64_t now);
void set_device_size(const struct slice *slice, uint64_t bytes);
bool path_beside_library(char *path, size_t size, const char *name);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* counters.c: what all of a job's processes share. */
struct shared_slice {
    _Atomic uint64_t paid_until, context_bytes, peak_bytes, refusals;
};
bool counters_open(void);
struct shared_slice *shared(const struct slice *slice);
uint64_t job_id(void);
bool counters_charge(const struct slice *slice, uint64_t bytes, bool even_over_limit);
void credit(const struct slice *slice, uint64_t bytes);
/* Overhead can take what the job holds past its limit. */
uint64_t held_bytes(const struct slice *slice);
struct memory_use {
    uint64_t total_bytes, free_bytes;
};
/* What the job is told of its device. */
struct memory_use memory_use(const struct slice *slice);
/* True for one caller in each run of the job. `run` tells the runs apart, and is never 0. */
bool counters_first_to_tell(uint64_t run);
struct own_charges {
    uint64_t held_bytes, ever_bytes; /* this process's now, and the sum of all that it has been charged */
};
struct own_charges own_charges(const struct slice *slice);
void counters_lock_measuring(bool locked);
void counters_after_fork(void);

/* limits.c: the sizes in force, which a resizer may change at any time. */
/* Whoever made the job's counters can resize it. */
bool is_resizable(void);
bool has_been_resized(void);
/* For a job that was granted whole devices. After true it can never be resized, and after false it must be counted. */
bool try_to_step_aside(void);
/* They are the grant's until `counters_open`. */
struct limits limits_of(const struct slice *slice);
uint64_t memory_limit(const struct slice *slice);
/* It is always counted, and has all of its device's memory for now. So the driver alone answers it and refuses it. */
bool is_only_counted(const struct slice *slice);
/* It takes turns now, or may after a resize. */
bool may_take_turns(void);
/* A job's credit and debt are in units that depend on its cap. The second returns the cap that they had. */
bool budget_is_reckoned_by(const struct slice *slice, unsigned cores);
unsigned reckon_budget_by(const struct slice *slice, unsigned cores);

/* wishes.c. An elastic job may wait in these two for seconds, so no lock may be held across them. */
typedef bool charge_attempt(const struct slice *slice, uint64_t bytes);
bool attempt_or_wish(const struct slice *slice, uint64_t bytes, charge_attempt *attempt);
/* A failure is noted as a refusal. */
bool charge_or_wish(const struct slice *slice, uint64_t bytes);
/* For a charge that is made under a lock. The attempt notes its shortage if it fails, and withdraws the wish if not.
 * The caller then drops the lock, and repeats the attempt for as long as `may_try_again`, which does the waiting. */
struct wish {
    uint64_t word, deadline;
    int seat;
};
struct shortage {
    const struct slice *slice; /* NULL if the last attempt lacked nothing */
    uint64_t bytes;
    struct wish wish;
};
void note_shortage(struct shortage *shortage, const struct slice *slice, uint64_t bytes);
void withdraw_wish(struct wish *wish);
bool may_try_again(struct shortage *shortage, void (*note_refused)(const struct slice *slice, uint64_t bytes));

/* excess.c: what the driver says that this process holds, beyond all that it has been charged for. */
#define LARGE_BYTES (16 * MIB) /* the driver's answer costs about as much as such an allocation */
typedef bool usage_reader(const struct slice *slice, uint64_t *bytes);
/* `charged_bytes` is the excess that is charged already, and the result if the driver can't say. */
uint64_t measure_excess(const struct slice *slice, uint64_t charged_bytes, usage_reader *read_usage);
/* Around the time in which bytes are charged, and the driver may or may not hold them. */
void begin_moving(const struct slice *slice, uint64_t bytes);
void end_moving(const struct slice *slice, uint64_t bytes);

/* stopping.c. False, with a message, if there is a problem with the grant or the counters can't be opened. */
bool can_apply_limits(const char *runtime_name, const char *grant_problem);

/* refusals.c: for when the limit has the last word, and not for a charge that will be tried again. */
void note_refusal(const struct slice *slice, uint64_t bytes);
void note_refused_context(const struct slice *slice, uint64_t bytes);
void note_refused_overhead(const struct slice *slice, uint64_t grown_bytes);
/* Overhead that can't be refused has taken the job past its limit. */
void note_overrun(const struct slice *slice, uint64_t grown_bytes);

/* tracked.c: what this process has been charged for. */
enum kind { ADDRESS, ARRAY, HANDLE, MAPPING, CONTEXT, GREEN_CONTEXT, EXEC, IDLE_STREAM };
struct tracked {
    enum kind kind;
    uint64_t key, bytes;
    const struct slice *slice;
    void *context;      /* whose end releases it */
    uint64_t handle;    /* of a mapping, or of the pool that an address is in */
    int references;     /* to a handle, mappings included */
    bool leaves_memory; /* an exec that doesn't free all it allocates */
    struct tracked *next;
};
void track(struct tracked item);
bool find_tracked(enum kind kind, uint64_t key, struct tracked *out);
bool untrack(enum kind kind, uint64_t key, struct tracked *out);
void count_reference(uint64_t handle, int change);
void release_context(void *context);

/* compute.h has the rest of the meter. */
void meter_forget_context(void *context);
/* Before its first launch, so that monitoring sees the process as idle and not as unknown. */
void join_board_early(const struct slice *slice);
void meter_after_fork(void);

#endif
