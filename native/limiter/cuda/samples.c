/* How much of the time for which a process had work was really its own.
 *
 * Mostly jobs take turns, and all of it is. While several have work, the driver gives them equal time slices, so the
 * time is divided by their number. The board counts those that are metered, and NVML's samples show the outsiders.
 * That is wrong for a process that doesn't use its whole time slice, so the samples also correct it.
 *
 * A driver may give each process its true share of a sampling period, or give the whole period to whichever was
 * running at one instant. Until it has shown that it does the first, a sample counts only as one draw of a lottery: a
 * process that is missing from it may well be busy, and only a difference that chance can't explain is corrected.
 *
 * Posts that are false and keep changing could stay ahead of that correction. So an audit also compares the samples
 * with what was charged in the end, and while that is too little the time is divided with nobody.
 */
#include "compute.h"
#include "cuda_limiter.h"

#define POLL_NS (100 * MS)
#define PERIOD_NS (SECOND / 6)     /* about what drivers use */
#define LAG_NS (300 * MS)          /* from the middle of a period until we have read its sample */
#define EXACT_MEMORY_NS (600 * MS) /* how late a sample may come */
#define HISTORY_STEP_NS (4 * MS)
#define AUDIT_MEMORY_NS (30 * SECOND)
#define AUDIT_TOLERANCE 1.25
enum { HISTORY = 512, MAX_SAMPLES = 2048, SATURATED_PERCENT = 90 };

/* Our own estimate of the device time used: with nobody else there, and divided with others. */
struct totals {
    uint64_t at;
    double alone_ns, shared_ns;
    double busy_ns;    /* before any division */
    double charged_ns; /* after every correction */
};

/* Fading sums over the sampled periods. */
struct audit {
    double sampled_ns, variance, busy_ns, charged_ns;
};

static struct view {
    struct totals totals, history[HISTORY];
    unsigned history_count;
    uint64_t polled_at, sampled_us;
    bool is_exact;
    struct sighting {
        unsigned pid;
        uint64_t at;
    } others[MAX_NEIGHBOURS];
    unsigned outsiders;
    double overcharged_ns;                /* before they were seen, and not yet made good */
    bool is_saturated;                    /* in the newest sample, somebody had the GPU all the time */
    double error_ns, variance, shared_ns; /* fading sums over the sampled periods */
    double sampled_alone_ns, alone_ns;    /* fading sums over the periods in which nobody else had work */
    double factor;                        /* for the shared time */
    struct audit audit;
} views[MAX_SLICES];

static void remember_totals(struct view *view)
{
    const struct totals *last = &view->history[(view->history_count - 1) % HISTORY];
    if (!view->history_count || view->totals.at - last->at >= HISTORY_STEP_NS)
        view->history[view->history_count++ % HISTORY] = view->totals;
}

static struct totals totals_at(const struct view *view, uint64_t when)
{
    struct totals later = view->totals;
    for (unsigned back = 1; when < later.at && back <= least(view->history_count, HISTORY); back++) {
        struct totals earlier = view->history[(view->history_count - back) % HISTORY];
        if (earlier.at <= when) {
            double part = (double)(when - earlier.at) / (double)(later.at - earlier.at);
            earlier.alone_ns += part * (later.alone_ns - earlier.alone_ns);
            earlier.shared_ns += part * (later.shared_ns - earlier.shared_ns);
            earlier.busy_ns += part * (later.busy_ns - earlier.busy_ns);
            earlier.charged_ns += part * (later.charged_ns - earlier.charged_ns);
            return earlier;
        }
        later = earlier;
    }
    return later;
}

static void note_sighting(struct view *view, unsigned pid, uint64_t at)
{
    struct sighting *slot = view->others;
    for (struct sighting *other = view->others; other < view->others + MAX_NEIGHBOURS && slot->pid != pid; other++)
        if (other->pid == pid || other->at < slot->at)
            slot = other;
    if (slot->pid == pid)
        at = most(at, slot->at);
    *slot = (struct sighting){.pid = pid, .at = at};
}

static bool is_on_board(const struct census *census, unsigned pid)
{
    for (unsigned at = 0; at < census->recent; at++)
        if (census->recent_pids[at] == pid)
            return true;
    return false;
}

static unsigned count_outsiders(const struct view *view, const struct census *census, uint64_t now)
{
    uint64_t memory_ns = view->is_exact ? EXACT_MEMORY_NS : SAMPLE_MEMORY_NS;
    unsigned count = 0;
    for (const struct sighting *other = view->others; other < view->others + MAX_NEIGHBOURS; other++)
        if (other->pid && now < other->at + memory_ns && !is_on_board(census, other->pid))
            count++;
    /* Those that don't know their ids, which may include us, are taken to be among these. */
    unsigned nameless = host_pid() ? 0 : 1;
    for (unsigned at = 0; at < census->recent; at++)
        if (!census->recent_pids[at])
            nameless++;
    return (unsigned)minus(count, nameless);
}

/* What the samples since the last poll say. */
struct reading {
    uint64_t newest_us;
    double own_percent, total_percent;
};

/* Drivers have been seen to pad the list with nonsense. */
static bool is_plausible(const nvmlProcessUtilizationSample_t *sample, uint64_t after_us, uint64_t wall_us)
{
    bool is_in_range = sample->timeStamp > after_us && sample->timeStamp <= wall_us + MS / US;
    return is_in_range && sample->pid && sample->smUtil >= 1 && sample->smUtil <= 100;
}

static struct reading read_since(struct view *view, const struct slice *slice, uint64_t after_us, uint64_t wall_us,
                                 uint64_t now)
{
    static nvmlProcessUtilizationSample_t samples[MAX_SAMPLES];
    unsigned count = read_samples(slice, after_us, samples, MAX_SAMPLES);
    unsigned own_count = 0;
    struct reading reading = {0};
    for (const nvmlProcessUtilizationSample_t *sample = samples; sample < samples + count; sample++) {
        if (!is_plausible(sample, after_us, wall_us))
            continue;
        /* In a lottery, no two processes are ever given the same period. */
        if (sample->timeStamp == reading.newest_us)
            view->is_exact = true;
        reading.newest_us = most(reading.newest_us, sample->timeStamp);
        reading.total_percent += sample->smUtil;
        if (sample->pid == host_pid()) {
            reading.own_percent += sample->smUtil;
            own_count++;
        } else {
            uint64_t age_ns = minus(wall_us, sample->timeStamp) * US;
            note_sighting(view, sample->pid, minus(now, age_ns));
        }
    }
    if (own_count)
        reading.own_percent /= own_count;
    return reading;
}

/* Of our figure in a window, if each of its periods is given whole to one process. */
static double lottery_variance(double estimated_ns, double total_ns, double window_ns)
{
    double chance = clamp(estimated_ns / total_ns, 0.1, 0.9);
    double draws = window_ns > PERIOD_NS ? window_ns / PERIOD_NS : 1;
    return total_ns * total_ns * chance * (1 - chance) / draws;
}

static void add_to_audit(struct view *view, struct reading reading, struct totals first, struct totals last,
                         double window_ns)
{
    struct audit *audit = &view->audit;
    double kept = AUDIT_MEMORY_NS / (AUDIT_MEMORY_NS + window_ns);
    double charged_ns = last.charged_ns - first.charged_ns;
    double rounding_ns = window_ns / 100;
    double variance = rounding_ns * rounding_ns;
    if (!view->is_exact)
        variance += lottery_variance(charged_ns, window_ns * reading.total_percent / 100, window_ns);
    audit->sampled_ns = kept * audit->sampled_ns + window_ns * reading.own_percent / 100;
    audit->variance = kept * kept * audit->variance + variance;
    audit->busy_ns = kept * audit->busy_ns + last.busy_ns - first.busy_ns;
    audit->charged_ns = kept * audit->charged_ns + charged_ns;
}

static bool is_undercharged(const struct audit *audit)
{
    /* What the looks have missed is no fault of the division. */
    double used_ns = clamp(audit->sampled_ns, 0, audit->busy_ns);
    double shortfall_ns = used_ns - AUDIT_TOLERANCE * audit->charged_ns;
    return shortfall_ns > 0 && shortfall_ns * shortfall_ns > 9 * audit->variance;
}

static void compare(struct view *view, struct reading reading, uint64_t from, uint64_t to)
{
    struct totals first = totals_at(view, from);
    struct totals last = totals_at(view, to);
    double window_ns = (double)(to - from);
    double shared_ns = last.shared_ns - first.shared_ns;
    double estimated_ns = last.alone_ns - first.alone_ns + shared_ns;
    add_to_audit(view, reading, first, last, window_ns);
    if (shared_ns <= 0) {
        /* With one process at work, a sample is exact whatever the driver. */
        bool was_alone = reading.own_percent == reading.total_percent && window_ns < 2 * PERIOD_NS;
        if (was_alone) {
            view->sampled_alone_ns = 0.9 * view->sampled_alone_ns + window_ns * reading.own_percent / 100;
            view->alone_ns = 0.9 * view->alone_ns + estimated_ns;
        }
        return;
    }

    double memory_ns = view->is_exact ? SECOND : 30 * SECOND;
    double kept = memory_ns / (memory_ns + window_ns);
    double rounding_ns = window_ns / 100;
    double variance = rounding_ns * rounding_ns;
    if (!view->is_exact)
        variance += lottery_variance(estimated_ns, window_ns * reading.total_percent / 100, window_ns);
    view->error_ns = kept * view->error_ns + window_ns * reading.own_percent / 100 - estimated_ns;
    view->variance = kept * kept * view->variance + variance;
    view->shared_ns = kept * view->shared_ns + shared_ns;

    /* Nothing within three standard deviations, and ever more of an error that is beyond them. */
    double squared = view->error_ns * view->error_ns;
    double by_chance = 9 * view->variance;
    double believed_ns = squared > by_chance ? view->error_ns * (1 - by_chance / squared) : 0;
    view->factor = 1 + believed_ns / view->shared_ns;
}

/* A newly seen outsider had been at work for a while: for as long as a sample takes, and a lottery to draw it. */
static void make_up_for_late_news(struct view *view, unsigned known_before, uint64_t now)
{
    uint64_t unseen_ns = LAG_NS;
    if (!view->is_exact)
        unseen_ns += view->outsiders * PERIOD_NS;
    double busy_ns = view->totals.busy_ns - totals_at(view, minus(now, unseen_ns)).busy_ns;
    view->overcharged_ns += busy_ns / (1 + known_before) - busy_ns / (1 + view->outsiders);
}

static void poll_nvml(struct view *view, const struct slice *slice, const struct census *census, uint64_t now)
{
    uint64_t wall_us = clock_ns(CLOCK_REALTIME) / US;
    /* The wall clock may have been set back. */
    uint64_t previous_us = view->sampled_us <= wall_us ? view->sampled_us : 0;
    uint64_t after_us = most(previous_us, wall_us - SAMPLE_MEMORY_NS / US);
    struct reading reading = read_since(view, slice, after_us, wall_us, now);
    unsigned known_before = view->outsiders;
    view->outsiders = count_outsiders(view, census, now);
    if (!reading.newest_us)
        return;
    view->sampled_us = reading.newest_us;
    view->is_saturated = reading.total_percent >= SATURATED_PERCENT;
    if (view->is_saturated && view->outsiders > known_before)
        make_up_for_late_news(view, known_before, now);
    if (after_us == previous_us && host_pid()) {
        uint64_t from = minus(now, (wall_us - previous_us) * US);
        /* With no cap, the process kept no totals to compare them with. */
        if (from >= slice->cap_changed_at)
            compare(view, reading, from, from + (reading.newest_us - previous_us) * US);
    }
}

/* By how much NVML says that the looks fall short. */
static double factor_for_missed_work(const struct view *view)
{
    double factor = view->alone_ns > 20 * MS ? view->sampled_alone_ns / view->alone_ns : 1;
    if (factor < 1.05)
        return 1;
    return factor > 4 ? 4 : factor;
}

struct share sampled_share(const struct slice *slice, uint64_t busy_ns, bool may_miss_work, const struct census *census,
                           uint64_t now)
{
    struct view *view = &views[slice->index];
    if (!view->polled_at)
        view->factor = 1;
    /* Outsiders that leave the GPU idle at times can't all have work all the time. */
    unsigned sharers = 1 + census->busy;
    if (view->is_saturated)
        sharers += view->outsiders;
    double used_ns = (double)busy_ns / sharers;
    view->totals.at = now;
    view->totals.busy_ns += (double)busy_ns;
    if (census->busy || view->outsiders) {
        view->totals.shared_ns += used_ns;
        used_ns *= view->factor > 0 ? view->factor : 0;
        used_ns = (double)least(busy_ns, most(busy_ns / 50, (uint64_t)used_ns));
    } else {
        view->totals.alone_ns += used_ns;
        if (may_miss_work)
            used_ns *= factor_for_missed_work(view);
    }
    double made_good_ns = used_ns < view->overcharged_ns ? used_ns : view->overcharged_ns;
    view->overcharged_ns -= made_good_ns;
    used_ns -= made_good_ns;
    if (used_ns < (double)busy_ns && is_undercharged(&view->audit))
        used_ns = (double)busy_ns;
    view->totals.charged_ns += used_ns;
    remember_totals(view);
    if (now >= view->polled_at + POLL_NS) {
        view->polled_at = now;
        poll_nvml(view, slice, census, now);
    }
    return (struct share){.used_ns = (uint64_t)used_ns, .has_outsiders = view->outsiders > 0};
}
