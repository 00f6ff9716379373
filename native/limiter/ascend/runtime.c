/* Finds Huawei's own functions in the libraries that the program has loaded. The limiter loads none of them. */
#include "gates.h"

#include <dlfcn.h>
#include <string.h>

struct runtime runtime;

/* Which of these defines AscendCL depends on the release. A lookup in one also covers those that it links to. */
static const char *const library_names[] = {"libascendcl.so", "libacl_rt.so", "libruntime.so"};

/* A program may use the runtime without AscendCL, or load that later. */
static struct layer {
    const char *landmark; /* tells Huawei's library from another of the same name */
    atomic_bool is_loaded;
} rt_layer = {.landmark = "rtGetDevicePhyIdByIndex"}, acl_layer = {.landmark = "aclrtGetDeviceCount"};

static struct layer *layer_of(const struct gate *gate)
{
    return strncmp(gate->name, "acl", strlen("acl")) ? &rt_layer : &acl_layer;
}

static void *library_with(const char *function)
{
    for (unsigned at = 0; at < COUNT(library_names); at++) {
        void *library = real_dlopen()(library_names[at], RTLD_LAZY | RTLD_NOLOAD);
        if (library && real_dlsym()(library, function))
            return library;
    }
    return NULL;
}

/* No lock of ours is held across a lookup: a library's constructor may be calling in, with the loader's lock held. */
static void read_addresses(struct layer *layer, void *library)
{
    void *originals[__stop_aliquot_gates - __start_aliquot_gates];
    EACH_GATE (gate)
        originals[gate - __start_aliquot_gates] = layer_of(gate) == layer ? real_dlsym()(library, gate->name) : NULL;
#define FIND(name) .name = real_dlsym()(library, #name),
    struct runtime found = {OWN_CALLS(FIND)};

    lock(SETUP_LOCK);
    if (!layer->is_loaded) {
        EACH_GATE (gate)
            if (layer_of(gate) == layer)
                gate->original = originals[gate - __start_aliquot_gates];
        if (layer == &rt_layer)
            runtime = found;
    }
    layer->is_loaded = true;
    unlock(SETUP_LOCK);
}

static bool load_layer(struct layer *layer)
{
    if (layer->is_loaded)
        return true;
    void *library = library_with(layer->landmark);
    if (library)
        read_addresses(layer, library);
    dlerror();
    return layer->is_loaded;
}

static struct gate *gate_named(const char *name)
{
    EACH_GATE (gate)
        if (!strcmp(gate->name, name))
            return gate;
    return NULL;
}

void *ascend_export_named(const char *name)
{
    const struct gate *gate = gate_named(name);
    return gate ? gate->export : NULL;
}

void *ascend_hook_for(const char *name, void **original)
{
    const struct gate *gate = gate_named(name);
    if (!gate || !load_layer(&rt_layer) || !load_layer(layer_of(gate)))
        return NULL;
    *original = gate->original;
    if (!gate->original || npus_are_left_alone())
        return NULL;
    bool is_for_compute = gate->duty & (LAUNCHING | WATCHING_STREAMS | WAITING);
    return !is_for_compute || grant()->is_soft ? gate->hook : NULL;
}
