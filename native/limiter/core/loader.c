/* Reaches the real dlsym and dlopen, past our own exports. */
#include "limiter.h"

#include <dlfcn.h>

/* Before glibc 2.34, our caller may have libdl.so.2 while the program doesn't, and RTLD_NEXT then finds nothing. */
UNSANITIZED static void *or_from_libdl(void *found, const char *name)
{
#if __GLIBC_PREREQ(2, 34)
    (void)name;
    return found;
#else
    return found ? found : from_old_glibc("libdl.so.2", name);
#endif
}

UNSANITIZED dlsym_function *real_dlsym(void)
{
    static void *known;
    void *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
#ifdef __x86_64__
        found = or_from_libdl(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"), "dlsym");
#else
        found = or_from_libdl(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17"), "dlsym");
#endif
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return (dlsym_function *)found;
}

/* Not by dlvsym, which would pass over a sanitizer's or a profiler's. */
UNSANITIZED dlopen_function *real_dlopen(void)
{
    static void *known;
    void *found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) {
        found = or_from_libdl(real_dlsym()(RTLD_NEXT, "dlopen"), "dlopen");
        __atomic_store_n(&known, found, __ATOMIC_RELAXED);
    }
    return (dlopen_function *)found;
}
