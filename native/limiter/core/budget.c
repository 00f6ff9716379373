/* A job's credit of device time, which all its processes share.
 *
 * It is kept as one instant, `paid_until`. Using a millisecond under a cap of 25 moves that on by four. While it is in
 * the past the job has credit, and while it is in the future the job is in debt.
 */
#include "compute.h"

#define IDLE_BANK_NS (100 * MS) /* the most credit that a job has after a pause */
#define FIRST_CREDIT_NS (50 * MS)
#define MAX_DEBT_NS (300 * SECOND)
#define GRACE_NS (5 * MS) /* of device time, that a job may owe and still run on to the next stop instant */

/* How long the job takes to earn this much device time. */
static uint64_t cost_of(const struct slice *slice, uint64_t used_ns)
{
    return used_ns * 100 / slice->cores;
}

uint64_t credit_ns(const struct slice *slice, uint64_t now)
{
    return minus(now, shared(slice)->paid_until);
}

void charge_time(const struct slice *slice, uint64_t used_ns, uint64_t bank_ns, uint64_t now)
{
    _Atomic uint64_t *paid_until = &shared(slice)->paid_until;
    uint64_t old = *paid_until;
    uint64_t next;
    do {
        next = old ? most(old, minus(now, bank_ns)) : minus(now, FIRST_CREDIT_NS);
        next = least(next + cost_of(slice, used_ns), now + MAX_DEBT_NS);
    } while (next != old && !atomic_compare_exchange_weak(paid_until, &old, next));
}

void start_after_pause(const struct slice *slice, uint64_t now)
{
    charge_time(slice, 0, IDLE_BANK_NS, now);
}

void forgive_debt(const struct slice *slice, uint64_t now)
{
    shared(slice)->paid_until = minus(now, FIRST_CREDIT_NS);
}

void convert_budget(const struct slice *slice, unsigned old_cores, uint64_t now)
{
    bool was_capped = old_cores > 0 && old_cores < 100;
    uint64_t debt_ns = minus(shared(slice)->paid_until, now);
    if (!was_capped || !is_capped(slice) || !debt_ns) {
        forgive_debt(slice, now);
        return;
    }
    /* A higher cap pays the debt off sooner. A lower one doesn't make work dearer that was done before it. */
    if (slice->cores > old_cores)
        shared(slice)->paid_until = now + least(debt_ns, MAX_DEBT_NS) * old_cores / slice->cores;
}

void clear_throttle(struct meter *meter)
{
    meter->resume_at = 0;
    meter->stop_at = 0;
}

/* It leaves the job no better off than if it had had no credit at `kept_since`, and had used `kept_ns` from then on. */
void refund_time(struct meter *meter, uint64_t refund_ns, uint64_t kept_ns, uint64_t kept_since)
{
    const struct slice *slice = meter->slice;
    _Atomic uint64_t *paid_until = &shared(slice)->paid_until;
    uint64_t old = *paid_until;
    uint64_t next;
    do
        next = most(minus(old, cost_of(slice, refund_ns)), kept_since + cost_of(slice, kept_ns));
    while (!atomic_compare_exchange_weak(paid_until, &old, next));
    clear_throttle(meter);
}

uint64_t throttled_until(struct meter *meter, uint64_t now)
{
    if (!is_capped(meter->slice))
        return 0;
    if (meter->resume_at && now >= meter->resume_at)
        clear_throttle(meter);

    uint64_t paid_until = shared(meter->slice)->paid_until;
    if (paid_until > now && !meter->stop_at) {
        bool has_just_run_out = paid_until - now <= cost_of(meter->slice, GRACE_NS);
        meter->stop_at = has_just_run_out ? stop_instant_after(now, meter->slice->cores) : now;
    }
    if (!meter->stop_at || now < meter->stop_at)
        return 0;
    /* Work that is still running adds to the debt. */
    if (paid_until > meter->resume_at)
        meter->resume_at = resume_instant_after(most(paid_until, meter->stop_at));
    /* The job launched nothing for so long that its stop is over already. */
    if (now >= meter->resume_at)
        clear_throttle(meter);
    return meter->resume_at;
}
