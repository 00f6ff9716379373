/* The sizes in force. They are the grant's, until a resizer puts others in the counters. */
#include "counters.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static bool was_made_resizable;
static bool was_resized_at_start; /* It is known also to a process that may not write the file. */

static bool read_header(int fd, struct live_header *header)
{
    return pread(fd, header, sizeof *header, offsetof(struct counters, live)) == sizeof *header;
}

/* This comes before the process takes any lock on the file, which closing it would drop. */
static void read_version(void)
{
    char path[PATH_MAX];
    if (!path_beside_library(path, sizeof path, "counters/v1"))
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return;
    struct live_header header;
    was_made_resizable = read_header(fd, &header) && !memcmp(header.version, LIVE_VERSION, sizeof header.version);
    was_resized_at_start = was_made_resizable && header.generation;
    close(fd);
}

bool is_resizable(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_bool is_known;
    if (!is_known) {
        grant();
        pthread_once(&once, read_version);
        is_known = true;
    }
    return was_made_resizable;
}

/* These two don't map the file, so that a job with whole devices needs no room on the disk for it. */
static bool has_limits(int fd)
{
    struct live_header header;
    return read_header(fd, &header) && header.generation;
}

static bool must_be_counted(int fd)
{
    if (has_limits(fd))
        return true;
    /* A job that can't be marked has to be counted, or it could be shrunk with nothing holding it. */
    return pwrite(fd, "\1", 1, offsetof(struct counters, live.has_stepped_aside)) != 1;
}

bool has_been_resized(void)
{
    return is_resizable() && (was_resized_at_start || with_charging_lock(has_limits));
}

bool try_to_step_aside(void)
{
    if (!is_resizable())
        return true;
    return !was_resized_at_start && !with_charging_lock(must_be_counted);
}

struct limits limits_of(const struct slice *slice)
{
    struct limits limits = slice->granted;
    uint8_t generation = counters && was_made_resizable ? counters->live.generation : 0;
    while (generation) {
        const struct table *table = &counters->tables[generation % 2];
        limits = (struct limits){
            .memory_bytes = table->sizes[slice->index].memory_mib * MIB,
            .ceiling_bytes = table->sizes[slice->index].ceiling_mib * MIB,
            .cores = (unsigned)least(table->sizes[slice->index].cores, 100),
            .resizes = table->resizes,
        };
        /* The table may have become the spare one as it was read. */
        uint8_t latest = counters->live.generation;
        if (latest == generation)
            break;
        generation = latest;
    }
    return limits;
}

uint64_t memory_limit(const struct slice *slice)
{
    return limits_of(slice).memory_bytes;
}

bool is_only_counted(const struct slice *slice)
{
    uint64_t device_bytes = slice->device_bytes;
    return slice->is_always_counted && device_bytes && memory_limit(slice) / MIB >= device_bytes / MIB;
}

bool may_take_turns(void)
{
    if (grant()->policy == OFF || grant()->count == 0)
        return false;
    return grant()->takes_turns || is_resizable();
}

bool budget_is_reckoned_by(const struct slice *slice, unsigned cores)
{
    return counters->notes[slice->index].budget_cores == cores + 1;
}

unsigned reckon_budget_by(const struct slice *slice, unsigned cores)
{
    uint64_t old = atomic_exchange(&counters->notes[slice->index].budget_cores, cores + 1);
    return old ? (unsigned)least(old - 1, 100) : cores;
}
