/* The simulated host engine: its clients' groups, and the answer to each request. */
#include "dcgm_sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of entities, or of fields. */
struct group {
    uint64_t id;
    unsigned client, health_systems;
    int64_t health_since_us;
    char name[256];
    struct selection members;
};

struct sim_machine *machine;
static struct group *groups[MAX_GROUPS], *field_groups[MAX_GROUPS];

int host_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct sim_machine *found = sim_beside_library();
    if (!found || !found->gpu_count)
        return DCGM_NO_NVML;
    machine = found;
    pthread_once(&once, cache_start);
    return DCGM_OK;
}

static struct group **slot_of(struct group **table, uint64_t id)
{
    for (struct group **slot = table; slot < table + MAX_GROUPS; slot++)
        if (*slot && (*slot)->id == id)
            return slot;
    return NULL;
}

static void destroy(struct group **slot)
{
    free(*slot);
    *slot = NULL;
}

static int create(struct group **table, unsigned client, const struct request *request, struct reply *reply)
{
    static uint64_t made;
    struct group **slot = NULL;
    for (unsigned i = 0; i < MAX_GROUPS; i++) {
        if (!table[i])
            slot = &table[i];
        else if (table == field_groups && !strncmp(table[i]->name, request->name, sizeof request->name))
            return DCGM_DUPLICATE;
    }
    for (unsigned i = 0; i < request->selection.field_count; i++)
        if (!DcgmFieldGetById(request->selection.fields[i]))
            return DCGM_BAD_ARGUMENT;
    if (table == groups && request->number != GROUP_EMPTY && request->number != GROUP_OF_GPUS)
        return DCGM_NOT_SUPPORTED;
    if (!slot)
        return DCGM_MAX_LIMIT;
    struct group *group = malloc(sizeof *group);
    if (!group)
        return DCGM_NO_MEMORY;
    *slot = group;
    made++;
    *group = (struct group){.id = made, .client = client, .members = request->selection};
    memcpy(group->name, request->name, sizeof group->name);
    if (table == groups && request->number == GROUP_OF_GPUS)
        for (unsigned id = 0; id < gpu_count(); id++)
            group->members.entities[group->members.entity_count++] = (struct entity){GPU, id};
    put(reply, &group->id, sizeof group->id);
    return DCGM_OK;
}

static int has(const struct group *group, struct entity entity)
{
    for (unsigned i = 0; i < group->members.entity_count; i++)
        if (!memcmp(&group->members.entities[i], &entity, sizeof entity))
            return 1;
    return 0;
}

static int add(struct group *group, struct entity entity)
{
    if (!exists(entity) || has(group, entity))
        return DCGM_BAD_ARGUMENT;
    if (group->members.entity_count == MAX_ENTITIES)
        return DCGM_MAX_LIMIT;
    group->members.entities[group->members.entity_count++] = entity;
    return DCGM_OK;
}

int host_watches_health(unsigned gpu)
{
    for (unsigned i = 0; i < MAX_GROUPS; i++)
        if (groups[i] && groups[i]->health_systems && has(groups[i], (struct entity){GPU, gpu}))
            return 1;
    return 0;
}

static void report(const struct group *group, struct reply *reply, struct entity gpu, unsigned system, unsigned result,
                   unsigned code)
{
    if (!(group->health_systems & system))
        return;
    struct incident incident = {
        .system = system, .result = result, .message = "a simulated fault", .code = code, .entity = gpu};
    put(reply, &incident, sizeof incident);
}

static int check_health(const struct group *group, struct reply *reply)
{
    enum { THERMAL = 10, UNCONTAINED = 81, XID = 101, OFF_THE_BUS = 120 };
    for (unsigned id = 0; id < gpu_count(); id++) {
        struct entity gpu = {GPU, id};
        if (!has(group, gpu))
            continue;
        if (machine->gpus[id].forced_celsius >= SLOWDOWN_CELSIUS)
            report(group, reply, gpu, HEALTH_THERMAL, HEALTH_WARNING, THERMAL);
        const struct sample *xids;
        unsigned count = cache_xids(id, &xids);
        for (const struct sample *xid = xids; xid < xids + count; xid++) {
            if (xid->time_us < group->health_since_us)
                continue;
            switch (xid->integer) {
            case 31:
            case 32:
            case 43:
                report(group, reply, gpu, HEALTH_MEMORY, HEALTH_WARNING, XID);
                break;
            case 48:
            case 74:
            case 119:
            case 120:
            case 140:
                report(group, reply, gpu, HEALTH_ALL, HEALTH_FAILURE, XID);
                break;
            case 79:
                report(group, reply, gpu, HEALTH_ALL, HEALTH_FAILURE, OFF_THE_BUS);
                break;
            case 95:
                report(group, reply, gpu, HEALTH_ALL, HEALTH_FAILURE, UNCONTAINED);
                break;
            }
        }
    }
    return DCGM_OK;
}

/* Of a field other than XIDs, only the newest value is kept. */
static void put_values(const struct selection *selection, int64_t since_us, int live, struct reply *reply)
{
    for (const struct entity *entity = selection->entities; entity < selection->entities + selection->entity_count;
         entity++) {
        for (unsigned i = 0; i < selection->field_count; i++) {
            struct sample latest = cache_latest(*entity, selection->fields[i], live);
            const struct sample *samples = &latest;
            unsigned count = 1;
            if (since_us && latest.field == XID_FIELD && entity->kind == GPU)
                count = cache_xids(entity->id, &samples);
            for (const struct sample *sample = samples; sample < samples + count; sample++)
                if (sample->time_us >= since_us)
                    put(reply, sample, sizeof *sample);
        }
    }
}

static int answer_for_fields(unsigned client, const struct group *group, const struct request *request,
                             struct reply *reply)
{
    struct group **fields = slot_of(field_groups, request->field_group);
    if (!fields)
        return DCGM_NO_DATA;
    struct selection selection = (*fields)->members;
    selection.entity_count = group->members.entity_count;
    memcpy(selection.entities, group->members.entities, sizeof selection.entities);
    if (request->operation == WATCH)
        return cache_watch(client, &selection, request->number);
    if (request->operation == UNWATCH)
        cache_unwatch(client, &selection);
    else
        put_values(&selection, request->number > 0 ? request->number : 1, 0, reply);
    return DCGM_OK;
}

static int answer_for_group(unsigned client, struct group **slot, const struct request *request, struct reply *reply)
{
    if (!slot)
        return DCGM_NOT_CONFIGURED;
    switch (request->operation) {
    case ADD_ENTITY:
        return add(*slot, request->selection.entities[0]);
    case DESTROY_GROUP:
    case DESTROY_FIELD_GROUP:
        destroy(slot);
        return DCGM_OK;
    case CHECK_HEALTH:
        return check_health(*slot, reply);
    case SET_HEALTH:
        (*slot)->health_systems = (unsigned)request->number;
        (*slot)->health_since_us = now_us();
        return DCGM_OK;
    case WATCH:
    case UNWATCH:
    case SINCE:
        return answer_for_fields(client, *slot, request, reply);
    default:
        return DCGM_BAD_ARGUMENT;
    }
}

static int answer(unsigned client, const struct request *request, struct reply *reply)
{
    if (request->selection.entity_count > MAX_ENTITIES || request->selection.field_count > MAX_FIELDS)
        return DCGM_BAD_ARGUMENT;
    switch (request->operation) {
    case PING:
        return DCGM_OK;
    case LIST_ENTITIES:
    case LIST_INSTANCES:
    case LIST_CPUS:
    case LIST_LINKS:
        return list(request, reply);
    case CREATE_GROUP:
        return create(groups, client, request, reply);
    case CREATE_FIELD_GROUP:
        return create(field_groups, client, request, reply);
    case DESTROY_FIELD_GROUP:
        return answer_for_group(client, slot_of(field_groups, request->field_group), request, reply);
    case PAUSE:
        cache_pause(request->number != 0);
        return DCGM_OK;
    case UPDATE:
        cache_refresh();
        return DCGM_OK;
    case LATEST:
        put_values(&request->selection, 0, request->number & FLAG_LIVE, reply);
        return DCGM_OK;
    default:
        return answer_for_group(client, slot_of(groups, request->group), request, reply);
    }
}

int host_answer(unsigned client, const struct request *request, struct reply *reply)
{
    pthread_mutex_lock(&host_lock);
    cache_hear_xids();
    int status = answer(client, request, reply);
    pthread_mutex_unlock(&host_lock);
    if (reply->size <= reply->room)
        return status;
    reply->size = 0;
    return DCGM_TOO_SMALL;
}

void host_forget(unsigned client)
{
    pthread_mutex_lock(&host_lock);
    cache_forget(client);
    for (unsigned i = 0; i < MAX_GROUPS; i++) {
        if (groups[i] && groups[i]->client == client)
            destroy(&groups[i]);
        if (field_groups[i] && field_groups[i]->client == client)
            destroy(&field_groups[i]);
    }
    pthread_mutex_unlock(&host_lock);
}
