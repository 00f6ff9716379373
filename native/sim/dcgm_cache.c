/* The engine's cache. As in DCGM, one thread refreshes all of it, so a GPU that hangs leaves every value stale,
 * and a value is still served when nobody watches it any more. */
#include "dcgm_sim.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_NAP_NS (250 * MS)
#define FASTEST_PROFILING_NS (100 * MS)

/* Never freed, so a walk can let go of the lock. */
struct entry {
    struct entry *next, *next_in_bucket;
    struct sample sample;                            /* with time 0 before the first */
    uint64_t periods_ns[CLIENTS], period_ns, due_ns; /* a period of 0 is no watch */
    struct activity counters;
};

pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken;
static struct entry *entries, *buckets[8192];
static uint64_t next_due_ns;
static int profiling_paused;
static struct {
    unsigned raised, count;
    struct sample kept[KEPT_XIDS];
} xids[SIM_DCGM_GPUS];

static struct entry *find(struct entity entity, unsigned field, int create)
{
    unsigned hash = entity.kind * 977u + entity.id * 1543u + (entity.id >> 24) + field;
    struct entry **bucket = &buckets[hash % COUNT(buckets)];
    struct entry *entry = *bucket;
    while (entry && (entry->sample.field != field || memcmp(&entry->sample.entity, &entity, sizeof entity)))
        entry = entry->next_in_bucket;
    if (entry || !create)
        return entry;
    entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->sample.entity = entity;
    entry->sample.field = (uint16_t)field;
    entry->next = entries;
    entry->next_in_bucket = *bucket;
    *bucket = entry;
    entries = entry;
    return entry;
}

static void wait_for(struct entity entity)
{
    struct sim_gpu *device = device_of(entity);
    if (device && device->hung) {
        pthread_mutex_unlock(&host_lock);
        sim_wait_while_hung(device);
        pthread_mutex_lock(&host_lock);
    }
}

void cache_hear_xids(void)
{
    static int64_t last_us;
    for (unsigned index = 0; index < gpu_count(); index++) {
        const struct sim_gpu *gpu = &machine->gpus[index];
        for (; xids[index].raised != gpu->xid_count; xids[index].raised++) {
            struct entry *entry = find((struct entity){GPU, index}, XID_FIELD, 1);
            bool is_overwritten = gpu->xid_count - xids[index].raised > SIM_XIDS;
            if (!entry || is_overwritten)
                continue;
            if (!entry->period_ns && !host_watches_health(index))
                continue;
            entry->sample.type = 'i';
            entry->sample.integer = gpu->xids[xids[index].raised % SIM_XIDS];
            last_us = (int64_t)most((uint64_t)now_us(), (uint64_t)last_us + 1);
            entry->sample.time_us = last_us;
            if (xids[index].count == KEPT_XIDS) {
                xids[index].count--;
                memmove(xids[index].kept, xids[index].kept + 1, xids[index].count * sizeof(struct sample));
            }
            xids[index].kept[xids[index].count++] = entry->sample;
        }
    }
}

unsigned cache_xids(unsigned gpu, const struct sample **kept)
{
    *kept = xids[gpu].kept;
    return xids[gpu].count;
}

/* `read` saves reading a device's counters once for each of its fields. */
static void refresh(struct entry *entry, struct sim_gpu **read, struct activity *counters)
{
    struct entity entity = entry->sample.entity;
    unsigned field = entry->sample.field;
    struct sim_gpu *device = device_of(entity);
    if (!is_counted(field) || !device || profiling_paused) {
        entry->sample = measure(entity, field);
        return;
    }
    if (device != *read) {
        *read = device;
        activity_read(machine, device, counters);
    }
    if (entry->counters.at_ns) {
        double rates[SIM_COUNTERS];
        activity_between(&entry->counters, counters, rates);
        entry->sample = profile(entity, field, rates);
    }
    entry->counters = *counters;
}

void cache_refresh(void)
{
    struct sim_gpu *read = NULL;
    struct activity counters;
    uint64_t now = now_ns();
    next_due_ns = UINT64_MAX;
    for (struct entry *entry = entries; entry; entry = entry->next) {
        if (!entry->period_ns || entry->sample.field == XID_FIELD)
            continue;
        if (entry->due_ns <= now) {
            wait_for(entry->sample.entity);
            refresh(entry, &read, &counters);
            entry->due_ns = now + entry->period_ns;
        }
        next_due_ns = least(next_due_ns, entry->due_ns);
    }
}

static void *keep_fresh(void *unused)
{
    pthread_mutex_lock(&host_lock);
    for (;;) {
        cache_hear_xids();
        if (next_due_ns <= now_ns())
            cache_refresh();
        uint64_t until = least(next_due_ns, now_ns() + LONGEST_NAP_NS);
        struct timespec deadline = {.tv_sec = (time_t)(until / SECOND), .tv_nsec = (long)(until % SECOND)};
        pthread_cond_timedwait(&woken, &host_lock, &deadline);
    }
    return unused;
}

void cache_start(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&woken, &attributes);
    /* The program's signals are for its own threads. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_fresh, NULL) == 0)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void set_period(struct entry *entry, unsigned client, uint64_t period_ns)
{
    uint64_t before = entry->period_ns;
    entry->periods_ns[client] = period_ns;
    entry->period_ns = 0;
    for (unsigned other = 0; other < CLIENTS; other++)
        if (entry->periods_ns[other] && (!entry->period_ns || entry->periods_ns[other] < entry->period_ns))
            entry->period_ns = entry->periods_ns[other];
    if (!before)
        entry->counters.at_ns = 0;
    if (!before || entry->period_ns < before)
        entry->due_ns = 0;
}

/* Its index, for a GPU whose counters can have only one user. Otherwise -1: Hopper's are read through GPM. */
static int exclusive_gpu(struct entity entity, unsigned field)
{
    struct sim_gpu *device = is_profiling(field) ? device_of(entity) : NULL;
    if (!device || device->cc_major >= 9)
        return -1;
    return (int)(sim_whole(machine, device) - machine->gpus);
}

static void hold_counters(void)
{
    int held[SIM_DCGM_GPUS] = {0};
    for (struct entry *entry = entries; entry; entry = entry->next) {
        if (!entry->period_ns || profiling_paused)
            continue;
        int index = exclusive_gpu(entry->sample.entity, entry->sample.field);
        if (index >= 0)
            held[index] = getpid();
    }
    for (unsigned index = 0; index < gpu_count(); index++)
        if (held[index] || machine->dcgm.profiling_engine[index] == getpid())
            machine->dcgm.profiling_engine[index] = held[index];
}

void cache_pause(int paused)
{
    profiling_paused = paused;
    hold_counters();
}

#define EACH_PAIR(entity, field, selection)                                                                            \
    for (const struct entity *entity = (selection)->entities;                                                          \
         entity < (selection)->entities + (selection)->entity_count; entity++)                                         \
        for (const uint16_t *field = (selection)->fields; field < (selection)->fields + (selection)->field_count;      \
             field++)

/* The profiling module finds this library on the engine's search path, and doesn't load without it. */
static int profiling_module_loads(void)
{
    static void *library;
    if (!library)
        library = dlopen("libnvperf_dcgm_host.so", RTLD_NOW);
    return library != NULL;
}

static int refusal(const struct selection *selection)
{
    const char *model = NULL;
    EACH_PAIR (entity, field, selection) {
        int index = exclusive_gpu(*entity, *field);
        if (index < 0)
            continue;
        if (!profiling_module_loads())
            return DCGM_MODULE_NOT_LOADED;
        if (model && strcmp(model, machine->gpus[index].name))
            return DCGM_GROUP_INCOMPATIBLE;
        model = machine->gpus[index].name;
        if (machine->dcgm.other_profiler[index])
            return DCGM_IN_USE;
        if (!is_counted(*field))
            return DCGM_NOT_SUPPORTED;
    }
    return DCGM_OK;
}

int cache_watch(unsigned client, const struct selection *selection, int64_t period_us)
{
    int status = period_us > 0 ? refusal(selection) : DCGM_BAD_ARGUMENT;
    if (status != DCGM_OK)
        return status;
    EACH_PAIR (entity, field, selection) {
        struct entry *entry = find(*entity, *field, 1);
        if (!entry)
            return DCGM_NO_MEMORY;
        uint64_t shortest_ns = is_profiling(*field) ? FASTEST_PROFILING_NS : MS;
        set_period(entry, client, most(times((uint64_t)period_us, US), shortest_ns));
    }
    hold_counters();
    cache_refresh();
    pthread_cond_signal(&woken);
    return DCGM_OK;
}

void cache_unwatch(unsigned client, const struct selection *selection)
{
    EACH_PAIR (entity, field, selection) {
        struct entry *entry = find(*entity, *field, 0);
        if (entry)
            set_period(entry, client, 0);
    }
    hold_counters();
}

void cache_forget(unsigned client)
{
    for (struct entry *entry = entries; entry; entry = entry->next)
        set_period(entry, client, 0);
    hold_counters();
}

struct sample cache_latest(struct entity entity, unsigned field, int live)
{
    struct sample none = {.entity = entity, .field = (uint16_t)field, .type = 'i', .integer = INT64_BLANK};
    const struct entry *entry = find(entity, field, 0);
    if (!DcgmFieldGetById((uint16_t)field)) {
        none.status = DCGM_UNKNOWN_FIELD;
    } else if (live) {
        wait_for(entity);
        return measure(entity, field);
    } else if (entry && entry->sample.time_us) {
        return entry->sample;
    } else {
        none.status = entry && entry->period_ns ? DCGM_NO_DATA : DCGM_NOT_WATCHED;
    }
    return none;
}
