/* Every way in which libc opens, lists or makes a file. Each needs its own hook, since libc's calls to itself can't
 * be seen. */
#include "recorder.h"

#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The mode is there only for some flags. Passing on whatever is in its place does no harm. */
#define MODE_AFTER(flags)                                                                                              \
    ({                                                                                                                 \
        va_list rest;                                                                                                  \
        va_start(rest, flags);                                                                                         \
        mode_t given = va_arg(rest, mode_t);                                                                           \
        va_end(rest);                                                                                                  \
        given;                                                                                                         \
    })

#define OPENS(name, parameters, arguments, folder, flags)                                                              \
    EXPORT int name parameters                                                                                         \
    {                                                                                                                  \
        int fd = NEXT(name) arguments;                                                                                 \
        note_opened(folder, path, flags, fd);                                                                          \
        return fd;                                                                                                     \
    }

OPENS(open, (const char *path, int flags, ...), (path, flags, MODE_AFTER(flags)), AT_FDCWD, flags)
OPENS(open64, (const char *path, int flags, ...), (path, flags, MODE_AFTER(flags)), AT_FDCWD, flags)
OPENS(openat, (int at, const char *path, int flags, ...), (at, path, flags, MODE_AFTER(flags)), at, flags)
OPENS(openat64, (int at, const char *path, int flags, ...), (at, path, flags, MODE_AFTER(flags)), at, flags)
OPENS(creat, (const char *path, mode_t mode), (path, mode), AT_FDCWD, O_WRONLY | O_TRUNC)
OPENS(creat64, (const char *path, mode_t mode), (path, mode), AT_FDCWD, O_WRONLY | O_TRUNC)
/* A program that was built with _FORTIFY_SOURCE calls these. */
OPENS(__open_2, (const char *path, int flags), (path, flags), AT_FDCWD, flags)
OPENS(__open64_2, (const char *path, int flags), (path, flags), AT_FDCWD, flags)
OPENS(__openat_2, (int at, const char *path, int flags), (at, path, flags), at, flags)
OPENS(__openat64_2, (int at, const char *path, int flags), (at, path, flags), at, flags)

static int flags_of(const char *mode)
{
    int access = mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    if (strchr(mode, '+'))
        access = O_RDWR;
    if (mode[0] == 'w')
        return access | O_TRUNC;
    return mode[0] == 'a' ? access | O_APPEND : access;
}

#define OPENS_STREAM(name, parameters, arguments)                                                                      \
    EXPORT FILE *name parameters                                                                                       \
    {                                                                                                                  \
        FILE *stream = NEXT(name) arguments;                                                                           \
        note_opened(AT_FDCWD, path, flags_of(mode), stream ? fileno(stream) : -1);                                     \
        return stream;                                                                                                 \
    }

OPENS_STREAM(fopen, (const char *path, const char *mode), (path, mode))
OPENS_STREAM(fopen64, (const char *path, const char *mode), (path, mode))
OPENS_STREAM(freopen, (const char *path, const char *mode, FILE *old), (path, mode, old))
OPENS_STREAM(freopen64, (const char *path, const char *mode, FILE *old), (path, mode, old))

/* Runs `noting`, and then the call. What is noted first is from before any change that the call could see. */
#define BEFORE(type, name, parameters, arguments, noting)                                                              \
    EXPORT type name parameters                                                                                        \
    {                                                                                                                  \
        noting;                                                                                                        \
        return NEXT(name) arguments;                                                                                   \
    }

static void note_listed(int folder, const char *path)
{
    if (!is_importers_listing())
        note_path(LISTED, folder, path);
}

#define SCANDIR_PARAMETERS(entry)                                                                                      \
    const char *path, struct entry ***found, int (*keep)(const struct entry *),                                        \
        int (*order)(const struct entry **, const struct entry **)

BEFORE(DIR *, opendir, (const char *path), (path), note_listed(AT_FDCWD, path))
BEFORE(DIR *, fdopendir, (int fd), (fd), note_listed(fd, ""))
BEFORE(int, scandir, (SCANDIR_PARAMETERS(dirent)), (path, found, keep, order), note_listed(AT_FDCWD, path))
BEFORE(int, scandir64, (SCANDIR_PARAMETERS(dirent64)), (path, found, keep, order), note_listed(AT_FDCWD, path))

/* What libc's own walks find is not seen, so all that is under their start counts. */
static void note_walked(char *const paths[])
{
    for (; *paths; paths++)
        note_path(WALKED, AT_FDCWD, *paths);
}

BEFORE(int, ftw, (const char *path, __ftw_func_t visit, int fds), (path, visit, fds), note_path(WALKED, AT_FDCWD, path))
BEFORE(int, ftw64, (const char *path, __ftw64_func_t visit, int fds), (path, visit, fds),
       note_path(WALKED, AT_FDCWD, path))
BEFORE(int, nftw, (const char *path, __nftw_func_t visit, int fds, int flags), (path, visit, fds, flags),
       note_path(WALKED, AT_FDCWD, path))
BEFORE(int, nftw64, (const char *path, __nftw64_func_t visit, int fds, int flags), (path, visit, fds, flags),
       note_path(WALKED, AT_FDCWD, path))
BEFORE(FTS *, fts_open, (char *const *paths, int options, int (*order)(const FTSENT **, const FTSENT **)),
       (paths, options, order), note_walked(paths))
BEFORE(FTS64 *, fts64_open, (char *const *paths, int options, int (*order)(const FTSENT64 **, const FTSENT64 **)),
       (paths, options, order), note_walked(paths))

/* Notes the folder above the first wildcard. With a slash after that wildcard, the folders below it are listed too. */
static void note_pattern(const char *pattern)
{
    size_t plain_length = strcspn(pattern, "*?[{");
    if (!pattern[plain_length] || plain_length >= PATH_MAX) {
        note_path(LOOKED, AT_FDCWD, pattern);
        return;
    }
    char folder[PATH_MAX] = {0};
    const char *slash = memrchr(pattern, '/', plain_length);
    if (slash)
        memcpy(folder, pattern, (size_t)(slash - pattern) + 1);
    note_path(strchr(pattern + plain_length, '/') ? WALKED : LISTED, AT_FDCWD, folder);
}

BEFORE(int, glob, (const char *pattern, int flags, int (*failed)(const char *, int), glob_t *found),
       (pattern, flags, failed, found), note_pattern(pattern))
BEFORE(int, glob64, (const char *pattern, int flags, int (*failed)(const char *, int), glob64_t *found),
       (pattern, flags, failed, found), note_pattern(pattern))

/* A file that gets a new name is then read under that one. */
static void note_renamed(int from_folder, const char *from, int to_folder, const char *to)
{
    note_path(READ, from_folder, from);
    note_path(WROTE, to_folder, to);
}

static enum event made_event(mode_t mode)
{
    return mode == S_IRWXU ? MADE_PRIVATE : MADE_FOLDER;
}

BEFORE(int, rename, (const char *from, const char *to), (from, to), note_renamed(AT_FDCWD, from, AT_FDCWD, to))
BEFORE(int, link, (const char *from, const char *to), (from, to), note_renamed(AT_FDCWD, from, AT_FDCWD, to))
BEFORE(int, renameat, (int at, const char *from, int into, const char *to), (at, from, into, to),
       note_renamed(at, from, into, to))
BEFORE(int, renameat2, (int at, const char *from, int into, const char *to, unsigned flags),
       (at, from, into, to, flags), note_renamed(at, from, into, to))
BEFORE(int, linkat, (int at, const char *from, int into, const char *to, int flags), (at, from, into, to, flags),
       note_renamed(at, from, into, to))
BEFORE(int, symlink, (const char *target, const char *path), (target, path), note_link(target, AT_FDCWD, path))
BEFORE(int, symlinkat, (const char *target, int at, const char *path), (target, at, path), note_link(target, at, path))
BEFORE(int, mkdir, (const char *path, mode_t mode), (path, mode), note_path(made_event(mode), AT_FDCWD, path))
BEFORE(int, mkdirat, (int at, const char *path, mode_t mode), (at, path, mode), note_path(made_event(mode), at, path))
