/* Tells a job, once, that it has reached its memory limit. Programs blame the GPU, whose size they take the limit for.
 */
#include "vendor.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FIELDS_BEFORE_START_TIME = 19 }; /* in /proc/PID/stat, after the program's name */

static bool is_job_of_aliquot_run(void)
{
    char path[PATH_MAX];
    return path_beside_library(path, sizeof path, "environment") && access(path, F_OK) == 0;
}

/* When the container's first process started, in clock ticks, or 0 if that isn't known. */
static uint64_t container_start(void)
{
    char line[1024];
    FILE *file = fopen("/proc/1/stat", "re");
    if (!file)
        return 0;
    const char *at = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    for (unsigned field = 0; at && field <= FIELDS_BEFORE_START_TIME; field++)
        at = strchr(at + 1, ' ');
    if (!at)
        return 0;
    uint64_t ticks = 0;
    for (at++; *at >= '0' && *at <= '9'; at++)
        ticks = ticks * 10 + (uint64_t)(*at - '0');
    return ticks;
}

static unsigned long long whole_mib(uint64_t bytes)
{
    return round_up(bytes, MIB) / MIB;
}

/* `counted_bytes` of what the job holds are among the `more_bytes` that the message is about. */
static void tell_once(const struct slice *slice, uint64_t counted_bytes, const char *cause, uint64_t more_bytes)
{
    static atomic_flag tried = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&tried))
        return;
    bool is_in_pod = !is_job_of_aliquot_run();
    /* A container that is restarted keeps its counters, and gets a new log. */
    uint64_t run = is_in_pod ? 1 + container_start() : 1;
    if (!counters_first_to_tell(run))
        return;
    uint64_t before_bytes = minus(held_bytes(slice), counted_bytes);
    const char *remedy = is_in_pod ? "the container's GPU memory limit" : "it with `aliquot run --memory`";
    say("this job has reached its memory limit on %s %d (%s). It held %llu of its %llu MiB, and %s %llu MiB "
        "more. Raise %s.",
        vendor()->device_noun, vendor()->number_of(slice), slice->uuid, whole_mib(before_bytes),
        whole_mib(slice->memory_bytes), cause, whole_mib(more_bytes), remedy);
}

void note_refusal(const struct slice *slice, uint64_t bytes)
{
    shared(slice)->refusals++;
    tell_once(slice, 0, "asked for", bytes);
}

void note_refused_context(const struct slice *slice, uint64_t bytes)
{
    shared(slice)->refusals++;
    tell_once(slice, 0, "a CUDA context takes", bytes);
}

void note_overrun(const struct slice *slice, uint64_t grown_bytes)
{
    tell_once(slice, grown_bytes, "for stacks, code and graphs the driver has taken", grown_bytes);
}

void note_refused_overhead(const struct slice *slice, uint64_t grown_bytes)
{
    shared(slice)->refusals++;
    note_overrun(slice, grown_bytes);
}
