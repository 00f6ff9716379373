/* Every way in which libc starts a program. Each needs its own hook, since libc's calls to itself can't be seen.
 * The exec functions may run between vfork and exec, or in a signal handler, so they use only the stack and no lock. */
#include "inherit.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma weak dlvsym /* musl has none. */

static struct {
    __typeof__(&execve) execve, execvpe;
    __typeof__(&execv) execv, execvp;
    __typeof__(&fexecve) fexecve;
    int (*execveat)(int, const char *, char *const[], char *const[], int);
    __typeof__(&posix_spawn) posix_spawn, posix_spawnp;
    __typeof__(&system) system;
    __typeof__(&popen) popen;
} next;

/* An older glibc's dlsym gives the form from before 2.15, which hands a file that it can't run to the shell. */
static void *next_spawn(const char *name)
{
    void *current = dlvsym ? dlvsym(RTLD_NEXT, name, "GLIBC_2.15") : NULL;
    return current ? current : dlsym(RTLD_NEXT, name);
}

/* The hooks call it too, in case another library's constructor starts a program before ours has run. */
__attribute__((constructor)) static void prepare(void)
{
    static bool prepared;
    if (__atomic_load_n(&prepared, __ATOMIC_ACQUIRE))
        return;
    int saved_errno = errno;
    next.execve = dlsym(RTLD_NEXT, "execve");
    next.execvpe = dlsym(RTLD_NEXT, "execvpe");
    next.execv = dlsym(RTLD_NEXT, "execv");
    next.execvp = dlsym(RTLD_NEXT, "execvp");
    next.fexecve = dlsym(RTLD_NEXT, "fexecve");
    next.execveat = dlsym(RTLD_NEXT, "execveat");
    next.posix_spawn = next_spawn("posix_spawn");
    next.posix_spawnp = next_spawn("posix_spawnp");
    next.system = dlsym(RTLD_NEXT, "system");
    next.popen = dlsym(RTLD_NEXT, "popen");
    dlerror();
    read_heritage(&heritage);
    errno = saved_errno;
    __atomic_store_n(&prepared, true, __ATOMIC_RELEASE);
}

/* Declares `name`: the environment itself if it lacks nothing, or else a mended copy on the caller's stack. */
#define MENDED(name, environment)                                                                                      \
    prepare();                                                                                                         \
    struct room room = {.entries = 1, .text = 1};                                                                      \
    bool is_lacking = needs_mending(environment, &room);                                                               \
    char *entries[room.entries];                                                                                       \
    char text[room.text];                                                                                              \
    if (is_lacking)                                                                                                    \
        mend(environment, entries, text);                                                                              \
    char *const *name = is_lacking ? entries : environment

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
    MENDED(mended, environment);
    will_start(path, false, arguments);
    return next.execve(path, arguments, mended);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[])
{
    MENDED(mended, environment);
    will_start(file, true, arguments);
    return next.execvpe(file, arguments, mended);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
    MENDED(mended, environment);
    return next.fexecve(fd, arguments, mended);
}

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const environment[], int flags)
{
    MENDED(mended, environment);
    if (next.execveat)
        return next.execveat(folder, path, arguments, mended, flags);
    errno = ENOSYS; /* before glibc 2.34 */
    return -1;
}

EXPORT int execv(const char *path, char *const arguments[])
{
    MENDED(mended, environ);
    will_start(path, false, arguments);
    return is_lacking ? next.execve(path, arguments, mended) : next.execv(path, arguments);
}

EXPORT int execvp(const char *file, char *const arguments[])
{
    MENDED(mended, environ);
    will_start(file, true, arguments);
    return is_lacking ? next.execvpe(file, arguments, mended) : next.execvp(file, arguments);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[])
{
    MENDED(mended, environment);
    will_start(path, false, arguments);
    return next.posix_spawn(pid, path, actions, attributes, arguments, mended);
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[])
{
    MENDED(mended, environment);
    will_start(file, true, arguments);
    return next.posix_spawnp(pid, file, actions, attributes, arguments, mended);
}

enum listed_call { BY_PATH, BY_SEARCH, WITH_ENVIRONMENT };

static int exec_listed(enum listed_call call, const char *file, const char *first, va_list rest)
{
    size_t count = 0;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, const char *))
        count++;
    va_end(counting);

    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t at = 1; at <= count; at++)
        arguments[at] = va_arg(rest, char *);
    if (call == WITH_ENVIRONMENT)
        return execve(file, arguments, va_arg(rest, char *const *));
    return call == BY_SEARCH ? execvp(file, arguments) : execv(file, arguments);
}

#define LISTED(name, call)                                                                                             \
    EXPORT int name(const char *file, const char *first, ...)                                                          \
    {                                                                                                                  \
        va_list rest;                                                                                                  \
        va_start(rest, first);                                                                                         \
        int result = exec_listed(call, file, first, rest);                                                             \
        va_end(rest);                                                                                                  \
        return result;                                                                                                 \
    }

LISTED(execl, BY_PATH)
LISTED(execlp, BY_SEARCH)
LISTED(execle, WITH_ENVIRONMENT)

static void write_quoted(FILE *script, const char *word)
{
    fputs(" '", script);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\''", script);
        else
            fputc(*word, script);
    }
    fputc('\'', script);
}

static bool is_in_environ(const char *entry)
{
    for (char **own = environ; own && *own; own++)
        if (*own == entry)
            return true;
    return false;
}

/* system and popen give the shell `environ`, which other threads may be reading. So it stays, and that shell sets what
 * is lacking and becomes another. Sets `script` to NULL if nothing is, and returns false if memory has run out. */
static bool mended_command(const char *command, char **script)
{
    MENDED(mended, environ);
    *script = NULL;
    if (!is_lacking || !command)
        return true;
    size_t size;
    FILE *stream = open_memstream(script, &size);
    if (!stream)
        return false;
    fputs("export", stream);
    for (; *mended; mended++)
        if (!is_in_environ(*mended))
            write_quoted(stream, *mended);
    fputs("; exec /bin/sh -c --", stream);
    write_quoted(stream, command);
    fputs(" sh", stream);
    return fclose(stream) == 0;
}

EXPORT int system(const char *command)
{
    char *script;
    int status = -1;
    if (mended_command(command, &script))
        status = next.system(script ? script : command);
    free(script);
    return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    char *script;
    FILE *pipe = NULL;
    if (mended_command(command, &script))
        pipe = next.popen(script ? script : command, mode);
    free(script);
    return pipe;
}
