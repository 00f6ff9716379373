/* Every way in which libc looks for a file without opening it, or looks up a variable. */
#include "recorder.h"

#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `status` is what the call found, or NULL if it has to be found out. An empty path asks about a descriptor. */
static void note_looked(int folder, const char *path, const void *found)
{
    const struct stat *status = found;
    if (!path || !*path || python_seeks_its_home)
        return;
    if (status && !S_ISLNK(status->st_mode)) {
        note_status(LOOKED, folder, path, status);
        return;
    }
    if (status)
        note_path(FOLLOWED, folder, path);
    note_path(LOOKED, folder, path);
}

#define LOOKS(name, parameters, arguments, folder, status)                                                             \
    EXPORT int name parameters                                                                                         \
    {                                                                                                                  \
        if (take_message(path))                                                                                        \
            return -1;                                                                                                 \
        int result = NEXT(name) arguments;                                                                             \
        note_looked(folder, path, result == 0 ? status : NULL);                                                        \
        return result;                                                                                                 \
    }

/* On a 64-bit machine, struct stat64 is struct stat. */
LOOKS(stat, (const char *path, struct stat *status), (path, status), AT_FDCWD, status)
LOOKS(stat64, (const char *path, struct stat64 *status), (path, status), AT_FDCWD, status)
LOOKS(lstat, (const char *path, struct stat *status), (path, status), AT_FDCWD, status)
LOOKS(lstat64, (const char *path, struct stat64 *status), (path, status), AT_FDCWD, status)
LOOKS(fstatat, (int at, const char *path, struct stat *status, int flags), (at, path, status, flags), at, status)
LOOKS(fstatat64, (int at, const char *path, struct stat64 *status, int flags), (at, path, status, flags), at, status)
LOOKS(statx, (int at, const char *path, int flags, unsigned mask, struct statx *status),
      (at, path, flags, mask, status), at, NULL)
LOOKS(access, (const char *path, int mode), (path, mode), AT_FDCWD, NULL)
LOOKS(eaccess, (const char *path, int mode), (path, mode), AT_FDCWD, NULL)
LOOKS(euidaccess, (const char *path, int mode), (path, mode), AT_FDCWD, NULL)
LOOKS(faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags), at, NULL)

/* Programs that were built for glibc before 2.33 call these. Later ones still have them, but dlsym doesn't find them.
 */
static int old_stat(int folder, const char *path, struct stat *status, int flags)
{
    if (take_message(path))
        return -1;
    int result = (int)NEXT(syscall)(SYS_newfstatat, folder, path, status, flags);
    note_looked(folder, path, result == 0 ? status : NULL);
    return result;
}

#define OLD_STAT(name, parameters, folder, flags)                                                                      \
    EXPORT int name parameters                                                                                         \
    {                                                                                                                  \
        (void)version;                                                                                                 \
        return old_stat(folder, path, status, flags);                                                                  \
    }

OLD_STAT(__xstat, (int version, const char *path, struct stat *status), AT_FDCWD, 0)
OLD_STAT(__lxstat, (int version, const char *path, struct stat *status), AT_FDCWD, AT_SYMLINK_NOFOLLOW)
OLD_STAT(__fxstatat, (int version, int at, const char *path, struct stat *status, int flags), at, flags)
EXPORT __typeof__(__xstat) __xstat64 __attribute__((alias("__xstat")));
EXPORT __typeof__(__lxstat) __lxstat64 __attribute__((alias("__lxstat")));
EXPORT __typeof__(__fxstatat) __fxstatat64 __attribute__((alias("__fxstatat")));

#define FOLLOWS(type, name, parameters, arguments, folder)                                                             \
    EXPORT type name parameters                                                                                        \
    {                                                                                                                  \
        note_path(FOLLOWED, folder, path);                                                                             \
        return NEXT(name) arguments;                                                                                   \
    }

FOLLOWS(int, chdir, (const char *path), (path), AT_FDCWD)
FOLLOWS(ssize_t, readlink, (const char *path, char *target, size_t size), (path, target, size), AT_FDCWD)
FOLLOWS(ssize_t, readlinkat, (int at, const char *path, char *target, size_t size), (at, path, target, size), at)
FOLLOWS(char *, canonicalize_file_name, (const char *path), (path), AT_FDCWD)
FOLLOWS(char *, __realpath_chk, (const char *path, char *real, size_t size), (path, real, size), AT_FDCWD)

/* An older glibc's dlsym gives the form from before 2.3, which can't allocate the result. */
EXPORT char *realpath(const char *path, char *real)
{
    note_path(FOLLOWED, AT_FDCWD, path);
    if (!real && NEXT(canonicalize_file_name))
        return NEXT(canonicalize_file_name)(path);
    return NEXT(realpath)(path, real);
}

/* libuv, and so Julia and Node, and Rust make some calls by their numbers. */
EXPORT long syscall(long number, ...)
{
    long given[6];
    va_list rest;
    va_start(rest, number);
    for (size_t at = 0; at < COUNT(given); at++)
        given[at] = va_arg(rest, long);
    va_end(rest);
    long result = NEXT(syscall)(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (number == SYS_statx || number == SYS_newfstatat)
        note_looked((int)given[0], (const char *)given[1], NULL);
    else if (number == SYS_openat)
        note_opened((int)given[0], (const char *)given[1], (int)given[2], (int)result);
    return result;
}

/* Allocators call these as they start, when dlsym could not allocate. */
EXPORT char *getenv(const char *name)
{
    note_text(VARIABLE, name);
    return variable_value(name);
}

/* A program for which this would differ from getenv takes no preloaded library. */
EXPORT char *secure_getenv(const char *name)
{
    return getenv(name);
}

/* The locale decides how text is sorted and how numbers are written. Its character set is the terminal's affair. */
EXPORT char *setlocale(int category, const char *locale)
{
    if (locale && !*locale && category != LC_CTYPE) {
        note_text(VARIABLE, "LC_ALL");
        note_text(VARIABLE, "LC_COLLATE");
        note_text(VARIABLE, "LC_NUMERIC");
        note_text(VARIABLE, "LANG");
    }
    return NEXT(setlocale)(category, locale);
}
