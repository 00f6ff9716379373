/* All that the shared part of the limiter needs from a vendor's driver. Contexts, streams and events are the driver's
 * own handles. */
#ifndef VENDOR_H
#define VENDOR_H

#include "limiter.h"

struct census;

struct hooked_library {
    const char *name;
    const char *prefix, *hooked_function; /* of some of its hooked functions, and any one that it always has */
    atomic_bool rebound;
};

struct vendor {
    /* Words for messages. */
    const char *device_noun;                   /* before a device's number */
    const char *pod_limit;                     /* the limit that a container would raise */
    const char *context_takes, *overhead_took; /* before a size */

    int (*number_of)(const struct slice *slice);
    void (*after_fork)(void);

    /* Its hooks. */
    const char *const *prefixes;      /* the first two letters of their names. NULL ends the list. */
    struct hooked_library *libraries; /* One with no name ends the list. */
    /* The hook of this name that the limiter exports, or NULL. It loads nothing. */
    void *(*export_named)(const char *name);
    void *(*hook_for)(const char *name, void **original);

    /* Streams. */
    bool (*context_of_stream)(void *stream, void **context);
    /* The caller's context, if this handle names a stream in each of several. Otherwise NULL. */
    void *(*context_to_tell_apart)(void *stream);
    const struct slice *(*slice_of_context)(void *context);
    bool (*make_current)(void *context);
    bool (*is_per_thread)(void *stream); /* The handle names another stream in each thread. */
    bool (*can_query_streams)(void);
    bool (*stream_is_done)(void *stream);

    /* Events. Work that has failed will never run, which is as good as finished. */
    void *(*new_event)(void *context);
    bool (*record_event)(void *event, void *stream);
    bool (*event_is_reached)(void *event);

    /* Captures. */
    bool (*is_capturing)(void *stream); /* Also true for a stream that can't be metered. */
    /* Lets this thread make calls that would otherwise break a capture. Returns the mode to restore. */
    int (*relax_capture_mode)(void);
    void (*restore_capture_mode)(int mode);

    /* What the driver sees of the whole device. These are for the meter's thread. */
    bool is_always_metered;     /* It has no figure for a process's use, so monitoring relies on the meter. */
    unsigned (*host_pid)(void); /* 0 if it isn't known */
    bool (*device_is_idle)(const struct slice *slice); /* False also if the driver can't say. */
    /* How much of `busy_ns`, for which the process had work, was really its own. */
    struct share (*share_of)(const struct slice *slice, uint64_t busy_ns, bool may_miss_work,
                             const struct census *census, uint64_t now);
};

extern const struct vendor cuda_vendor, ascend_vendor;
extern const struct vendor *granted_vendor;
extern const struct vendor *const vendors[]; /* NULL ends the list. */

/* The one whose devices the grant's slices are on, once the grant has been read. */
static inline const struct vendor *vendor(void)
{
    return granted_vendor;
}

#endif
