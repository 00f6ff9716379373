/* Remembers a hash of each event that has been written, so that a loop doesn't fill the log. To forget one only repeats
 * it. Most processes have few events, and every page that they touch costs them time, so there are two tables. */
#include "recorder.h"

#include <sys/mman.h>

enum { FEW = 1024, MANY = 1 << 22, PLACES_TRIED = 8 };

static uint64_t few[FEW];
static uint64_t *many; /* for a training set that is read in each epoch */
static size_t written_count;

void share_repeats_with_forks(void)
{
    void *table =
        mmap(NULL, MANY * sizeof *many, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table != MAP_FAILED)
        many = table;
}

/* Returns the hash's place in the large table, or a free one, or NULL. */
static uint64_t *place_among_many(uint64_t hash)
{
    if (!many || written_count < 2 * FEW)
        return NULL;
    for (size_t tried = 0; tried < PLACES_TRIED; tried++) {
        uint64_t *place = &many[(hash + tried) % MANY];
        if (*place == hash || *place == 0)
            return place;
    }
    return NULL;
}

bool is_repeat(uint64_t hash)
{
    if (few[hash % FEW] == hash)
        return true;
    const uint64_t *place = place_among_many(hash);
    return place && *place == hash;
}

void remember(uint64_t hash)
{
    few[hash % FEW] = hash;
    if (++written_count == 2 * FEW && !many)
        share_repeats_with_forks();
    uint64_t *place = place_among_many(hash);
    if (place)
        *place = hash;
}
