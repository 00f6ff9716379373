/* Handles, the process's lock, and waiting for the chip. */
#include "rt_sim.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *dead;
struct object *all_objects;

rtError_t enter(void)
{
    rtError_t ready = readiness();
    if (ready == RT_ERROR_NONE)
        pthread_mutex_lock(&lock);
    return ready;
}

void leave(rtError_t *entered)
{
    if (*entered == RT_ERROR_NONE)
        pthread_mutex_unlock(&lock);
}

void lock_process(void)
{
    pthread_mutex_lock(&lock);
}

void unlock_process(void)
{
    pthread_mutex_unlock(&lock);
}

struct object *new_object(enum kind kind, struct object *parent, struct device *device)
{
    struct object *object = dead;
    struct object *next = object ? object->next : all_objects;
    if (object) {
        dead = object->next_dead;
    } else {
        object = malloc(sizeof *object);
        if (!object)
            abort();
        all_objects = object;
    }
    memset(object, 0, sizeof *object);
    object->kind = kind;
    object->next = next;
    object->parent = parent;
    object->device = device;
    return object;
}

void end_object(struct object *object)
{
    if (object->kind == BLOCK)
        release_block(object);
    if (object->bytes)
        engine_return_memory(&object->device->channel, object->bytes);
    free(object->owned);
    *object = (struct object){.kind = DEAD, .next = object->next, .next_dead = dead};
    dead = object;
}

void end_family(struct object *object)
{
    EACH_OBJECT (child)
        if (child->parent == object)
            end_family(child);
    end_object(object);
}

struct object *as(const void *handle, enum kind kind)
{
    struct object *object = (struct object *)handle;
    return (uintptr_t)handle > 4096 && object->kind == kind ? object : NULL;
}

rtError_t take_memory(struct object *object, uint64_t bytes)
{
    REQUIRE(engine_take_memory(&object->device->channel, bytes), ACL_ERROR_RT_MEMORY_ALLOCATION);
    object->bytes += bytes;
    return RT_ERROR_NONE;
}

int wait_for(struct device *device, uint64_t work_ns, int32_t timeout_ms)
{
    struct channel *channel = &device->channel;
    uint64_t deadline = timeout_ms > 0 ? now_ns() + (uint64_t)timeout_ms * MS : UINT64_MAX;
    while (!has_finished(device, work_ns)) {
        uint64_t left_ns = minus(deadline, now_ns());
        if (!left_ns)
            return 0;
        uint64_t soonest_ns = least(work_ns - channel->done_ns, left_ns);
        pthread_mutex_unlock(&lock);
        /* Spin through the last moments, since a sleep overshoots. */
        if (soonest_ns > 200 * US)
            sleep_ns(least(soonest_ns - 150 * US, 20 * MS));
        else
            sched_yield();
        pthread_mutex_lock(&lock);
    }
    return 1;
}
