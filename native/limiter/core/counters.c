/* The job's counters file. Each process has a row of bytes held, which counts for as long as it holds the row's lock.
 * aliquot.drivers.limiter reads this layout. A file of zeros is a valid one. */
#include "limiter.h"

enum { ROWS = 1024, CHARGING_BYTE = 0, MEASURING_BYTE = 1, FIRST_ROW_BYTE = 16 };

static struct {
    _Atomic uint64_t job, rows_used;
    struct shared_slice slices[MAX_SLICES];
    _Atomic uint64_t rows[ROWS][MAX_SLICES];
    _Atomic uint64_t asking[ROWS]; /* bytes that a process is about to add to its row, or to give up on */
    _Atomic uint64_t told_run;     /* the last run of the job that was told of its limit */
} *_Atomic file;
static int fd = -1;
static int locks_fd = -1; /* Whoever can read the counters can lock them, so the job relies on these locks alone. */
static int own_row = -1;
static uint64_t ever_charged[MAX_SLICES];

static void map_file(void)
{
    if (fd < 0)
        fd = open_counters();
    if (fd >= 0 && locks_fd < 0)
        locks_fd = open_locks(fd);
    void *mapped = locks_fd < 0 ? NULL : map_reserved(fd, sizeof *file);
    if (!mapped)
        return;
    file = mapped;
    uint64_t new_id = clock_ns(CLOCK_REALTIME) ^ (uintptr_t)mapped;
    uint64_t unset = 0;
    atomic_compare_exchange_strong(&file->job, &unset, new_id); /* The job's first process gives it its id. */
}

bool counters_open(void)
{
    if (!file) {
        grant();
        guard_forks();
        lock(COUNTERS_LOCK);
        if (!file)
            map_file();
        unlock(COUNTERS_LOCK);
    }
    return file != NULL;
}

struct shared_slice *shared(const struct slice *slice)
{
    return &file->slices[slice->index];
}

uint64_t job_id(void)
{
    return file->job;
}

static void clear_row(int row)
{
    for (unsigned column = 0; column < MAX_SLICES; column++)
        file->rows[row][column] = 0;
    file->asking[row] = 0;
}

static int rows_used(void)
{
    return (int)least(file->rows_used, ROWS);
}

static bool is_alive(int row)
{
    return row == own_row || byte_is_held(locks_fd, FIRST_ROW_BYTE + row);
}

static uint64_t held_by_the_living(const struct slice *slice)
{
    uint64_t total = 0;
    for (int row = 0; row < rows_used(); row++) {
        uint64_t bytes = file->rows[row][slice->index];
        if (bytes && is_alive(row))
            total += bytes;
    }
    return total;
}

static void answer(const struct slice *slice, uint64_t granted_bytes)
{
    file->rows[own_row][slice->index] += granted_bytes;
    file->asking[own_row] = 0;
    ever_charged[slice->index] += granted_bytes;
}

/* With no system call. Of two processes that ask at once, at least one sees the other, so both can't take the last
 * room. This sum may be too high, by the dead and by others who will be refused, so a "no" is not final. */
static bool charge_quickly(const struct slice *slice, uint64_t bytes, uint64_t *total)
{
    file->asking[own_row] = bytes;
    for (int row = 0; row < rows_used(); row++) {
        *total += file->asking[row];
        *total += file->rows[row][slice->index];
    }
    bool fits = *total <= slice->memory_bytes;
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
            try_byte(fd, FIRST_ROW_BYTE + row); /* for those who read the counters */
            file->rows_used = most(file->rows_used, (uint64_t)row + 1);
        }
    }
    if (own_row < 0)
        return false;
    *total = bytes;
    file->asking[own_row] = bytes;
    for (int row = 0; row < rows_used(); row++) {
        /* Whoever asks after this has seen us. */
        while (row != own_row && file->asking[row] && is_alive(row))
            sleep_ns(20 * US);
        if ((file->asking[row] || file->rows[row][slice->index]) && !is_alive(row))
            clear_row(row);
        *total += file->rows[row][slice->index];
    }
    bool charged = even_over_limit || *total <= slice->memory_bytes;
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
        file->rows[own_row][slice->index] -= least(bytes, file->rows[own_row][slice->index]);
    unlock(COUNTERS_LOCK);
}

uint64_t held_bytes(const struct slice *slice)
{
    lock(COUNTERS_LOCK);
    uint64_t total = file ? held_by_the_living(slice) : 0;
    unlock(COUNTERS_LOCK);
    return total;
}

uint64_t used_bytes(const struct slice *slice)
{
    return least(held_bytes(slice), slice->memory_bytes);
}

bool counters_first_to_tell(uint64_t run)
{
    return atomic_exchange(&file->told_run, run) != run;
}

struct own_charges own_charges(const struct slice *slice)
{
    lock(COUNTERS_LOCK);
    struct own_charges charges = {.ever_bytes = ever_charged[slice->index]};
    if (own_row >= 0)
        charges.held_bytes = file->rows[own_row][slice->index];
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
