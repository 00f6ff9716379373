/* Which of the process ids that NVML lists is ours. They are the host's, and a process in a pod can't read its own. */
#include "cuda_limiter.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOST_PID_NAMESPACE 0xEFFFFFFCu /* the inode that the kernel always gives it */
#define STEP_BYTES (4 * MIB)
#define SLACK_BYTES (2 * MIB) /* for the page tables that an allocation may need */
enum { STEPS = 8, FEWEST_ROUNDS = 3, MOST_ROUNDS = 12 };

static _Atomic unsigned known;
static atomic_flag searched = ATOMIC_FLAG_INIT;

unsigned host_pid(void)
{
    return known;
}

void host_pid_after_fork(void)
{
    known = 0;
    atomic_flag_clear(&searched);
}

bool listed_bytes(const struct processes *list, unsigned pid, uint64_t *bytes)
{
    for (unsigned at = 0; at < list->count; at++) {
        *bytes = list->all[at].usedGpuMemory;
        if (list->all[at].pid == pid)
            return *bytes < HUGE_BYTES; /* A driver that doesn't know gives -1. */
    }
    return false;
}

static bool is_on_host(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino == HOST_PID_NAMESPACE;
}

struct search {
    struct processes suspects, before, during, after;
};

static bool exceeds_by(const struct processes *higher, const struct processes *lower, unsigned pid, uint64_t bytes)
{
    uint64_t high;
    uint64_t low;
    if (!listed_bytes(higher, pid, &high) || !listed_bytes(lower, pid, &low))
        return false;
    return high >= low + bytes && high <= low + bytes + SLACK_BYTES;
}

/* Allocates and frees, and keeps the suspects whose memory rose and fell by as much. */
static bool narrow(const struct slice *slice, struct search *search, uint64_t bytes)
{
    CUdeviceptr address;
    if (DRIVER(cuMemAlloc_v2, &address, bytes) != CUDA_SUCCESS)
        return false;
    bool listed = list_processes(slice, &search->during);
    DRIVER(cuMemFree_v2, address);
    if (!listed || !list_processes(slice, &search->after))
        return false;
    unsigned kept = 0;
    for (unsigned at = 0; at < search->suspects.count; at++) {
        unsigned pid = search->suspects.all[at].pid;
        if (exceeds_by(&search->during, &search->before, pid, bytes) &&
            exceeds_by(&search->during, &search->after, pid, bytes))
            search->suspects.all[kept++] = search->suspects.all[at];
    }
    search->suspects.count = kept;
    search->before = search->after;
    return true;
}

/* A neighbour that starts with us does the same, so the sizes are random, and even a lone suspect must pass several. */
static unsigned search_by_allocating(const struct slice *slice, struct search *search)
{
    uint64_t random = now_ns() ^ (uintptr_t)search;
    unsigned passed = 0;
    for (unsigned round = 0; round < MOST_ROUNDS; round++) {
        if (!passed)
            search->suspects = search->before;
        random = random * UINT64_C(6364136223846793005) + 1;
        if (!narrow(slice, search, STEP_BYTES * (1 + (random >> 33) % STEPS)))
            return 0;
        passed = search->suspects.count ? passed + 1 : 0;
        if (passed >= FEWEST_ROUNDS && search->suspects.count == 1)
            return search->suspects.all[0].pid;
    }
    return 0;
}

void find_host_pid(const struct slice *slice)
{
    /* Only for the first context. Later, an allocation of ours could break a stream capture. */
    if (atomic_flag_test_and_set(&searched))
        return;
    struct search *search = malloc(sizeof *search);
    if (search && list_processes(slice, &search->before) && search->before.count) {
        unsigned own = (unsigned)getpid();
        bool is_listed = is_on_host() && listed_bytes(&search->before, own, &(uint64_t){0});
        known = is_listed ? own : search_by_allocating(slice, search);
    }
    free(search);
}
