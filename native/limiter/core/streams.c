/* Follows which of a process's launches have finished, with few calls into the driver.
 *
 * An event is recorded after every few launches: a mark. The launches since the last mark are the stream's tail, and
 * the meter's thread asks the stream itself about those. Where it can't, every launch gets a mark.
 */
#include "compute.h"

#include <stdlib.h>

#define REUSE_AFTER_NS SECOND

atomic_uint captures;
static struct stream *streams;

static bool is_the_one(const struct stream *stream, void *handle, void *context)
{
    if (stream->handle != handle || !stream->meter || stream->is_destroyed)
        return false;
    if (stream->is_per_thread && !pthread_equal(stream->thread, pthread_self()))
        return false;
    return !context || stream->context == context;
}

struct stream *find_stream(void *handle, void *context)
{
    struct stream *stream = streams;
    while (stream && !is_the_one(stream, handle, context))
        stream = stream->next;
    return stream;
}

/* Its events belong to its context. */
static bool can_be_reused(const struct stream *stream, void *context, uint64_t now)
{
    if (stream->launching || stream->finished < stream->launched)
        return false;
    if (!stream->meter)
        return true;
    return stream->context == context && (stream->is_destroyed || now > stream->launched_at + REUSE_AFTER_NS);
}

struct stream *add_stream(struct meter *meter, void *handle, void *context)
{
    uint64_t now = now_ns();
    struct stream *stream = streams;
    while (stream && !can_be_reused(stream, context, now))
        stream = stream->next;
    if (!stream) {
        stream = calloc(1, sizeof *stream);
        if (!stream)
            return NULL;
        stream->next = streams;
        streams = stream;
    }
    stream->meter = meter;
    stream->context = context;
    stream->handle = handle;
    stream->thread = pthread_self();
    stream->is_per_thread = vendor()->is_per_thread(handle);
    stream->is_destroyed = false;
    stream->window = FIRST_IN_FLIGHT;
    stream->allowance = 0;
    stream->instalments = (struct instalments){0};
    return stream;
}

/* A query would break a capture, and no thread can name another's default stream. */
bool can_be_queried(const struct stream *stream)
{
    return vendor()->can_query_streams() && !captures && !stream->is_destroyed && !stream->is_per_thread;
}

void mark_stream(struct stream *stream)
{
    /* What another thread's mark leaves out becomes the tail. */
    if (stream->is_being_marked)
        return;
    /* With no event to spare, the newest mark moves back to cover this launch too. */
    bool is_full = stream->marks_made - stream->marks_reached == MAX_IN_FLIGHT;
    if (is_full)
        stream->marks_made--;
    struct mark *slot = &stream->marks[stream->marks_made % MAX_IN_FLIGHT];
    struct mark mark = {.event = slot->event, .launches = stream->launched, .kernel = stream->last_kernel};

    stream->is_being_marked = true;
    unlock(METER_LOCK);
    if (!mark.event)
        mark.event = vendor()->new_event(stream->context);
    bool is_recorded = mark.event && vendor()->record_event(mark.event, stream->handle);
    lock(METER_LOCK);
    stream->is_being_marked = false;

    *slot = mark;
    if (is_recorded) {
        stream->marks_made++;
        stream->marked = mark.launches;
    }
}

static void finish_up_to(struct stream *stream, uint64_t launches, const void *kernel)
{
    if (launches <= stream->finished)
        return;
    uint64_t count = launches - stream->finished;
    stream->finished = launches;
    stream->stalled_since = now_ns();
    stream->instalments = (struct instalments){0};
    stream->window = (unsigned)least(stream->window + count, MAX_IN_FLIGHT);
    note_progress(stream->meter, count, kernel, stream->stalled_since);
}

void poll_marks(struct stream *stream)
{
    while (stream->marks_reached != stream->marks_made) {
        unsigned number = stream->marks_reached;
        struct mark mark = stream->marks[number % MAX_IN_FLIGHT];
        unlock(METER_LOCK);
        bool is_reached = vendor()->event_is_reached(mark.event);
        lock(METER_LOCK);
        if (!is_reached)
            return;
        bool another_thread_was_first = stream->marks_reached != number;
        if (!another_thread_was_first) {
            stream->marks_reached++;
            finish_up_to(stream, mark.launches, mark.kernel);
        }
    }
}

static void poll_tail(struct stream *stream)
{
    uint64_t launched = stream->launched;
    const void *kernel = stream->last_kernel;
    bool is_done = true; /* A tail that can't be seen is let go. It is short, and is left only as a capture begins. */
    if (can_be_queried(stream)) {
        unlock(METER_LOCK);
        /* The first question is for the rare ways to begin a capture that no hook sees. */
        is_done = vendor()->is_capturing(stream->handle) || vendor()->stream_is_done(stream->handle);
        lock(METER_LOCK);
    }
    if (is_done)
        finish_up_to(stream, launched, kernel);
}

/* The thread keeps the last context current, so that a process with one context never has to switch. */
static void *polling_context;

static bool switch_to(void *context)
{
    if (context != polling_context) {
        unlock(METER_LOCK);
        polling_context = vendor()->make_current(context) ? context : NULL;
        lock(METER_LOCK);
    }
    return context == polling_context;
}

void poll_streams(const struct meter *meter)
{
    for (struct stream *stream = streams; stream; stream = stream->next) {
        if (stream->meter != meter || stream->finished == stream->launched)
            continue;
        if (!switch_to(stream->context)) {
            stream->marks_reached = stream->marks_made;
            finish_up_to(stream, stream->launched, NULL);
            continue;
        }
        poll_marks(stream);
        bool only_tail_is_left = stream->marks_reached == stream->marks_made && stream->finished < stream->launched;
        if (only_tail_is_left && !stream->is_being_marked)
            poll_tail(stream);
    }
}

bool has_work(const struct meter *meter)
{
    for (const struct stream *stream = streams; stream; stream = stream->next)
        if (stream->meter == meter && stream->finished < stream->launched)
            return true;
    return false;
}

/* Before its end, which takes its events and streams with it. */
void meter_forget_context(void *context)
{
    lock(POLLING_LOCK);
    lock(METER_LOCK);
    for (struct stream *stream = streams; stream; stream = stream->next) {
        if (!stream->meter || stream->context != context)
            continue;
        struct meter *meter = stream->meter;
        stream->meter = NULL;
        stream->marked = stream->launched;
        stream->finished = stream->launched;
        stream->marks_reached = stream->marks_made;
        for (unsigned at = 0; at < MAX_IN_FLIGHT; at++)
            stream->marks[at].event = NULL;
        if (!has_work(meter))
            meter->stall = (struct stall){0};
    }
    /* A new context may get the same address. */
    if (polling_context == context)
        polling_context = NULL;
    unlock(METER_LOCK);
    unlock(POLLING_LOCK);
}

void expect_capture(void)
{
    lock(POLLING_LOCK);
    captures++;
    unlock(POLLING_LOCK);
}

/* One that began unseen was never counted. */
void uncount_capture(void)
{
    unsigned count = captures;
    while (count && !atomic_compare_exchange_weak(&captures, &count, count - 1))
        ;
}

/* Its work goes on, also after it is destroyed, so its tail gets a mark first. */
void retire_stream(void *handle)
{
    lock(POLLING_LOCK);
    lock(METER_LOCK);
    for (struct stream *stream; (stream = find_stream(handle, NULL));) {
        if (can_be_queried(stream) && most(stream->marked, stream->finished) < stream->launched)
            mark_stream(stream);
        stream->is_destroyed = true;
    }
    unlock(METER_LOCK);
    unlock(POLLING_LOCK);
}
