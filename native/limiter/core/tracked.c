/* A hash table of this process's allocations. */
#include "limiter.h"

#include <stdlib.h>

static struct tracked *first_buckets[64];
static struct tracked **buckets = first_buckets;
static size_t bucket_count = COUNT(first_buckets);
static size_t item_count;

static struct tracked **bucket_of(uint64_t key)
{
    uint64_t hash = key * UINT64_C(0x9E3779B97F4A7C15) >> 32; /* Fibonacci hashing */
    return &buckets[hash & (bucket_count - 1)];
}

static void insert(struct tracked *item)
{
    item->next = *bucket_of(item->key);
    *bucket_of(item->key) = item;
}

static void grow(void)
{
    struct tracked **old = buckets;
    struct tracked **larger = calloc(bucket_count * 4, sizeof *larger);
    if (!larger)
        return;
    size_t old_count = bucket_count;
    buckets = larger;
    bucket_count *= 4;
    for (size_t at = 0; at < old_count; at++) {
        struct tracked *item = old[at];
        while (item) {
            struct tracked *next = item->next;
            insert(item);
            item = next;
        }
    }
    if (old != first_buckets)
        free(old);
}

static struct tracked **link_to(enum kind kind, uint64_t key)
{
    struct tracked **link = bucket_of(key);
    while (*link && ((*link)->kind != kind || (*link)->key != key))
        link = &(*link)->next;
    return link;
}

static void drop(struct tracked **link)
{
    struct tracked *item = *link;
    *link = item->next;
    item_count--;
    free(item);
}

/* If the host is out of memory the item is lost, and stays charged until the process ends. */
void track(struct tracked item)
{
    struct tracked *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = item;
    lock(TRACKED_LOCK);
    item_count++;
    if (item_count > bucket_count)
        grow();
    insert(copy);
    unlock(TRACKED_LOCK);
}

static bool look_up(enum kind kind, uint64_t key, struct tracked *out, bool removing)
{
    lock(TRACKED_LOCK);
    struct tracked **link = link_to(kind, key);
    bool found = *link != NULL;
    if (found)
        *out = **link;
    if (found && removing)
        drop(link);
    unlock(TRACKED_LOCK);
    return found;
}

bool find_tracked(enum kind kind, uint64_t key, struct tracked *out)
{
    return look_up(kind, key, out, false);
}

bool untrack(enum kind kind, uint64_t key, struct tracked *out)
{
    return look_up(kind, key, out, true);
}

/* Physical memory lasts until it is both released and unmapped. */
void count_reference(uint64_t handle, int change)
{
    lock(TRACKED_LOCK);
    struct tracked **link = link_to(HANDLE, handle);
    struct tracked *item = *link;
    if (item) {
        item->references += change;
        if (item->references <= 0) {
            credit(item->slice, item->bytes);
            drop(link);
        }
    }
    unlock(TRACKED_LOCK);
}

void release_context(void *context)
{
    lock(TRACKED_LOCK);
    for (size_t at = 0; context && at < bucket_count; at++) {
        for (struct tracked **link = &buckets[at]; *link;) {
            if ((*link)->context == context) {
                credit((*link)->slice, (*link)->bytes);
                drop(link);
            } else {
                link = &(*link)->next;
            }
        }
    }
    unlock(TRACKED_LOCK);
}
