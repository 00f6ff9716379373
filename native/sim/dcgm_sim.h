/* What the files of the simulated libdcgm.so.4 share. The library holds both the client and the engine. */
#ifndef SIM_DCGM_SIM_H
#define SIM_DCGM_SIM_H

#include "activity.h"
#include "dcgm_abi.h"

enum { CLIENTS = 16, EMBEDDED = 0, KEPT_XIDS = 64 };

enum operation {
    PING,
    LIST_ENTITIES,
    LIST_INSTANCES,
    LIST_CPUS,
    LIST_LINKS,
    CREATE_GROUP,
    ADD_ENTITY,
    DESTROY_GROUP,
    CREATE_FIELD_GROUP,
    DESTROY_FIELD_GROUP,
    WATCH,
    UNWATCH,
    UPDATE,
    LATEST,
    SINCE,
    SET_HEALTH,
    CHECK_HEALTH,
    PAUSE,
};

struct selection {
    uint32_t entity_count, field_count;
    struct entity entities[MAX_ENTITIES];
    uint16_t fields[MAX_FIELDS];
};

/* This goes over the wire as it is. Real DCGM's protocol is private, and no business of its clients. */
struct request {
    uint32_t operation, room; /* for the reply, in bytes */
    uint64_t group, field_group;
    int64_t number;
    char name[256];
    struct selection selection;
};

struct reply {
    char *bytes;
    size_t size, room;
};

struct sample {
    struct entity entity;
    uint16_t field, type;
    int32_t status;
    int64_t time_us;
    union {
        int64_t integer;
        double real;
        char text[112];
    };
};

extern struct sim_machine *machine;

/* dcgm_transport.c. Sends to an engine, wherever it is. */
int ask(uintptr_t handle, struct request *request, struct reply *reply);

/* dcgm_engine.c */
int host_start(void);
int host_answer(unsigned client, const struct request *request, struct reply *reply);
void host_forget(unsigned client);
int host_watches_health(unsigned gpu);

/* dcgm_cache.c. The caller holds the lock, which a hung GPU makes these let go while they wait. */
extern pthread_mutex_t host_lock;
void cache_start(void);
int cache_watch(unsigned client, const struct selection *selection, int64_t period_us);
void cache_unwatch(unsigned client, const struct selection *selection);
void cache_forget(unsigned client);
void cache_pause(int paused);
void cache_refresh(void);
struct sample cache_latest(struct entity entity, unsigned field, int live);
/* XIDs are heard only while somebody watches them, or the GPU's health. */
void cache_hear_xids(void);
unsigned cache_xids(unsigned gpu, const struct sample **kept);

/* dcgm_entities.c */
unsigned gpu_count(void);
/* NULL for what is no GPU, and no part of one. */
struct sim_gpu *device_of(struct entity entity);
int exists(struct entity entity);
void put(struct reply *reply, const void *bytes, size_t size);
int list(const struct request *request, struct reply *reply);

/* dcgm_values.c */
const struct field_meta *DcgmFieldGetById(unsigned short field);
int is_profiling(unsigned field);
int is_counted(unsigned field);
struct sample measure(struct entity entity, unsigned field);
struct sample profile(struct entity entity, unsigned field, const double rates[SIM_COUNTERS]);

static inline int64_t now_us(void)
{
    return (int64_t)(clock_ns(CLOCK_REALTIME) / US);
}

#endif
