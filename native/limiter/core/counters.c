/* The job's counters file. Each process has a row of bytes held, which counts for as long as it holds the row's lock.
 */
#include "counters.h"

struct counters *_Atomic counters;
static int fd = -1;
static int locks_fd = -1; /* Whoever can read the counters can lock them, so the job relies on these locks alone. */
static atomic_int own_row = -1;
static uint64_t ever_charged[MAX_SLICES];

static bool open_files(void)
{
    if (fd < 0)
        fd = open_counters();
    if (fd >= 0 && locks_fd < 0)
        locks_fd = open_locks(fd);
    return locks_fd >= 0;
}

static void map_file(bool has_live_block)
{
    /* A file that an older release has made keeps the size for which it has room on the disk. */
    size_t bytes = has_live_block ? sizeof *counters : offsetof(struct counters, live);
    struct counters *mapped = open_files() ? map_reserved(fd, bytes) : NULL;
    if (!mapped)
        return;
    if (has_live_block)
        mapped->live.is_followed = true;
    uint64_t new_id = clock_ns(CLOCK_REALTIME) ^ (uintptr_t)mapped;
    uint64_t unset = 0;
    atomic_compare_exchange_strong(&mapped->job, &unset, new_id); /* The job's first process gives it its id. */
    counters = mapped;
}

bool counters_open(void)
{
    if (!counters) {
        bool has_live_block = is_resizable();
        guard_forks();
        lock(COUNTERS_LOCK);
        if (!counters)
            map_file(has_live_block);
        unlock(COUNTERS_LOCK);
    }
    return counters != NULL;
}

bool with_charging_lock(bool (*look)(int fd))
{
    guard_forks();
    lock(COUNTERS_LOCK);
    bool result = false;
    if (open_files() && lock_byte(locks_fd, CHARGING_BYTE)) {
        result = look(fd);
        unlock_byte(locks_fd, CHARGING_BYTE);
    }
    unlock(COUNTERS_LOCK);
    return result;
}

int counters_own_row(void)
{
    return own_row;
}

struct shared_slice *shared(const struct slice *slice)
{
    return &counters->slices[slice->index];
}

uint64_t job_id(void)
{
    return counters->job;
}

static void clear_row(int row)
{
    for (unsigned column = 0; column < MAX_SLICES; column++)
        counters->rows[row][column] = 0;
    counters->asking[row] = 0;
    if (is_resizable())
        clear_wishes_of(row);
}

static int rows_used(void)
{
    return (int)least(counters->rows_used, ROWS);
}

bool row_is_alive(int row)
{
    return row == own_row || byte_is_held(locks_fd, FIRST_ROW_BYTE + row);
}

static uint64_t held_by_the_living(const struct slice *slice)
{
    uint64_t total = 0;
    for (int row = 0; row < rows_used(); row++) {
        uint64_t bytes = counters->rows[row][slice->index];
        if (bytes && row_is_alive(row))
            total += bytes;
    }
    return total;
}

static void answer(const struct slice *slice, uint64_t granted_bytes)
{
    counters->rows[own_row][slice->index] += granted_bytes;
    counters->asking[own_row] = 0;
    ever_charged[slice->index] += granted_bytes;
}

static bool is_shrinking(void)
{
    return is_resizable() && counters->live.is_shrinking;
}

/* With no system call. Of two processes that ask at once, at least one sees the other, so both can't take the last
 * room. This sum may be too high, by the dead and by others who will be refused, so a "no" is not final.
 * In the same way, either a resizer sees what is being asked, or the asker sees that a resizer is at work. */
static bool charge_quickly(const struct slice *slice, uint64_t bytes, uint64_t *total)
{
    counters->asking[own_row] = bytes;
    for (int row = 0; row < rows_used(); row++) {
        *total += counters->asking[row];
        *total += counters->rows[row][slice->index];
    }
    bool fits = !is_shrinking() && *total <= memory_limit(slice);
    answer(slice, fits ? bytes : 0);
    return fits;
}

/* Under the charging lock, which is also needed to take or clear a row. */
static bool charge_exactly(const struct slice *slice, uint64_t bytes, bool even_over_limit, uint64_t *total)
{
    for (int row = 0; row < ROWS && own_row < 0; row++) {
        if (try_byte(locks_fd, FIRST_ROW_BYTE + row)) {
            own_row = row;
            clear_row(row);
            if (is_resizable())
                try_byte(locks_fd, FIRST_FOLLOWER_BYTE + row);
            try_byte(fd, FIRST_ROW_BYTE + row); /* for those who read the counters */
            counters->rows_used = most(counters->rows_used, (uint64_t)row + 1);
        }
    }
    if (own_row < 0)
        return false;
    if (is_shrinking())
        counters->live.is_shrinking = false; /* A resizer that lives would have the lock. */
    *total = bytes;
    counters->asking[own_row] = bytes;
    for (int row = 0; row < rows_used(); row++) {
        /* Whoever asks after this has seen us. */
        while (row != own_row && counters->asking[row] && row_is_alive(row))
            sleep_ns(20 * US);
        if ((counters->asking[row] || counters->rows[row][slice->index]) && !row_is_alive(row))
            clear_row(row);
        *total += counters->rows[row][slice->index];
    }
    bool charged = even_over_limit || *total <= memory_limit(slice) || is_only_counted(slice);
    answer(slice, charged ? bytes : 0);
    return charged;
}

bool counters_charge(const struct slice *slice, uint64_t bytes, bool even_over_limit)
{
    uint64_t at_most = 0;
    lock(COUNTERS_LOCK);
    bool charged = own_row >= 0 && charge_quickly(slice, bytes, &at_most);
    if (!charged && lock_byte(locks_fd, CHARGING_BYTE)) {
        charged = charge_exactly(slice, bytes, even_over_limit, &at_most);
        unlock_byte(locks_fd, CHARGING_BYTE);
    }
    /* A charge comes before the driver's answer, and more than the device has is no peak. */
    if (is_only_counted(slice))
        at_most = least(at_most, memory_limit(slice));
    _Atomic uint64_t *peak = &shared(slice)->peak_bytes;
    if (charged && at_most > *peak) {
        /* Rows change as they are summed, so the sum is kept within what the charge itself saw. */
        uint64_t now = least(at_most, held_by_the_living(slice));
        uint64_t old = *peak;
        while (now > old && !atomic_compare_exchange_weak(peak, &old, now))
            ;
    }
    unlock(COUNTERS_LOCK);
    return charged;
}

void credit(const struct slice *slice, uint64_t bytes)
{
    lock(COUNTERS_LOCK);
    if (own_row >= 0)
        counters->rows[own_row][slice->index] -= least(bytes, counters->rows[own_row][slice->index]);
    unlock(COUNTERS_LOCK);
}

uint64_t held_bytes(const struct slice *slice)
{
    lock(COUNTERS_LOCK);
    uint64_t total = counters ? held_by_the_living(slice) : 0;
    unlock(COUNTERS_LOCK);
    return total;
}

struct memory_use memory_use(const struct slice *slice)
{
    uint64_t limit_bytes = memory_limit(slice);
    uint64_t free_bytes = minus(limit_bytes, held_bytes(slice));
    return (struct memory_use){.total_bytes = limit_bytes, .free_bytes = free_bytes};
}

bool counters_first_to_tell(uint64_t run)
{
    return atomic_exchange(&counters->told_run, run) != run;
}

struct own_charges own_charges(const struct slice *slice)
{
    lock(COUNTERS_LOCK);
    struct own_charges charges = {.ever_bytes = ever_charged[slice->index]};
    if (own_row >= 0)
        charges.held_bytes = counters->rows[own_row][slice->index];
    unlock(COUNTERS_LOCK);
    return charges;
}

void counters_lock_measuring(bool locked)
{
    if (locked)
        lock_byte(locks_fd, MEASURING_BYTE);
    else
        unlock_byte(locks_fd, MEASURING_BYTE);
}

void counters_after_fork(void)
{
    own_row = -1;
}
