/* Opens the files that processes share, so that neither a full disk nor another user can turn them against a job.
 */
#include "limiter.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SMALLEST_PAGE_BYTES = 4096, STAT_BLOCK_BYTES = 512 };

/* A container's processes may have several users. In a sticky folder, fs.protected_regular refuses O_CREAT on a file
 * that another user made. */
int open_counters(void)
{
    char path[PATH_MAX];
    if (!path_beside_library(path, sizeof path, "counters/v1")) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    fd = open(path, O_RDWR | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
    if (fd >= 0)
        fchmod(fd, 0666); /* whatever the umask is */
    else if (errno == EEXIST)
        fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    return fd;
}

/* A pod has no such file, and nobody else can reach its counters. */
int open_locks(int counters_fd)
{
    char path[PATH_MAX];
    if (!path_beside_library(path, sizeof path, "counters/locks")) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    return fd < 0 && errno == ENOENT ? counters_fd : fd;
}

/* Not posix_fallocate, which falls back on writing zeros, and so can undo another process's write. */
static bool allocate_blocks(int fd, size_t bytes)
{
    while (fallocate(fd, 0, 0, (off_t)bytes) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

/* Has the kernel add 0 to a word, atomically. That gives its page a block as a write of ours would, loses nobody
 * else's write, and fails with EFAULT where ours would get SIGBUS. */
static bool can_be_written(void *word)
{
    int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
    return syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word, add_zero) >= 0 || errno != EFAULT;
}

void *map_reserved(int fd, size_t bytes)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return NULL;
    if ((size_t)status.st_size < bytes && ftruncate(fd, (off_t)bytes) != 0)
        return NULL;
    /* On a full disk, fallocate may fail even for blocks that the file has. */
    bool has_blocks = (size_t)status.st_blocks * STAT_BLOCK_BYTES >= bytes || allocate_blocks(fd, bytes);
    if (!has_blocks && (errno == ENOSPC || errno == EDQUOT))
        return NULL;
    char *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return NULL;

    /* The count of blocks includes the filesystem's own, so it can hide that space ran out at the last page. */
    size_t last_page = (bytes - 1) / SMALLEST_PAGE_BYTES * SMALLEST_PAGE_BYTES;
    for (size_t at = has_blocks ? last_page : 0; at < bytes; at += SMALLEST_PAGE_BYTES) {
        if (!can_be_written(mapped + at)) {
            munmap(mapped, bytes);
            errno = ENOSPC;
            return NULL;
        }
    }
    return mapped;
}

static bool has_mode(int fd, mode_t type, mode_t permissions)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    if ((status.st_mode & S_IFMT) == type && (status.st_mode & permissions) == permissions)
        return true;
    errno = EPERM;
    return false;
}

/* In a pod `board` is a folder. For `aliquot run` it is the job's own link, to a name that any user can replace. So
 * that link is followed, and no second one. */
static int open_board_folder(void)
{
    char path[PATH_MAX];
    char target[PATH_MAX] = "";
    int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    if (!path_beside_library(path, sizeof path, "board")) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (readlink(path, target, sizeof target - 1) < 0)
        return open(path, flags);
    bool is_relative = target[0] != '/';
    if (is_relative && !path_beside_library(path, sizeof path, target)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int folder = open(is_relative ? path : target, flags);
    if (folder < 0 || has_mode(folder, S_IFDIR, S_IXGRP | S_IXOTH))
        return folder;
    close(folder);
    return -1;
}

int open_board(void)
{
    int folder = open_board_folder();
    if (folder < 0)
        return -1;
    /* Without O_NONBLOCK, a lease on the file would hold this up. */
    int fd = openat(folder, "v1", O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    close(folder);
    if (fd < 0 || has_mode(fd, S_IFREG, S_IWGRP | S_IWOTH))
        return fd;
    /* It stays open. It may be a hard link to our counters, and closing that would drop our locks on them. */
    return -1;
}
