/* Turns a call about a path into an event, with the path in full and the status of its file. */
#include "recorder.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Writes the absolute form of `path` to `absolute`, which has room for two paths. False if it has none. */
static bool make_absolute(int folder, const char *path, char *absolute)
{
    long length = 0;
    if (strnlen(path, PATH_MAX) == PATH_MAX)
        return false;
    if (path[0] != '/' && folder == AT_FDCWD) {
        length = NEXT(syscall)(SYS_getcwd, absolute, PATH_MAX) - 1;
    } else if (path[0] != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        length = NEXT(syscall)(SYS_readlinkat, AT_FDCWD, link, absolute, PATH_MAX - 1);
    }
    if (length < 0)
        return false;
    if (length > 0)
        absolute[length++] = '/';
    strcpy(absolute + length, path);
    return absolute[0] == '/';
}

/* Programs poll these, and none of them holds data. */
static bool is_kernels(const char *path)
{
    if (starts_with(path, "/dev/"))
        return !starts_with(path, "/dev/shm/");
    return starts_with(path, "/proc/") || starts_with(path, "/sys/");
}

void note_status(enum event event, int folder, const char *path, const struct stat *status)
{
    if (!path || !is_recording())
        return;
    int saved_errno = errno;
    char absolute[2 * PATH_MAX + 1];
    if (make_absolute(folder, path, absolute) && !is_kernels(absolute))
        write_event(event, status, absolute);
    errno = saved_errno;
}

void note_path(enum event event, int folder, const char *path)
{
    if (!path || !is_recording() || is_kernels(path))
        return;
    int saved_errno = errno;
    struct stat status;
    bool exists = raw_stat(folder, *path ? path : ".", &status);
    errno = saved_errno;
    note_status(event, folder, path, exists ? &status : NULL);
}

static enum event reading_event(void)
{
    if (is_main_script())
        return IMPORTED;
    return reads_scripts ? READ_SCRIPT : READ;
}

void note_opened(int folder, const char *path, int flags, int fd)
{
    if (!path || !is_recording() || is_kernels(path))
        return;
    struct stat status;
    if (fd < 0 || !raw_fstat(fd, &status)) {
        note_path(LOOKED, folder, path);
        return;
    }
    if (S_ISDIR(status.st_mode)) { /* What is opened through it will be noted under its real path. */
        note_status(FOLLOWED, folder, path, &status);
        return;
    }
    int access = flags & O_ACCMODE;
    bool is_new = (flags & (O_TRUNC | O_CREAT)) && status.st_size == 0 && !(flags & O_APPEND);
    if (flags & O_PATH) {
        note_status(LOOKED, folder, path, &status);
    } else if (access == O_RDONLY) {
        note_status(reading_event(), folder, path, &status);
    } else if (is_new) {
        note_status(WROTE, folder, path, &status);
    } else {
        if (access == O_RDWR)
            note_status(READ, folder, path, &status);
        note_status(CHANGED, folder, path, &status);
    }
}

/* The text is the link's path and then its target, and the size says where the first ends. */
void note_link(const char *target, int folder, const char *path)
{
    if (!is_recording() || strnlen(target, PATH_MAX) == PATH_MAX)
        return;
    int saved_errno = errno;
    char both[3 * PATH_MAX + 1];
    if (make_absolute(folder, path, both)) {
        struct stat status = {.st_size = (off_t)strlen(both)};
        write_event(LINKED, &status, strcat(both, target));
    }
    errno = saved_errno;
}
