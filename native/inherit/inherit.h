/* Preloaded by `aliquot run`, beside the limiter. When a process of the job starts a program, this puts back the job's
 * variables that the new environment lacks. A pod needs none of it, and never loads it. */
#ifndef INHERIT_H
#define INHERIT_H

#include "common.h"

#include <stdbool.h>
#include <stddef.h>

/* Room for a mended environment, in pointers and in characters. */
struct room {
    size_t entries, text;
};

/* environment.c. After `read_job_variables` these are safe in a signal handler and between vfork and exec. */
void read_job_variables(void);
/* False if the environment is to stay as it is. */
bool needs_mending(char *const environment[], struct room *room);
void mend(char *const environment[], char *mended[], char *text);

#endif
