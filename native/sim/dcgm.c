/* libdcgm.so.4 for a simulated machine: each call becomes a request to an engine. */
#include "dcgm_sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUEST(...) (&(struct request){.operation = __VA_ARGS__})
#define INTO(place, size) (&(struct reply){.bytes = (char *)(place), .room = (size)})
#define NO_REPLY INTO(NULL, 0)

#define CHECK_VERSION(given, number)                                                                                   \
    if (!(given) || (given)->version != VERSIONED(*(given), number))                                                   \
    return (given) ? DCGM_VERSION_MISMATCH : DCGM_BAD_ARGUMENT

EXPORT const char *errorString(int status)
{
    switch (status) {
    case DCGM_OK:
        return "no error";
    case DCGM_BAD_ARGUMENT:
        return "bad argument";
    case DCGM_NOT_SUPPORTED:
        return "not supported";
    case DCGM_TIMEOUT:
        return "timed out";
    case DCGM_NOT_CONNECTED:
        return "no connection to the host engine";
    case DCGM_IN_USE:
        return "in use";
    case DCGM_NO_NVML:
        return "no NVIDIA driver";
    default:
        return NULL;
    }
}

EXPORT int dcgmGetEntityGroupEntities(uintptr_t handle, unsigned kind, uint32_t *ids, int *count, unsigned flags)
{
    if (!ids || !count || *count < 0 || flags > 1)
        return DCGM_BAD_ARGUMENT;
    struct reply *reply = INTO(ids, (size_t)*count * sizeof *ids);
    int status = ask(handle, REQUEST(LIST_ENTITIES, .number = kind), reply);
    *count = (int)(reply->size / sizeof *ids);
    return status;
}

EXPORT int dcgmGetAllSupportedDevices(uintptr_t handle, uint32_t *ids, int *count)
{
    if (count)
        *count = SIM_DCGM_GPUS;
    return dcgmGetEntityGroupEntities(handle, GPU, ids, count, 1);
}

EXPORT int dcgmGetGpuInstanceHierarchy(uintptr_t handle, struct mig_hierarchy *out)
{
    CHECK_VERSION(out, 2);
    struct reply *reply = INTO(out->entries, sizeof out->entries);
    int status = ask(handle, REQUEST(LIST_INSTANCES), reply);
    out->count = (uint32_t)(reply->size / sizeof *out->entries);
    return status;
}

EXPORT int dcgmGetCpuHierarchy(uintptr_t handle, struct cpu_hierarchy *out)
{
    CHECK_VERSION(out, 1);
    return ask(handle, REQUEST(LIST_CPUS), INTO(out, sizeof *out));
}

EXPORT int dcgmGetNvLinkLinkStatus(uintptr_t handle, struct link_status *out)
{
    CHECK_VERSION(out, 4);
    return ask(handle, REQUEST(LIST_LINKS), INTO(out, sizeof *out));
}

static int create(uintptr_t handle, struct request *request, const char *name, uintptr_t *id)
{
    if (!name || !id)
        return DCGM_BAD_ARGUMENT;
    snprintf(request->name, sizeof request->name, "%s", name);
    return ask(handle, request, INTO(id, sizeof *id));
}

EXPORT int dcgmGroupCreate(uintptr_t handle, int type, const char *name, uintptr_t *group)
{
    return create(handle, REQUEST(CREATE_GROUP, .number = type), name, group);
}

EXPORT int dcgmGroupAddEntity(uintptr_t handle, uintptr_t group, uint32_t kind, uint32_t id)
{
    return ask(handle, REQUEST(ADD_ENTITY, .group = group, .selection.entities = {{kind, id}}), NO_REPLY);
}

EXPORT int dcgmGroupDestroy(uintptr_t handle, uintptr_t group)
{
    return ask(handle, REQUEST(DESTROY_GROUP, .group = group), NO_REPLY);
}

EXPORT int dcgmFieldGroupCreate(uintptr_t handle, int count, const uint16_t *fields, const char *name,
                                uintptr_t *field_group)
{
    if (!fields || count < 1 || count > MAX_FIELDS)
        return DCGM_BAD_ARGUMENT;
    struct request *request = REQUEST(CREATE_FIELD_GROUP, .selection.field_count = (uint32_t)count);
    memcpy(request->selection.fields, fields, (size_t)count * sizeof *fields);
    return create(handle, request, name, field_group);
}

EXPORT int dcgmFieldGroupDestroy(uintptr_t handle, uintptr_t field_group)
{
    return ask(handle, REQUEST(DESTROY_FIELD_GROUP, .field_group = field_group), NO_REPLY);
}

EXPORT int dcgmWatchFields(uintptr_t handle, uintptr_t group, uintptr_t field_group, int64_t period_us, double keep_s,
                           int keep_samples)
{
    if (keep_s < 0 || keep_samples < 0)
        return DCGM_BAD_ARGUMENT;
    return ask(handle, REQUEST(WATCH, .group = group, .field_group = field_group, .number = period_us), NO_REPLY);
}

EXPORT int dcgmUnwatchFields(uintptr_t handle, uintptr_t group, uintptr_t field_group)
{
    return ask(handle, REQUEST(UNWATCH, .group = group, .field_group = field_group), NO_REPLY);
}

EXPORT int dcgmProfPause(uintptr_t handle)
{
    return ask(handle, REQUEST(PAUSE, .number = 1), NO_REPLY);
}

EXPORT int dcgmProfResume(uintptr_t handle)
{
    return ask(handle, REQUEST(PAUSE, .number = 0), NO_REPLY);
}

EXPORT int dcgmUpdateAllFields(uintptr_t handle, int wait)
{
    return ask(handle, REQUEST(wait ? UPDATE : PING), NO_REPLY);
}

/* The caller frees `*samples`. */
static int fetch(uintptr_t handle, struct request *request, size_t most_samples, struct sample **samples, size_t *count)
{
    *samples = malloc(most_samples * sizeof **samples);
    struct reply *reply = INTO(*samples, most_samples * sizeof **samples);
    int status = *samples ? ask(handle, request, reply) : DCGM_NO_MEMORY;
    *count = reply->size / sizeof **samples;
    return status;
}

EXPORT int dcgmEntitiesGetLatestValues(uintptr_t handle, const struct entity *entities, unsigned entity_count,
                                       const uint16_t *fields, unsigned field_count, unsigned flags,
                                       struct value_v2 *out)
{
    if (!entities || !fields || !out)
        return DCGM_BAD_ARGUMENT;
    if (entity_count < 1 || entity_count > MAX_ENTITIES || field_count < 1 || field_count > MAX_FIELDS)
        return DCGM_BAD_ARGUMENT;
    struct request *request = REQUEST(LATEST, .number = flags);
    request->selection.entity_count = entity_count;
    request->selection.field_count = field_count;
    memcpy(request->selection.entities, entities, entity_count * sizeof *entities);
    memcpy(request->selection.fields, fields, field_count * sizeof *fields);
    struct sample *samples;
    size_t count;
    int status = fetch(handle, request, entity_count * field_count, &samples, &count);
    for (const struct sample *sample = samples; sample < samples + count; sample++, out++) {
        out->version = VERSIONED(*out, 2);
        out->entity = sample->entity;
        out->field = sample->field;
        out->type = sample->type;
        out->status = sample->status;
        out->time_us = sample->time_us;
        memcpy(out->value.text, sample->text, sizeof sample->text);
    }
    free(samples);
    return status;
}

EXPORT int dcgmGetValuesSince_v2(uintptr_t handle, uintptr_t group, uintptr_t field_group, int64_t since_us,
                                 int64_t *next_us, int (*take)(uint32_t, uint32_t, struct value_v1 *, int, void *),
                                 void *context)
{
    if (!next_us || !take)
        return DCGM_BAD_ARGUMENT;
    *next_us = now_us();
    struct sample *samples;
    size_t count;
    struct request *request = REQUEST(SINCE, .group = group, .field_group = field_group, .number = since_us);
    int status = fetch(handle, request, SIM_DCGM_GPUS * (KEPT_XIDS + MAX_FIELDS), &samples, &count);
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        struct value_v1 value = {.version = VERSIONED(value, 1),
                                 .field = sample->field,
                                 .type = sample->type,
                                 .status = sample->status,
                                 .time_us = sample->time_us};
        memcpy(value.value.text, sample->text, sizeof sample->text);
        if (take(sample->entity.kind, sample->entity.id, &value, 1, context) != 0)
            break;
    }
    free(samples);
    return status;
}

EXPORT int dcgmHealthSet(uintptr_t handle, uintptr_t group, unsigned systems)
{
    return ask(handle, REQUEST(SET_HEALTH, .group = group, .number = systems), NO_REPLY);
}

EXPORT int dcgmHealthCheck(uintptr_t handle, uintptr_t group, struct health_response *out)
{
    CHECK_VERSION(out, 5);
    struct reply *reply = INTO(out->incidents, sizeof out->incidents);
    int status = ask(handle, REQUEST(CHECK_HEALTH, .group = group), reply);
    out->count = (uint32_t)(reply->size / sizeof *out->incidents);
    out->overall = 0;
    for (unsigned i = 0; i < out->count; i++)
        out->overall = (uint32_t)most(out->overall, out->incidents[i].result);
    return status;
}
