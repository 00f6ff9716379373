/* Appends events to the task's log, which all its processes share. */
#include "recorder.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A shell or Python sends us an event by looking for a file whose name is this, the event's letter and its text. */
#define MESSAGE "/dev/null/aliquot/"
#define LARGEST_LOG_BYTES (4096 * MIB)
enum { HIGH_FD = 800, GATHERED_BYTES = 16384 };

static char log_path[PATH_MAX];
static bool is_set_up;
static bool has_no_log; /* It is a task's wrapper, before the task has begun, or has outlived its task. */
static pid_t first_pid;
static int log_fd = -1;
static struct stat log_status;

static PER_THREAD char statement[24]; /* the number of the statement of the user's module that is being run */
static PER_THREAD bool is_paused;

/* Events that wait to be written together. One thread of one process has them, and not while a signal interrupts it. */
static char gathered[GATHERED_BYTES];
static size_t gathered_size;
static PER_THREAD volatile pid_t gathering_pid;

char *environment_entry(const char *name)
{
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry;
    return NULL;
}

char *variable_value(const char *name)
{
    char *entry = environment_entry(name);
    return entry ? entry + strlen(name) + 1 : NULL;
}

bool is_in_a_task(void)
{
    if (!is_set_up && environ) {
        const char *path = variable_value(LOG_VARIABLE);
        if (path && strlen(path) < sizeof log_path)
            strcpy(log_path, path);
        first_pid = getpid();
        is_set_up = true;
    }
    return log_path[0];
}

bool is_recording(void)
{
    return is_in_a_task() && !has_no_log && !is_paused;
}

int raw_open(const char *path, int flags)
{
    return (int)NEXT(syscall)(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

bool raw_stat(int folder, const char *path, struct stat *status)
{
    return NEXT(syscall)(SYS_newfstatat, folder, path, status, 0) == 0;
}

bool raw_fstat(int fd, struct stat *status)
{
    return NEXT(syscall)(SYS_fstat, fd, status) == 0;
}

/* The program may have closed our descriptor, and have put one of its own files there. */
static bool holds_log(int fd)
{
    struct stat status;
    if (fd < 0 || !raw_fstat(fd, &status))
        return false;
    bool is_log = status.st_ino == log_status.st_ino && status.st_dev == log_status.st_dev;
    if (is_log && (uint64_t)status.st_size > LARGEST_LOG_BYTES) {
        give_up();
        has_no_log = true;
    }
    return is_log;
}

/* Keeps a copy of the descriptor above those that scripts name. A child of vfork would set its parent's variables. */
static void keep_open(int fd)
{
    if (getpid() == first_pid && raw_fstat(fd, &log_status))
        log_fd = (int)NEXT(syscall)(SYS_fcntl, fd, F_DUPFD_CLOEXEC, HIGH_FD);
}

void give_up(void)
{
    NEXT(syscall)(SYS_unlinkat, AT_FDCWD, log_path, 0);
}

/* The wrapper makes the log when the task begins. */
static bool append(const char *event, size_t size)
{
    int fd = log_fd;
    bool is_kept = holds_log(fd);
    if (!is_kept)
        fd = raw_open(log_path, O_WRONLY | O_APPEND);
    if (fd < 0 && errno == ENOENT) {
        has_no_log = true;
        return false;
    }
    bool is_written = fd >= 0 && NEXT(syscall)(SYS_write, fd, event, size) == (long)size;
    if (!is_written)
        give_up();
    if (fd >= 0 && !is_kept) {
        keep_open(fd);
        NEXT(syscall)(SYS_close, fd);
    }
    return is_written;
}

void write_gathered(void)
{
    pid_t pid = gathering_pid;
    gathering_pid = 0;
    if (pid && gathered_size) {
        append(gathered, gathered_size);
        gathered_size = 0;
    }
    gathering_pid = pid;
}

/* Returns false if the event has to be written now. Other processes' events must come after what this one has made. */
static bool gather(enum event event, const char *line, size_t size)
{
    pid_t pid = gathering_pid;
    if (!pid || pid != getpid())
        return false;
    bool makes_something = event == WROTE || event == MADE_PRIVATE || event == LINKED;
    if (makes_something || gathered_size + size > sizeof gathered) {
        write_gathered();
        return false;
    }
    gathering_pid = 0;
    memcpy(gathered + gathered_size, line, size);
    gathered_size += size;
    gathering_pid = pid;
    return true;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return scramble(hash);
}

static long long nanoseconds(struct timespec time)
{
    return time.tv_sec * (long long)SECOND + time.tv_nsec;
}

static char type_letter(const struct stat *status)
{
    if (!status)
        return '-';
    if (S_ISREG(status->st_mode))
        return 'f';
    return S_ISDIR(status->st_mode) ? 'd' : 'o';
}

/* Writes a space and the number, and returns their end. printf is slow once NumPy's Fortran library has extended it. */
static char *put_number(char *end, long long number)
{
    char digits[24];
    size_t count = 0;
    *end++ = ' ';
    if (number < 0)
        *end++ = '-';
    do {
        digits[count++] = (char)('0' + llabs(number % 10));
        number /= 10;
    } while (number);
    while (count)
        *end++ = digits[--count];
    return end;
}

void write_event(enum event event, const struct stat *status, const char *text)
{
    long long size = status ? status->st_size : 0;
    long long modified_ns = status ? nanoseconds(status->st_mtim) : 0;
    long long changed_ns = status ? nanoseconds(status->st_ctim) : 0;
    uint64_t state = scramble(scramble(event) + (uint64_t)size) + (uint64_t)changed_ns;
    uint64_t hash = hash_text(hash_text(state, statement), text);
    if (is_repeat(hash))
        return;

    char line[strlen(text) + 128];
    line[0] = (char)event;
    line[1] = type_letter(status);
    char *end = stpcpy(line + 2, statement);
    end = put_number(end, size);
    end = put_number(end, modified_ns);
    end = put_number(end, changed_ns);
    *end++ = ' ';
    end = stpcpy(end, text);
    size_t length = (size_t)(end - line) + 1;
    if (gather(event, line, length) || append(line, length))
        remember(hash);
}

/* A long text goes in pieces that overlap, so that each name in it is whole in one of them. */
void note_text(enum event event, const char *text)
{
    if (!is_recording())
        return;
    int saved_errno = errno;
    for (size_t left = strlen(text); left >= PATH_MAX; left -= PATH_MAX / 2, text += PATH_MAX / 2) {
        char piece[PATH_MAX] = {0};
        write_event(event, NULL, memcpy(piece, text, PATH_MAX - 1));
    }
    write_event(event, NULL, text);
    errno = saved_errno;
}

bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static void note_folder_variable(enum event event, const char *name)
{
    const char *folder = variable_value(name);
    if (folder && folder[0] == '/')
        note_text(event, folder);
}

/* The log's own time tells which files were made after the task began, by the clock that stamps them. */
static void begin(const char *text)
{
    struct stat status;
    has_no_log = false;
    first_pid = getpid(); /* The wrapper has forked for its task. */
    if (!is_recording() || !raw_stat(AT_FDCWD, log_path, &status))
        return;
    write_event(BEGAN, &status, text);
    note_folder_variable(OURS, "ALIQUOT_SIM_DIR");
    note_folder_variable(OURS, "ALIQUOT_STATE_DIR");
    note_folder_variable(OURS, "ALIQUOT_KERNEL_CACHE");
    note_folder_variable(TEMPORARY, "TMPDIR");
    note_folder_variable(TEMPORARY, "SLURM_TMPDIR");
}

static void set_gathering(bool is_on)
{
    write_gathered();
    gathering_pid = is_on ? getpid() : 0;
}

bool take_message(const char *path)
{
    if (!path || !starts_with(path, MESSAGE) || !path[strlen(MESSAGE)])
        return false;
    enum event event = (enum event)path[strlen(MESSAGE)];
    const char *text = path + strlen(MESSAGE) + 1;
    if (event == STATEMENT)
        snprintf(statement, sizeof statement, "%s", text);
    else if (event == PAUSE || event == RESUME)
        is_paused = event == PAUSE;
    else if (event == GATHER || event == STOP_GATHERING)
        set_gathering(event == GATHER);
    else if (event == BEGAN)
        begin(text);
    else if (event == IMPORTED)
        note_path(event, AT_FDCWD, text);
    else
        note_text(event, text);
    errno = ENOTDIR;
    return true;
}
