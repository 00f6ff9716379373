/* A library opened with RTLD_DEEPBIND, as Julia opens all of them, finds libc's functions before our hooks. So does a
 * program that takes them from libc by name, as Julia's ccall and Python's ctypes can. Where that may happen, libc's
 * own table of symbols is made to point at the hooks. */
#include "rebind.h"
#include "recorder.h"

#include <stdlib.h>
#include <string.h>

extern __attribute__((visibility("hidden"))) struct hooked __start_hooked[], __stop_hooked[];

/* A function that another preloaded library hooks after us stays, or that library would find us in place of libc. */
static void *instead_of(const char *name, void *function)
{
    if (!strcmp(name, "getenv") || !strcmp(name, "secure_getenv"))
        return (void *)getenv;
    for (struct hooked *entry = __start_hooked; entry < __stop_hooked; entry++)
        if (entry->next == function && !strcmp(entry->name, name))
            return entry->hook;
    return NULL;
}

void cover_deep_library(const char *file, int mode)
{
    static bool is_covered;
    bool may_bypass = (mode & RTLD_DEEPBIND) || (file && (strstr(file, "libc.so") || strstr(file, "libjulia")));
    if (!may_bypass || !is_recording() || __atomic_exchange_n(&is_covered, true, __ATOMIC_ACQ_REL))
        return;
    for (struct hooked *entry = __start_hooked; entry < __stop_hooked; entry++)
        if (!entry->next) /* Later, dlsym would give the hook itself. */
            entry->next = dlsym(RTLD_NEXT, entry->name);
    dlerror();
    if (!rebind_definitions("libc.so.6", instead_of))
        give_up();
}
