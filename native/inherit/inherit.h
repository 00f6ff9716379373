/* When a process starts a program, this puts back the variables that the new environment lacks and must have.
 * With job.c it is the library that `aliquot run` preloads beside the limiter. A pod needs none of it, and never loads
 * it. The recorder of a workflow's tasks has it too, with a file of its own in place of job.c. */
#ifndef INHERIT_H
#define INHERIT_H

#include "common.h"

#include <stdbool.h>
#include <stddef.h>

#define PRELOAD "LD_PRELOAD="
enum { MAX_VARIABLES = 8 };

/* What every program must inherit. */
struct heritage {
    char *variables[MAX_VARIABLES + 1]; /* as NAME=VALUE, and the first is LD_PRELOAD */
    size_t count;
    const char *library_path;
};

/* Room for a mended environment, in pointers and in characters. */
struct room {
    size_t entries, text;
};

/* job.c. All but `read_heritage` must be safe in a signal handler and between vfork and exec. */
void read_heritage(struct heritage *heritage);
/* Whether the environment is meant to be without ours. */
bool opts_out(char *const environment[]);
/* Called before each program is started. With `search`, a file with no slash is looked for on the PATH. */
void will_start(const char *file, bool search, char *const arguments[]);

/* environment.c, which is as safe. */
extern struct heritage heritage;
/* Returns the environment's entry that has the same name as `variable`, which is NAME=VALUE. */
const char *find_entry(char *const environment[], const char *variable);
const char *preloads_in(char *const environment[]);
size_t word_length(const char *list);
const char *next_word(const char *list);
bool lists(const char *list, const char *word);
/* False if the environment is to stay as it is. */
bool needs_mending(char *const environment[], struct room *room);
void mend(char *const environment[], char *mended[], char *text);

#endif
