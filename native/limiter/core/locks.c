/* Locks between threads, and between processes. The kernel drops the latter when their holder dies. */
#include "vendor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

static pthread_mutex_t locks[LOCK_COUNT] = {[0 ... LOCK_COUNT - 1] = PTHREAD_MUTEX_INITIALIZER};
/* A preloaded library can use the model that needs no call for each access. */
static __thread __attribute__((tls_model("initial-exec"))) unsigned held, held_at_fork;

void lock(enum lock which)
{
    pthread_mutex_lock(&locks[which]);
    held |= 1u << which;
}

void unlock(enum lock which)
{
    held &= ~(1u << which);
    pthread_mutex_unlock(&locks[which]);
}

/* A fork from inside a call that we made is the driver starting a helper, such as nvidia-modprobe. */
static void lock_all(void)
{
    held_at_fork = held;
    for (enum lock which = 0; which < LOCK_COUNT && !held_at_fork; which++)
        lock(which);
}

static void unlock_all(void)
{
    for (enum lock which = 0; which < LOCK_COUNT && !held_at_fork; which++)
        unlock(which);
}

static void in_child(void)
{
    counters_after_fork();
    for (const struct vendor *const *each = vendors; *each; each++)
        (*each)->after_fork();
    meter_after_fork();
    unlock_all();
}

static void register_handlers(void)
{
    pthread_atfork(lock_all, unlock_all, in_child);
}

void guard_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
}

/* POSIX locks, since a forked child doesn't inherit them. */
static int on_byte(int fd, int command, short type, long at, struct flock *byte)
{
    *byte = (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = at, .l_len = 1};
    return fcntl(fd, command, byte);
}

bool try_byte(int fd, long at)
{
    return on_byte(fd, F_SETLK, F_WRLCK, at, &(struct flock){0}) == 0;
}

/* By another process. */
bool byte_is_held(int fd, long at)
{
    struct flock byte;
    return on_byte(fd, F_GETLK, F_WRLCK, at, &byte) != 0 || byte.l_type != F_UNLCK;
}

bool lock_byte(int fd, long at)
{
    /* The kernel takes two threads for one owner, and may see a deadlock where there is none. */
    while (on_byte(fd, F_SETLKW, F_WRLCK, at, &(struct flock){0}) != 0) {
        if (errno != EINTR && errno != EDEADLK)
            return false;
        sleep_ns(50 * US);
    }
    return true;
}

void unlock_byte(int fd, long at)
{
    on_byte(fd, F_SETLK, F_UNLCK, at, &(struct flock){0});
}
