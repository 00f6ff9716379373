/* Preloaded into every process of a workflow's task. It appends to a log each file, folder and variable that the
 * process asks for. The driver decides which of them the task's result depends on.
 *
 * A hook may run in a signal handler, or between vfork and exec. So the code here takes no lock, uses only the stack,
 * and leaves errno as it was. */
#ifndef RECORDER_H
#define RECORDER_H

#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

#pragma weak dlvsym /* musl has none. */

#define LOG_VARIABLE "ALIQUOT_RECORD"
#define OBSERVER_VARIABLE "ALIQUOT_OBSERVER"

/* flow/record/events.py has the same letters, and the log's format. */
enum event {
    BEGAN = 'B',
    OURS = 'I', /* a folder that Aliquot keeps for itself */
    TEMPORARY = 'T',
    READ = 'r',
    READ_SCRIPT =
        's', /* by a program that takes all its variables at once, so that only the script's text names them */
    IMPORTED = 'm',
    RAN = 'x', /* a program or library, whose status is not from the moment when it was read */
    LOOKED = 'k',
    LISTED = 'l',
    WALKED = 't',
    FOLLOWED = 'f', /* where its links lead */
    WROTE = 'w',
    CHANGED = 'a', /* in place, or by appending */
    MADE_FOLDER = 'd',
    MADE_PRIVATE = 'D', /* a folder that only its owner may enter, as temporary ones are */
    LINKED = 'n',
    SOUGHT_LIBRARY = 'L',
    VARIABLE = 'v',
    COMMAND = 'c', /* an argument of a program that reads scripts */
    UNSEEN = 'u',  /* a program that we can't get into */
    /* These come from a task's wrapper and from Python, as messages. */
    STATEMENT = '(',
    PAUSE = '-',
    RESUME = '+',
    GATHER = '[', /* This thread's events may wait, since the task fails unless it says STOP_GATHERING. */
    STOP_GATHERING = ']',
};

/* The linker gathers these into one array, for deepbind.c. */
struct hooked {
    const char *name;
    void *hook, *next;
} __attribute__((aligned(32)));

/* The function that the program would have called without us. */
#define NEXT(name)                                                                                                     \
    ({                                                                                                                 \
        static struct hooked entry __attribute__((section("hooked"), used)) = {#name, (void *)name, NULL};             \
        if (!entry.next)                                                                                               \
            entry.next = dlsym(RTLD_NEXT, #name);                                                                      \
        (__typeof__(&name))entry.next;                                                                                 \
    })

#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

/* log.c */
bool is_recording(void);
/* Whether this process is part of a task, even one that has not begun. */
bool is_in_a_task(void);
/* Removes the log, since it will lack something. The task's result is then never reused. */
void give_up(void);
char *environment_entry(const char *name);
char *variable_value(const char *name);
/* Writes the events that this thread has let wait. */
void write_gathered(void);
/* Notes a name or other text. */
void note_text(enum event event, const char *text);
void write_event(enum event event, const struct stat *status, const char *text);
bool starts_with(const char *text, const char *start);
/* Returns whether the path was a message for us. */
bool take_message(const char *path);
/* These make the system call themselves, so that no hook sees it. */
int raw_open(const char *path, int flags);
bool raw_stat(int folder, const char *path, struct stat *status);
bool raw_fstat(int fd, struct stat *status);

/* paths.c */
/* Notes a path, which may be relative to the descriptor `folder`. `status` is NULL if nothing is there. */
void note_status(enum event event, int folder, const char *path, const struct stat *status);
/* These find the status from the path, and from the descriptor that it was opened as. */
void note_path(enum event event, int folder, const char *path);
void note_opened(int folder, const char *path, int flags, int fd);
void note_link(const char *target, int folder, const char *path);

/* repeats.c */
bool is_repeat(uint64_t hash);
void remember(uint64_t hash);
/* A data loader forks new workers for each epoch. */
void share_repeats_with_forks(void);

/* deepbind.c */
void cover_deep_library(const char *file, int mode);

/* programs.c */
extern bool reads_scripts;

/* python.c */
extern bool python_seeks_its_home; /* as it starts, in places that say nothing of the task */
/* Returns whether this process is a Python that will report its own imports and variables. */
bool observe_python(void);
/* Each returns whether Python has said that this thread's next such call is its own, and forgets that. */
bool is_importers_listing(void);
bool is_main_script(void);

#endif
