/* A library opened with RTLD_DEEPBIND, as Julia opens all of them, looks in its own dependencies before it looks in a
 * preloaded library. So it would find libc's dlsym and the driver's functions, and not ours.
 *
 * The flag stays, and so does the loader's search. Instead, those libraries' symbol tables are made to point at our
 * hooks, so that only a search which would have ended at a hooked function ends differently. Nothing here happens in a
 * program that never uses the flag. */
#include "rebind.h"
#include "trampoline.h"
#include "vendor.h"

#include <string.h>

static atomic_bool in_use;

static void warn_unless(bool rebound)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!rebound && !atomic_flag_test_and_set(&said))
        say("libraries opened with RTLD_DEEPBIND are not limited, because this process may not change its symbol tables.");
}

static void *instead_of_dlsym(const char *name, void *function)
{
    (void)function;
    return strcmp(name, "dlsym") ? NULL : (void *)dlsym;
}

static void rebind_dlsym(void)
{
    /* Another preloaded dlsym may stand between ours and libc's. It must find libc's now, or it would find ours. */
    real_dlsym()(RTLD_DEFAULT, "dlsym");
    warn_unless(rebind_definitions("libc.so.6", instead_of_dlsym));
    warn_unless(rebind_definitions("libdl.so.2", instead_of_dlsym));
}

/* Only these functions' library is known to be loaded, and looking for another's would take the loader's lock. */
static _Thread_local const char *prefix_being_rebound;

static void *instead_of_driver(const char *name, void *function)
{
    if (strncmp(name, prefix_being_rebound, strlen(prefix_being_rebound)))
        return NULL;
    void *original = NULL;
    void *hook = hook_for(name, &original);
    return function == original ? hook : NULL;
}

/* The driver often arrives with the library that links to it, which then has taken some addresses already. */
static void rebind_driver(struct hooked_library *driver)
{
    void *original = NULL;
    hook_for(driver->hooked_function, &original); /* This reads the driver's own addresses, while it still has them. */
    if (!original)
        return;
    grant(); /* Reading it takes the loader's lock, which must not be waited for in the middle of an edit. */
    prefix_being_rebound = driver->prefix;
    warn_unless(rebind_definitions(driver->name, instead_of_driver));
    dladdr(&in_use, &(Dl_info){0}); /* waits for another thread's dlopen, which may have seen the old table */
    warn_unless(rebind_uses(driver->name, instead_of_driver));
    driver->rebound = true;
}

static void look_at_new_objects(void)
{
    static _Atomic uint64_t seen;
    static _Thread_local bool looking; /* Opening the driver may run its constructors, which come back here. */
    uint64_t loaded = objects_ever_loaded();
    if (looking || loaded == seen)
        return;
    looking = true;
    for (const struct vendor *const *each = vendors; *each; each++)
        for (struct hooked_library *driver = (*each)->libraries; driver->name; driver++)
            if (!driver->rebound && is_linked_to(driver->name))
                rebind_driver(driver);
    seen = loaded;
    looking = false;
}

UNSANITIZED void cover_deep_libraries(void)
{
    if (in_use)
        look_at_new_objects();
}

/* The start-up code that compilers put in every library calls this profiling hook if it exists. That is after the
 * loader has bound the library, and before its constructors. For one without that code, the next dlsym does it. */
EXPORT UNSANITIZED void __gmon_start__(void)
{
    cover_deep_libraries();
}

__attribute__((used)) UNSANITIZED dlopen_function *route_dlopen(const char *file, int flags)
{
    (void)file;
    if (flags & RTLD_DEEPBIND && !in_use) {
        rebind_dlsym();
        in_use = true;
    }
    cover_deep_libraries();
    return real_dlopen();
}

TRAMPOLINE(dlopen);
