/* What an environment lacks of the job's variables. They are in the file "environment" beside this library, as
 * NAME=VALUE with a NUL after each, and the first is LD_PRELOAD. */
#include "inherit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define LIMITER "libaliquot-limiter.so"
enum { MAX_VARIABLES = 8, MAX_FILE_BYTES = 4 * PATH_MAX };

static char *variables[MAX_VARIABLES + 1];
static char file_text[MAX_FILE_BYTES + 1];
static size_t variable_count;
static const char *library_path;

void read_job_variables(void)
{
    Dl_info self;
    char path[PATH_MAX];
    const char *slash = dladdr(variables, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return;
    int folder_length = (int)(slash - self.dli_fname);
    if (snprintf(path, sizeof path, "%.*s/environment", folder_length, self.dli_fname) >= PATH_MAX)
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t length = read(fd, file_text, MAX_FILE_BYTES);
    close(fd);
    if (strncmp(file_text, PRELOAD, strlen(PRELOAD)))
        return;
    library_path = self.dli_fname;
    size_t count = 0;
    for (char *entry = file_text; entry < file_text + length && count < MAX_VARIABLES; entry += strlen(entry) + 1)
        variables[count++] = entry;
    variable_count = count;
}

static bool same_name(const char *entry, const char *variable)
{
    return !strncmp(entry, variable, strcspn(variable, "=") + 1);
}

/* Of several, the loader takes the last. */
static const char *find(char *const environment[], const char *variable)
{
    const char *found = NULL;
    for (char *const *entry = environment; entry && *entry; entry++)
        if (same_name(*entry, variable))
            found = *entry;
    return found;
}

static const char *preloads_in(char *const environment[])
{
    const char *entry = find(environment, PRELOAD);
    return entry ? entry + strlen(PRELOAD) : "";
}

static size_t word_length(const char *list)
{
    return strcspn(list, ": ");
}

static const char *next_word(const char *list)
{
    list += word_length(list);
    return list + strspn(list, ": ");
}

static bool lists(const char *list, const char *word)
{
    for (; *list; list = next_word(list))
        if (word_length(list) == word_length(word) && !strncmp(list, word, word_length(word)))
            return true;
    return false;
}

/* Whoever names another limiter is starting a job of its own. */
static bool has_another_limiter(const char *preloads)
{
    for (const char *word = preloads; *word; word = next_word(word)) {
        size_t length = word_length(word);
        size_t name_length = strlen(LIMITER);
        bool is_limiter = length >= name_length && !strncmp(word + length - name_length, LIMITER, name_length);
        if (is_limiter && !lists(preloads_in(variables), word))
            return true;
    }
    return false;
}

bool needs_mending(char *const environment[], struct room *room)
{
    if (!variable_count)
        return false;
    const char *preloads = preloads_in(environment);
    bool lacking = false;
    for (const char *word = preloads_in(variables); *word; word = next_word(word))
        if (!lists(preloads, word))
            lacking = true;
    for (size_t at = 1; at < variable_count; at++)
        if (!find(environment, variables[at]))
            lacking = true;
    /* After a chroot our files are gone, and the loader would complain at the start of every program. */
    if (!lacking || has_another_limiter(preloads) || access(library_path, R_OK) != 0)
        return false;

    room->text = strlen(preloads) + strlen(variables[0]) + sizeof ":";
    room->entries = variable_count + 1;
    for (char *const *entry = environment; entry && *entry; entry++)
        room->entries++;
    return true;
}

/* The program's own come first, as some of them must. */
static void join_preloads(const char *preloads, char *text)
{
    char *start = stpcpy(text, PRELOAD);
    char *end = stpcpy(start, preloads);
    for (const char *word = preloads_in(variables); *word; word = next_word(word)) {
        if (lists(preloads, word))
            continue;
        if (end > start)
            *end++ = ':';
        end = mempcpy(end, word, word_length(word));
    }
    *end = 0;
}

void mend(char *const environment[], char *mended[], char *text)
{
    for (char *const *entry = environment; entry && *entry; entry++)
        if (!same_name(*entry, PRELOAD))
            *mended++ = *entry;
    for (size_t at = 1; at < variable_count; at++)
        if (!find(environment, variables[at]))
            *mended++ = variables[at];
    join_preloads(preloads_in(environment), text);
    *mended++ = text;
    *mended = NULL;
}
