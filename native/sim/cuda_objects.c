/* Handles, the process's lock, and waiting for the device. */
#include "cgroups.h"
#include "cuda_sim.h"

#include <sched.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *dead;
struct object *all_objects;

CUresult enter(void)
{
    CUresult ready = readiness();
    if (ready == CUDA_SUCCESS)
        pthread_mutex_lock(&lock);
    return ready;
}

void leave(CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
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

struct object *new_object(enum kind kind, struct object *context, struct device *device)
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
    /* A node is the union's largest member, so naming it clears the whole union. */
    *object = (struct object){.kind = kind, .next = next, .context = context, .device = device, .node = {0}};
    return object;
}

void end_object(struct object *object)
{
    if (object->kind == RANGE)
        release_range(object);
    if (object->bytes)
        engine_return_memory(&object->device->channel, object->bytes);
    free(object->owned);
    *object = (struct object){.kind = DEAD, .next = object->next, .next_dead = dead};
    dead = object;
}

struct object *as(void *handle, enum kind kind)
{
    struct object *object = handle;
    return (uintptr_t)handle > 4096 && object->kind == kind ? object : NULL;
}

CUresult take_memory(struct object *object, uint64_t bytes)
{
    struct device *device = object->device;
    REQUIRE(device->channel.seat || engine_open(&device->channel, device->gpu), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(engine_take_memory(&device->channel, bytes), CUDA_ERROR_OUT_OF_MEMORY);
    if (object->kind == RANGE && object->range.is_managed) {
        device->channel.seat->managed_bytes += bytes;
    } else if (!cgroup_admits(device->gpu, device->channel.seat, bytes)) {
        engine_return_memory(&device->channel, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    object->bytes += bytes;
    return CUDA_SUCCESS;
}

/* Lets other threads in while it waits, so objects may have ended by the time it returns. */
void wait_for(struct device *device, uint64_t work_ns)
{
    struct channel *channel = &device->channel;
    while (channel->done_ns < work_ns) {
        engine_submit(channel, 0);
        if (channel->done_ns >= work_ns)
            break;
        uint64_t soonest_ns = work_ns - channel->done_ns;
        pthread_mutex_unlock(&lock);
        /* Spin through the last moments, as the real driver does, since a sleep overshoots. */
        if (soonest_ns > 200 * US)
            sleep_ns(least(soonest_ns - 150 * US, 20 * MS));
        else
            sched_yield();
        pthread_mutex_lock(&lock);
    }
}
