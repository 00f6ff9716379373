/* An elastic job asks for a higher limit, where an allocation would otherwise be refused.
 *
 * A wish is one word in a table of the counters, so it is posted and withdrawn with no lock. It counts for as long as
 * its process's row does. Whoever lends memory polls the table, and either raises the limit or denies the wish.
 */
#include "counters.h"

#define PATIENCE_NS (5 * SECOND)
#define POLL_NS (2 * MS)
#define QUIET_AFTER_DENIAL_NS (2 * SECOND)
#define QUIET_AFTER_TIMEOUT_NS (30 * SECOND)
#define KIB UINT64_C(1024)

union posted {
    uint64_t word;
    struct {
        uint32_t kib;
        uint16_t row;
        uint8_t slice;
        uint8_t ticket; /* never 0. It keeps a late denial from hitting the next wish of the same size. */
    };
};

static uint64_t next_word(const struct slice *slice, uint64_t bytes)
{
    static atomic_uint wishes_made;
    union posted posted = {
        .kib = (uint32_t)least(round_up(bytes, KIB) / KIB, UINT32_MAX),
        .row = (uint16_t)counters_own_row(),
        .slice = (uint8_t)slice->index,
        .ticket = (uint8_t)(1 + wishes_made++ % UINT8_MAX),
    };
    return posted.word;
}

static int row_of(uint64_t word)
{
    return (union posted){.word = word}.row;
}

void clear_wishes_of(int row)
{
    for (_Atomic uint64_t *seat = counters->wishes; seat < counters->wishes + WISHES; seat++) {
        uint64_t word = *seat;
        if (word && row_of(word) == row)
            atomic_compare_exchange_strong(seat, &word, 0);
    }
}

/* With every seat taken it posts nothing, and the caller tries again. */
static void post(struct wish *wish, uint64_t word)
{
    for (int seat = 0; seat < WISHES && !wish->word; seat++) {
        uint64_t old = counters->wishes[seat];
        bool is_free = !old || !row_is_alive(row_of(old));
        /* Tickets come round again, so an old denial may be this wish's double. */
        if (!is_free || counters->denials[seat] == word)
            continue;
        if (atomic_compare_exchange_strong(&counters->wishes[seat], &old, word)) {
            wish->word = word;
            wish->seat = seat;
        }
    }
}

void withdraw_wish(struct wish *wish)
{
    if (wish->word)
        atomic_compare_exchange_strong(&counters->wishes[wish->seat], &wish->word, 0);
    wish->word = 0;
}

static void keep_quiet(const struct slice *slice, uint64_t limit_bytes, uint64_t from_bytes, uint64_t for_ns)
{
    struct notes *notes = &counters->notes[slice->index];
    notes->quiet_from_bytes = from_bytes;
    notes->quiet_limit_mib = (uint32_t)(limit_bytes / MIB);
    notes->quiet_until = now_ns() + for_ns;
}

static bool is_quiet(const struct slice *slice, uint64_t limit_bytes, uint64_t needed_bytes)
{
    const struct notes *notes = &counters->notes[slice->index];
    uint64_t until = notes->quiet_until;
    uint64_t left_ns = minus(until, now_ns());
    /* A time that is further off is from another clock. */
    if (left_ns == 0 || left_ns > QUIET_AFTER_TIMEOUT_NS)
        return false;
    return notes->quiet_limit_mib == limit_bytes / MIB && needed_bytes >= notes->quiet_from_bytes;
}

static bool wait_for_room(struct wish *wish, const struct slice *slice, uint64_t bytes)
{
    for (bool is_first_look = true;; is_first_look = false) {
        /* The denial is read first, since a lender that can grant only some wishes raises the limit and denies all. */
        bool is_denied = wish->word && counters->denials[wish->seat] == wish->word;
        struct limits limits = limits_of(slice);
        uint64_t needed_bytes = held_bytes(slice) + bytes;
        if (needed_bytes <= limits.memory_bytes)
            return true;
        if (needed_bytes > limits.ceiling_bytes)
            return false;
        if (is_first_look && is_quiet(slice, limits.memory_bytes, needed_bytes))
            return false;
        if (is_denied) {
            keep_quiet(slice, limits.memory_bytes, needed_bytes, QUIET_AFTER_DENIAL_NS);
            return false;
        }
        if (now_ns() >= wish->deadline) {
            keep_quiet(slice, limits.memory_bytes, 0, QUIET_AFTER_TIMEOUT_NS);
            return false;
        }
        if (!wish->word)
            post(wish, next_word(slice, bytes));
        sleep_ns(POLL_NS);
    }
}

/* For a charge that has failed. After true it is worth another try, and the room is kept until `withdraw_wish`. */
static bool wish_for(struct wish *wish, const struct slice *slice, uint64_t bytes)
{
    /* If there is a wish already, another allocation has taken its room, and its answer no longer applies. */
    withdraw_wish(wish);
    if (!limits_of(slice).ceiling_bytes || !is_resizable() || counters_own_row() < 0)
        return false;
    if (!wish->deadline)
        wish->deadline = now_ns() + PATIENCE_NS;
    else if (now_ns() >= wish->deadline)
        return false;

    /* A thread that was cancelled here would leave its wish behind. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    bool has_room = wait_for_room(wish, slice, bytes);
    pthread_setcancelstate(cancel_state, &cancel_state);
    if (!has_room)
        withdraw_wish(wish);
    return has_room;
}

void note_shortage(struct shortage *shortage, const struct slice *slice, uint64_t bytes)
{
    shortage->slice = slice;
    shortage->bytes = bytes;
}

bool may_try_again(struct shortage *shortage, void (*note_refused)(const struct slice *slice, uint64_t bytes))
{
    const struct slice *slice = shortage->slice;
    shortage->slice = NULL;
    if (!slice) {
        withdraw_wish(&shortage->wish);
        return false;
    }
    bool has_room = wish_for(&shortage->wish, slice, shortage->bytes);
    if (!has_room)
        note_refused(slice, shortage->bytes);
    return has_room;
}

bool attempt_or_wish(const struct slice *slice, uint64_t bytes, charge_attempt *attempt)
{
    struct wish wish = {0};
    while (!attempt(slice, bytes))
        if (!wish_for(&wish, slice, bytes))
            return false;
    withdraw_wish(&wish);
    return true;
}

static bool charge_within_limit(const struct slice *slice, uint64_t bytes)
{
    return counters_charge(slice, bytes, false);
}

bool charge_or_wish(const struct slice *slice, uint64_t bytes)
{
    bool charged = attempt_or_wish(slice, bytes, charge_within_limit);
    if (!charged)
        note_refusal(slice, bytes);
    return charged;
}
