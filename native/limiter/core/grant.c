/* Reads grant/grant.json from beside this library, so that the limits don't depend on the environment. */
#include "json.h"
#include "vendor.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_GRANT_BYTES = 16384 };
/* Version 2 adds a mode to each device. */
enum { OLDEST_VERSION = 1, NEWEST_VERSION = 2 };

_Static_assert((int)ID_TEXT == (int)JSON_TEXT, "a slice has room for any id");

static struct grant the_grant;
static char folder[PATH_MAX];

void say(const char *format, ...)
{
    char text[PATH_MAX + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "aliquot: %s\n", text);
}

bool path_beside_library(char *path, size_t size, const char *name)
{
    return (size_t)snprintf(path, size, "%s/%s", folder, name) < size;
}

/* An entry of the grant's "devices". */
struct device {
    char id[JSON_TEXT], kind[JSON_TEXT], mode[JSON_TEXT];
    uint64_t index, memory_mib, ceiling_mib, cores;
    bool is_resizable;
};

static struct device read_device(json_cursor *at)
{
    /* A missing mode means a fraction. Any other missing key leaves a value that `add_slice` refuses. */
    struct device device = {.mode = "fraction", .index = UINT64_MAX, .cores = UINT64_MAX};
    char key[JSON_TEXT];
    for (unsigned done = 0; json_next_key(at, done, key); done++) {
        if (!strcmp(key, "id"))
            json_read_text(at, device.id);
        else if (!strcmp(key, "kind"))
            json_read_text(at, device.kind);
        else if (!strcmp(key, "mode"))
            json_read_text(at, device.mode);
        else if (!strcmp(key, "index"))
            device.index = json_read_number(at, UINT32_MAX);
        else if (!strcmp(key, "memory_mib"))
            device.memory_mib = json_read_number(at, UINT32_MAX);
        else if (!strcmp(key, "ceiling_mib"))
            device.ceiling_mib = json_read_number(at, UINT32_MAX);
        else if (!strcmp(key, "cores"))
            device.cores = json_read_number(at, 100);
        else if (!strcmp(key, "resizable"))
            device.is_resizable = json_read_bool(at);
        else
            json_skip_value(at);
    }
    return device;
}

/* Returns false if the device isn't a valid slice, or is one too many. */
static bool add_slice(struct grant *out, const struct device *device)
{
    if (device->memory_mib == 0 || device->cores > 100)
        return false;
    if (out->count == MAX_SLICES)
        return false;
    struct slice *slice = &out->slices[out->count];
    memcpy(slice->uuid, device->id, ID_TEXT);
    slice->physical_id = (unsigned)device->index;
    slice->index = out->count;
    slice->cores = (unsigned)device->cores;
    slice->is_always_counted = device->is_resizable;
    slice->granted = (struct limits){
        .memory_bytes = device->memory_mib * MIB,
        .ceiling_bytes = device->ceiling_mib * MIB,
        .cores = (unsigned)device->cores,
    };
    out->count++;
    return true;
}

/* What the devices show besides their slices. */
struct findings {
    unsigned device_count;
    bool has_gpu, has_unknown_mode;
};

/* These two return false if the device is malformed. */
static bool add_gpu(struct grant *out, const struct device *device, struct findings *findings)
{
    findings->has_gpu = true;
    if (!strcmp(device->mode, "fraction"))
        return strlen(device->id) == UUID_TEXT - 1 && add_slice(out, device);
    if (!strcmp(device->mode, "mig"))
        out->is_mig = true;
    else
        findings->has_unknown_mode = true;
    return true;
}

/* An Ascend chip's kind is its model's name. Templates, whole chips and other vendors' devices get no slice. */
static bool add_other(struct grant *out, const struct device *device)
{
    if (!strcmp(device->mode, "soft")) {
        out->is_soft = true;
        return device->id[0] && device->index != UINT64_MAX && add_slice(out, device);
    }
    if (strcmp(device->mode, "fraction") && strcmp(device->mode, "template"))
        out->has_unknown_npu_mode = true;
    return true;
}

static void read_devices(json_cursor *at, struct grant *out, struct findings *findings)
{
    for (unsigned done = 0; json_next_item(at, done); done++) {
        struct device device = read_device(at);
        findings->device_count++;
        bool is_valid = strcmp(device.kind, "nvidia") ? add_other(out, &device) : add_gpu(out, &device, findings);
        if (!is_valid || device.kind[0] == '\0')
            *at = NULL;
    }
}

static enum policy policy_named(const char *name)
{
    if (!strcmp(name, "burst"))
        return BURST;
    if (!strcmp(name, "off"))
        return OFF;
    return HARD;
}

/* Returns why the grant can't be applied, or NULL if it can. */
static const char *parse(json_cursor text, struct grant *out)
{
    char key[JSON_TEXT];
    char policy[JSON_TEXT] = "";
    uint64_t version = 0;
    struct findings findings = {0};
    for (unsigned done = 0; json_next_key(&text, done, key); done++) {
        if (!strcmp(key, "version"))
            version = json_read_number(&text, UINT32_MAX);
        else if (!strcmp(key, "core_policy"))
            json_read_text(&text, policy);
        else if (!strcmp(key, "devices"))
            read_devices(&text, out, &findings);
        else
            json_skip_value(&text);
    }
    json_expect_end(&text);
    out->policy = policy_named(policy);

    if (!text)
        return "it is malformed";
    if (version < OLDEST_VERSION || version > NEWEST_VERSION)
        return "its version is unknown";
    if (findings.has_unknown_mode)
        return "a GPU's mode is unknown to this limiter";
    if (out->is_mig && out->count > 0)
        return "it has both a MIG instance and a fraction of a GPU";
    if (out->is_soft && findings.has_gpu)
        return "it has both a GPU and a soft slice of an NPU";
    if (findings.device_count == 0)
        return "it names no device";
    return NULL;
}

/* Returns why the file can't be read or applied, or NULL if it can. */
static const char *read_file(struct grant *out)
{
    static char text[MAX_GRANT_BYTES + 1];
    char path[PATH_MAX];
    if (!path_beside_library(path, sizeof path, "grant/grant.json"))
        return strerror(ENAMETOOLONG);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return strerror(errno);
    ssize_t length = read(fd, text, MAX_GRANT_BYTES);
    const char *problem = length < 0 ? strerror(errno) : parse(text, out);
    close(fd);
    return problem;
}

static void sum_up_caps(void)
{
    bool any_is_capped = false;
    bool any_takes_turns = false;
    for (unsigned at = 0; at < the_grant.count; at++) {
        if (is_capped(&the_grant.slices[at]))
            any_is_capped = true;
        if (takes_turns(&the_grant.slices[at]))
            any_takes_turns = true;
    }
    the_grant.capped = any_is_capped;
    the_grant.takes_turns = any_takes_turns;
}

static void load(void)
{
    the_grant.problem = read_file(&the_grant);
    if (the_grant.problem) {
        the_grant.count = 0;
        the_grant.is_mig = false;
        the_grant.is_soft = false;
    }
    if (the_grant.is_soft)
        granted_vendor = &ascend_vendor;
    sum_up_caps();
}

/* dladdr takes the loader's lock, so it runs outside the once. */
static _Thread_local const char *library_path;

static void locate_and_load(void)
{
    const char *slash = strrchr(library_path, '/');
    if (slash)
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - library_path), library_path);
    else
        strcpy(folder, ".");
    load();
}

const struct grant *grant(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_bool loaded;
    if (!loaded) {
        Dl_info self;
        library_path = dladdr(&the_grant, &self) ? self.dli_fname : "";
        pthread_once(&once, locate_and_load);
        loaded = true;
    }
    return &the_grant;
}

bool is_capped(const struct slice *slice)
{
    unsigned cores = slice->cores;
    return the_grant.policy != OFF && cores > 0 && cores < 100;
}

bool takes_turns(const struct slice *slice)
{
    return the_grant.policy != OFF && slice->cores < 100;
}

void set_cores(const struct slice *slice, unsigned cores, uint64_t now)
{
    the_grant.slices[slice->index].cap_changed_at = now;
    the_grant.slices[slice->index].cores = cores;
    sum_up_caps();
}

void set_device_size(const struct slice *slice, uint64_t bytes)
{
    the_grant.slices[slice->index].device_bytes = bytes;
}

const struct slice *slice_with_uuid(const char *uuid)
{
    for (const struct slice *slice = grant()->slices; slice < the_grant.slices + the_grant.count; slice++)
        if (!strcasecmp(slice->uuid, uuid))
            return slice;
    return NULL;
}
