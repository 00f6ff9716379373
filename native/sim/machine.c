#include "machine.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int state_fd, on_host;

static uint64_t pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

static void start(struct sim_machine *machine)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&machine->lock, &attributes);
    machine->pid_namespace = pid_namespace();
    machine->owner = geteuid();
    machine->started_ns = now_ns();
    machine->boot_time_ns = clock_ns(CLOCK_REALTIME) - now_ns();
}

struct sim_machine *sim_map(const char *path, int create)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | (create ? O_CREAT | O_EXCL : 0), 0666);
    if (fd < 0)
        return NULL;
    struct sim_machine *machine = MAP_FAILED;
    struct stat status;
    /* Every user can open a real driver's device files, whatever the umask. */
    int prepared = !create || (fchmod(fd, 0666) == 0 && ftruncate(fd, sizeof *machine) == 0);
    if (prepared && fstat(fd, &status) == 0 && status.st_size == sizeof *machine)
        machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (machine == MAP_FAILED) {
        close(fd);
        return NULL;
    }
    if (create)
        start(machine);
    /* It stays open: closing any descriptor of a file drops all of the process's locks on it. */
    state_fd = fd;
    on_host = machine->pid_namespace == pid_namespace();
    return machine;
}

static struct sim_machine *mapped;

static void map_beside_library(void)
{
    Dl_info self;
    char path[PATH_MAX];
    const char *slash = dladdr(&mapped, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (slash && snprintf(path, sizeof path, "%.*s/machine", (int)(slash - self.dli_fname), self.dli_fname) < PATH_MAX)
        mapped = sim_map(path, 0);
}

/* Found without the environment, as a real driver finds its devices. */
struct sim_machine *sim_beside_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_beside_library);
    return mapped;
}

struct sim_gpu *sim_instance_from(struct sim_machine *machine, const struct sim_gpu *gpu, unsigned id,
                                  enum sim_stage stage)
{
    for (; id < SIM_INSTANCE_IDS; id++) {
        unsigned place = gpu->instance_places[id];
        if (place && machine->instances[place - 1].stage >= stage)
            return &machine->instances[place - 1];
    }
    return NULL;
}

struct sim_gpu *sim_by_uuid(struct sim_machine *machine, const char *uuid, size_t length)
{
    for (struct sim_gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        if (strncmp(gpu->uuid, uuid, length) == 0)
            return gpu;
        EACH_INSTANCE (instance, machine, gpu)
            if (strncmp(instance->uuid, uuid, length) == 0)
                return instance;
    }
    return NULL;
}

void sim_lock(struct sim_machine *machine)
{
    if (pthread_mutex_lock(&machine->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&machine->lock);
}

void sim_unlock(struct sim_machine *machine)
{
    pthread_mutex_unlock(&machine->lock);
}

static struct flock lock_on(const void *field)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = (const char *)field - (const char *)mapped, .l_len = 1};
}

int sim_claim(const void *field)
{
    struct flock lock = lock_on(field);
    return fcntl(state_fd, F_SETLK, &lock) == 0;
}

int sim_share(const void *field)
{
    struct flock lock = lock_on(field);
    lock.l_type = F_RDLCK;
    return fcntl(state_fd, F_SETLK, &lock) == 0;
}

int sim_claimant_here(const void *field)
{
    struct flock lock = lock_on(field);
    if (fcntl(state_fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        return 0;
    return lock.l_pid > 0 ? lock.l_pid : 0;
}

int sim_claimant(const void *field)
{
    struct flock lock = lock_on(field);
    if (fcntl(state_fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        return 0;
    return on_host && lock.l_pid > 0 ? lock.l_pid : -1;
}
