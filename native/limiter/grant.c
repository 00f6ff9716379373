/* Reads grant/grant.json from beside this library, so that the limits don't depend on the environment. */
#include "limiter.h"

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

enum { MAX_GRANT_BYTES = 16384, MAX_DEPTH = 8, TEXT = 64 };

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

/* A cursor over JSON. The first mistake sets it to NULL, and everything after that does nothing. */
typedef const char *cursor;

static bool take(cursor *at, char wanted)
{
    if (*at)
        *at += strspn(*at, " \t\r\n");
    return *at && **at == wanted && (*at += wanted != 0);
}

static void expect(cursor *at, char wanted)
{
    if (!take(at, wanted))
        *at = NULL;
}

/* Escapes stay as they are, and long text is cut: neither occurs in a value that we compare. */
static void read_text(cursor *at, char out[TEXT])
{
    expect(at, '"');
    cursor start = *at;
    while (*at && **at && **at != '"')
        *at += **at == '\\' && (*at)[1] ? 2 : 1;
    snprintf(out, TEXT, "%.*s", *at ? (int)(*at - start) : 0, *at ? start : "");
    expect(at, '"');
}

static uint64_t read_number(cursor *at, uint64_t highest)
{
    take(at, 0);
    size_t digits = *at ? strspn(*at, "0123456789") : 0;
    uint64_t number = digits && digits < 12 ? strtoull(*at, NULL, 10) : UINT64_MAX;
    *at = number <= highest ? *at + digits : NULL;
    return number;
}

/* Whether another item of a list or object follows, once `done` have been read. */
static bool more(cursor *at, char open, unsigned done)
{
    char close = open == '[' ? ']' : '}';
    if (!done)
        expect(at, open);
    if (take(at, close))
        return false;
    if (done)
        expect(at, ',');
    return *at != NULL;
}

static bool next_key(cursor *at, unsigned done, char key[TEXT])
{
    if (!more(at, '{', done))
        return false;
    read_text(at, key);
    expect(at, ':');
    return *at != NULL;
}

static void skip_value(cursor *at, unsigned depth)
{
    char text[TEXT];
    take(at, 0);
    size_t word = *at ? strspn(*at, "+-.0123456789Eaeflnrstu") : 0;
    if (!*at || depth > MAX_DEPTH)
        *at = NULL;
    else if (word)
        *at += word;
    else if (**at == '{')
        for (unsigned done = 0; next_key(at, done, text); done++)
            skip_value(at, depth + 1);
    else if (**at == '[')
        for (unsigned done = 0; more(at, '[', done); done++)
            skip_value(at, depth + 1);
    else
        read_text(at, text);
}

static void read_device(cursor *at, struct grant *out)
{
    char key[TEXT], id[TEXT] = "", kind[TEXT] = "";
    uint64_t mib = 0, cores = UINT64_MAX;
    for (unsigned done = 0; next_key(at, done, key); done++) {
        if (!strcmp(key, "id") || !strcmp(key, "kind"))
            read_text(at, *key == 'i' ? id : kind);
        else if (!strcmp(key, "memory_mib"))
            mib = read_number(at, UINT32_MAX);
        else if (!strcmp(key, "cores"))
            cores = read_number(at, 100);
        else
            skip_value(at, 0);
    }
    if (*kind && strcmp(kind, "nvidia"))
        return;
    if (!*kind || strlen(id) != UUID_TEXT - 1 || !mib || cores > 100 || out->count == MAX_SLICES) {
        *at = NULL;
        return;
    }
    struct slice *slice = &out->slices[out->count];
    *slice = (struct slice){.index = out->count++, .cores = (unsigned)cores, .memory_bytes = mib * MIB};
    memcpy(slice->uuid, id, UUID_TEXT);
}

static const char *parse(cursor text, struct grant *out)
{
    char key[TEXT], policy[TEXT] = "";
    uint64_t version = 0;
    for (unsigned done = 0; next_key(&text, done, key); done++) {
        if (!strcmp(key, "version"))
            version = read_number(&text, UINT32_MAX);
        else if (!strcmp(key, "core_policy"))
            read_text(&text, policy);
        else if (!strcmp(key, "devices"))
            for (unsigned devices = 0; more(&text, '[', devices); devices++)
                read_device(&text, out);
        else
            skip_value(&text, 0);
    }
    expect(&text, 0);
    out->policy = !strcmp(policy, "burst") ? BURST : !strcmp(policy, "off") ? OFF : HARD;
    return !text ? "it is malformed" : version != 1 ? "its version is unknown" : !out->count ? "it names no GPU" : NULL;
}

static void load(void)
{
    static char text[MAX_GRANT_BYTES + 1];
    char path[PATH_MAX];
    int fd = path_beside_library(path, sizeof path, "grant/grant.json") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool was_read = fd >= 0 && read(fd, text, MAX_GRANT_BYTES) >= 0;
    the_grant.problem = was_read ? parse(text, &the_grant) : strerror(errno);
    if (fd >= 0)
        close(fd);
    if (the_grant.problem)
        the_grant.count = 0;
    for (unsigned at = 0; at < the_grant.count; at++) {
        the_grant.capped |= is_capped(&the_grant.slices[at]);
        the_grant.takes_turns |= takes_turns(&the_grant.slices[at]);
    }
}

/* dladdr takes the loader's lock, so it runs outside the once. */
static _Thread_local const char *library_path;

static void locate_and_load(void)
{
    const char *slash = strrchr(library_path, '/');
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - library_path) : 1, slash ? library_path : ".");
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
    return the_grant.policy != OFF && slice->cores > 0 && slice->cores < 100;
}

bool takes_turns(const struct slice *slice)
{
    return the_grant.policy != OFF && slice->cores < 100;
}

const struct slice *slice_with_uuid(const char *uuid)
{
    for (const struct slice *slice = grant()->slices; slice < the_grant.slices + the_grant.count; slice++)
        if (!strcasecmp(slice->uuid, uuid))
            return slice;
    return NULL;
}
