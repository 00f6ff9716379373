/* Addresses. A block of a chip's memory is host memory that takes no room until it is written, so copies work. */
#include "rt_sim.h"

#include <search.h>
#include <sys/mman.h>

static void *blocks; /* a tree, by address */

/* Blocks that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct object *a = left;
    const struct object *b = right;
    if ((uintptr_t)a->block.start + a->block.size <= (uintptr_t)b->block.start)
        return -1;
    return (uintptr_t)b->block.start + b->block.size <= (uintptr_t)a->block.start;
}

rtError_t new_block(enum source source, struct device *device, uint64_t size, struct object **out)
{
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(start != MAP_FAILED, ACL_ERROR_RT_MEMORY_ALLOCATION);
    struct object *block = new_object(BLOCK, NULL, device);
    block->block.source = source;
    block->block.start = start;
    block->block.size = size;
    tsearch(block, &blocks, compare);
    *out = block;
    return RT_ERROR_NONE;
}

struct object *block_over(const void *address, uint64_t size)
{
    struct object wanted = {.block = {.start = (char *)address, .size = 1}};
    struct object **found = tfind(&wanted, &blocks, compare);
    if (!found)
        return NULL;
    uint64_t offset = (uint64_t)(wanted.block.start - (*found)->block.start);
    return size <= (*found)->block.size - offset ? *found : NULL;
}

struct object *block_at(const void *address, enum source source)
{
    struct object *block = block_over(address, 1);
    return block && block->block.start == address && block->block.source == source ? block : NULL;
}

void release_block(struct object *block)
{
    tdelete(block, &blocks, compare);
    munmap(block->block.start, block->block.size);
}
