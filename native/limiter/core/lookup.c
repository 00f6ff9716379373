/* A program that asks dlsym for a hooked function gets the hook. Every other lookup behaves as without the limiter. */
#include "trampoline.h"
#include "vendor.h"

#include <dlfcn.h>

/* The vendor whose functions start as this name does, or NULL. */
UNSANITIZED static const struct vendor *vendor_by_prefix(const char *name)
{
    for (const struct vendor *const *each = vendors; *each; each++)
        for (const char *const *prefix = (*each)->prefixes; *prefix; prefix++)
            if (name[0] == (*prefix)[0] && name[1] == (*prefix)[1])
                return *each;
    return NULL;
}

void *hook_for(const char *name, void **original)
{
    const struct vendor *owner = vendor_by_prefix(name);
    return owner ? owner->hook_for(name, original) : NULL;
}

static void *look_up_ours(void *handle, const char *name)
{
    void *our_export = vendor_by_prefix(name)->export_named(name);
    void *original = NULL;
    void *hook = hook_for(name, &original);
    /* Last, so that dlerror reports on this. Our own export must not be found where the driver has none. */
    void *found = real_dlsym()(handle, name);
    if (!original && found == our_export)
        return real_dlsym()(RTLD_NEXT, name);
    if (found && found == original && hook)
        return hook;
    return found;
}

/* Which function is to answer a dlsym call. */
__attribute__((used)) UNSANITIZED dlsym_function *route_dlsym(void *handle, const char *name)
{
    cover_deep_libraries();
    const struct vendor *owner = handle != RTLD_NEXT && name ? vendor_by_prefix(name) : NULL;
    return owner && owner->export_named(name) ? look_up_ours : real_dlsym();
}

TRAMPOLINE(dlsym);
