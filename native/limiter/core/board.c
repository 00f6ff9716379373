/* The board: a file in which the jobs on a node tell each other who has work, and who claims the GPU.
 *
 * Each metered process has a seat for each of its GPUs, which is taken while it holds a lock on that byte. Posts lapse
 * by themselves and nobody waits for one, so a job that is stopped or killed holds nobody up. The file is read and
 * written but never mapped, since any job could truncate it and so crash the others.
 * Any user can write anything in it, so meter.c and a vendor's `share_of` bound what a census may cost or save a job.
 *
 * The file holds a table of `struct activity`, and after it one of `struct turn`. Limiters that know only the first
 * can share a node with these. aliquot.drivers.board reads the second.
 */
#include "compute.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define BUSY_LEASE_NS (25 * MS)
#define WANTING_NS (100 * MS)
#define SHORT_NS (2 * SECOND) /* how long jobs with no cap stay ready to make way */
#define LONGEST_CLAIM_NS (100 * MS)
#define CHECKPOINT_NS SECOND
enum { SEATS = 512, TURN_VERSION = 1 };
enum { BEHIND = 1, YIELDING = 2 };

struct activity {
    uint64_t device, job, busy_at, active_at;
};

struct turn {
    uint32_t version;
    uint16_t flags, cores;
    uint64_t device, job, host_pid;
    uint64_t short_at, claim_until, priority;
    /* For monitoring: the device time used since `counted_since`, which is 0 while the process isn't metered. */
    uint64_t counted_since, used_ns;
    struct checkpoint {
        uint64_t at, used_ns;
    } older, newer;
};

static struct board {
    struct activity activities[SEATS];
    struct turn turns[SEATS];
} seen;

static struct seat {
    bool is_taken;
    long number; /* SEATS if the board is full */
    struct activity activity;
    struct turn turn;
} seats[MAX_SLICES];

static int board_fd;

static void join_board(void)
{
    board_fd = open_board();
    if (board_fd >= 0 || errno == ENOENT)
        return;
    const char *problem = strerror(errno);
    char path[PATH_MAX];
    path_beside_library(path, sizeof path, "board/v1");
    say("this process keeps to its limits, but can't take turns with other jobs. %s: %s. It must be a plain file that "
        "every user can write, in a plain folder.",
        path, problem);
}

static int board(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, join_board);
    return board_fd;
}

static uint64_t device_key(const struct slice *slice)
{
    uint64_t key = 0;
    for (const char *letter = slice->uuid; *letter; letter++)
        key = key * 131 + (uint64_t)*letter;
    return key;
}

static struct seat *seat_for(const struct slice *slice)
{
    static long next; /* Our own locks don't exclude us, so each of our devices starts after the last one's seat. */
    struct seat *seat = &seats[slice->index];
    if (!seat->is_taken) {
        while (next < SEATS && !try_byte(board(), next))
            next++;
        seat->is_taken = true;
        seat->number = next;
        if (next < SEATS)
            next++;
        seat->activity = (struct activity){.device = device_key(slice), .job = job_id()};
        seat->turn = (struct turn){
            .version = TURN_VERSION, .device = device_key(slice), .job = job_id(), .host_pid = vendor()->host_pid()};
    }
    return seat;
}

static off_t turn_offset(long seat)
{
    return (off_t)(offsetof(struct board, turns) + (size_t)seat * sizeof(struct turn));
}

/* A job that can't post still keeps to its cap, so a failure is passed over. */
static bool publish(const struct seat *seat)
{
    off_t activity_offset = (off_t)((size_t)seat->number * sizeof seat->activity);
    if (seat->number >= SEATS)
        return false;
    if (pwrite(board(), &seat->activity, sizeof seat->activity, activity_offset) <= 0)
        return false;
    return pwrite(board(), &seat->turn, sizeof seat->turn, turn_offset(seat->number)) > 0;
}

static void count_use(struct turn *turn, uint64_t used_ns, uint64_t now)
{
    if (!turn->counted_since) {
        turn->counted_since = now;
        turn->newer = (struct checkpoint){.at = now, .used_ns = turn->used_ns};
        turn->older = turn->newer;
    }
    if (now > turn->newer.at + CHECKPOINT_NS) {
        turn->older = turn->newer;
        turn->newer = (struct checkpoint){.at = now, .used_ns = turn->used_ns};
    }
    turn->used_ns = used_ns;
}

static void fill_in(struct seat *seat, struct report report, uint64_t now)
{
    seat->activity.busy_at = report.is_busy ? now : 0;
    if (report.is_active)
        seat->activity.active_at = now;
    seat->turn.flags = 0;
    if (report.is_behind)
        seat->turn.flags |= BEHIND;
    if (report.is_yielding)
        seat->turn.flags |= YIELDING;
    seat->turn.short_at = report.short_at;
    seat->turn.claim_until = report.claim_until;
    seat->turn.priority = report.priority;
    count_use(&seat->turn, report.total_used_ns, now);
}

/* Another process may have read the clock a little later than we did. */
static bool within(uint64_t then, uint64_t now, uint64_t ns)
{
    uint64_t apart_ns = then > now ? then - now : now - then;
    return then && apart_ns < ns;
}

static bool goes_before(const struct turn *other, struct report ours, uint64_t now)
{
    bool is_claiming = other->claim_until > now && other->claim_until < now + LONGEST_CLAIM_NS;
    if (!is_claiming || other->priority <= ours.priority)
        return false;
    /* A light job takes little, and would notice the wait. */
    return !ours.is_light || other->flags & BEHIND;
}

static void count_neighbour(const struct activity *other, const struct turn *turn, bool is_our_job, struct report ours,
                            uint64_t now, struct census *census)
{
    if (within(other->busy_at, now, BUSY_LEASE_NS))
        census->busy++;
    if (within(other->active_at, now, SAMPLE_MEMORY_NS + SECOND) && census->recent < MAX_NEIGHBOURS)
        census->recent_pids[census->recent++] = turn ? (unsigned)turn->host_pid : 0;
    if (is_our_job || !within(other->active_at, now, WANTING_NS))
        return;
    census->other_job = true;
    if (turn && turn->flags & YIELDING)
        census->other_job_yields = true;
    if (turn && turn->priority >= ours.priority && turn->claim_until > now)
        census->has_rival = true;
    if (turn && goes_before(turn, ours, now))
        census->yield_until = most(census->yield_until, turn->claim_until);
}

/* The caps of the jobs that want their share. A job counts once, however many processes it has. */
struct promises {
    unsigned cores, count;
    uint64_t jobs[MAX_NEIGHBOURS];
};

static void add_promise(struct promises *promises, const struct turn *turn, uint64_t now)
{
    if (!within(turn->short_at, now, WANTING_NS) || promises->count == MAX_NEIGHBOURS)
        return;
    for (unsigned at = 0; at < promises->count; at++)
        if (promises->jobs[at] == turn->job)
            return;
    promises->jobs[promises->count++] = turn->job;
    promises->cores += turn->cores;
}

void exchange_posts(const struct slice *slice, struct report report, uint64_t now, struct census *census)
{
    struct seat *ours = seat_for(slice);
    *census = (struct census){0};
    ours->turn.cores = (uint16_t)slice->cores;
    fill_in(ours, report, now);
    publish(ours);
    struct promises promises = {0};
    add_promise(&promises, &ours->turn, now);
    ssize_t size = pread(board(), &seen, sizeof seen, 0);
    for (long seat = 0; seat < SEATS && (seat + 1) * (ssize_t)sizeof(struct activity) <= size; seat++) {
        const struct activity *other = &seen.activities[seat];
        if (seat == ours->number || other->device != ours->activity.device)
            continue;
        /* An older limiter leaves the turn of whoever had its seat before. */
        const struct turn *turn = &seen.turns[seat];
        bool has_turn = turn_offset(seat + 1) <= size && turn->version == TURN_VERSION && turn->job == other->job;
        count_neighbour(other, has_turn ? turn : NULL, other->job == ours->activity.job, report, now, census);
        if (has_turn)
            add_promise(&promises, turn, now);
    }
    /* Where more is promised than there is, the last in line would get nothing. The driver's equal turns are fairer. */
    if (promises.cores > 100 && is_capped(slice)) {
        census->has_rival = true;
        census->yield_until = 0;
    }
}

void stop_counting(const struct slice *slice)
{
    struct seat *seat = &seats[slice->index];
    if (seat->is_taken && seat->turn.counted_since) {
        seat->turn.counted_since = 0;
        publish(seat);
    }
}

static bool is_on_our_gpu(const struct turn *turn)
{
    for (unsigned at = 0; at < grant()->count; at++)
        if (turn->device == device_key(&grant()->slices[at]))
            return true;
    return false;
}

/* It reads a little at a time, since it runs on the program's stack. */
bool neighbour_is_short(uint64_t now)
{
    struct turn turns[16];
    for (long first = 0; first < SEATS; first += (long)COUNT(turns)) {
        ssize_t count = pread(board(), turns, sizeof turns, turn_offset(first)) / (ssize_t)sizeof *turns;
        for (const struct turn *turn = turns; turn < turns + count; turn++)
            if (turn->version == TURN_VERSION && within(turn->short_at, now, SHORT_NS) && is_on_our_gpu(turn))
                return true;
        if (count < (ssize_t)COUNT(turns))
            break;
    }
    return false;
}
