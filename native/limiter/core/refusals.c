/* Tells a job that it has reached its memory limit: once, and once more after each resize. Programs blame the device,
 * whose size they take the limit for. */
#include "vendor.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FIELDS_BEFORE_START_TIME = 19 }; /* in /proc/PID/stat, after the program's name */
enum { RUN_BITS = 40 };                 /* enough for the clock ticks of centuries */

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

static void describe_failed_wish(char *text, size_t size, uint64_t needed_bytes, uint64_t ceiling_bytes)
{
    if (needed_bytes > ceiling_bytes)
        snprintf(text, size, " It may borrow only up to %llu MiB.", whole_mib(ceiling_bytes));
    else
        snprintf(text, size, " It may borrow up to %llu MiB, but was lent no more.", whole_mib(ceiling_bytes));
}

/* `counted_bytes` of what the job holds are among the `more_bytes` that the message is about. */
static void tell_once(const struct slice *slice, uint64_t counted_bytes, const char *cause, uint64_t more_bytes)
{
    static _Atomic uint64_t tried_at_resizes = UINT64_MAX;
    struct limits limits = limits_of(slice);
    if (atomic_exchange(&tried_at_resizes, limits.resizes) == limits.resizes)
        return;
    bool is_in_pod = !is_job_of_aliquot_run();
    /* A container that is restarted keeps its counters, and gets a new log. */
    uint64_t run = is_in_pod ? 1 + container_start() : 1;
    if (!counters_first_to_tell(run + (limits.resizes << RUN_BITS)))
        return;
    uint64_t before_bytes = minus(held_bytes(slice), counted_bytes);
    const char *remedy = is_in_pod ? vendor()->pod_limit : "it with `aliquot run --memory`";
    const char *live_remedy = is_resizable() ? " `aliquot resize` raises it while the job runs." : "";
    char elastic_remark[96] = "";
    if (limits.ceiling_bytes && is_resizable())
        describe_failed_wish(elastic_remark, sizeof elastic_remark, before_bytes + more_bytes, limits.ceiling_bytes);
    say("this job has reached its memory limit on %s %d (%s). It held %llu of its %llu MiB, and %s %llu MiB "
        "more. Raise %s.%s%s",
        vendor()->device_noun, vendor()->number_of(slice), slice->uuid, whole_mib(before_bytes),
        whole_mib(limits.memory_bytes), cause, whole_mib(more_bytes), remedy, live_remedy, elastic_remark);
}

void note_refusal(const struct slice *slice, uint64_t bytes)
{
    shared(slice)->refusals++;
    tell_once(slice, 0, "asked for", bytes);
}

void note_refused_context(const struct slice *slice, uint64_t bytes)
{
    shared(slice)->refusals++;
    tell_once(slice, 0, vendor()->context_takes, bytes);
}

static void tell_of_overhead(const struct slice *slice, uint64_t grown_bytes)
{
    tell_once(slice, grown_bytes, vendor()->overhead_took, grown_bytes);
}

void note_overrun(const struct slice *slice, uint64_t grown_bytes)
{
    /* An elastic job's next allocation wishes for this too, and may well get it. */
    bool may_borrow_it = is_resizable() && held_bytes(slice) <= limits_of(slice).ceiling_bytes;
    if (!may_borrow_it && !is_only_counted(slice))
        tell_of_overhead(slice, grown_bytes);
}

void note_refused_overhead(const struct slice *slice, uint64_t grown_bytes)
{
    shared(slice)->refusals++;
    tell_of_overhead(slice, grown_bytes);
}
