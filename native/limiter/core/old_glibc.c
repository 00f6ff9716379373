/* See old_glibc.h. */
#include "limiter.h"

#include <stdlib.h>

#if !__GLIBC_PREREQ(2, 34)
/* libc's own way to load a library. It has these in just those versions in which it lacks dlopen. */
__attribute__((weak)) void *__libc_dlopen_mode(const char *file, int mode);
__attribute__((weak)) void *__libc_dlsym(void *handle, const char *name);

void *from_old_glibc(const char *library, const char *name)
{
    void *handle = __libc_dlopen_mode ? __libc_dlopen_mode(library, RTLD_LAZY) : NULL;
    void *function = handle ? __libc_dlsym(handle, name) : NULL;
    if (!function) {
        say("this program uses an accelerator or dlopen, and the image has no %s.", library);
        abort();
    }
    return function;
}
#endif
