/* What an environment lacks of the variables that it must inherit. */
#include "inherit.h"

#include <string.h>
#include <unistd.h>

struct heritage heritage;

static bool same_name(const char *entry, const char *variable)
{
    return !strncmp(entry, variable, strcspn(variable, "=") + 1);
}

/* Of several, the loader takes the last. */
const char *find_entry(char *const environment[], const char *variable)
{
    const char *found = NULL;
    for (char *const *entry = environment; entry && *entry; entry++)
        if (same_name(*entry, variable))
            found = *entry;
    return found;
}

const char *preloads_in(char *const environment[])
{
    const char *entry = find_entry(environment, PRELOAD);
    return entry ? entry + strlen(PRELOAD) : "";
}

size_t word_length(const char *list)
{
    return strcspn(list, ": ");
}

const char *next_word(const char *list)
{
    list += word_length(list);
    return list + strspn(list, ": ");
}

bool lists(const char *list, const char *word)
{
    for (; *list; list = next_word(list))
        if (word_length(list) == word_length(word) && !strncmp(list, word, word_length(word)))
            return true;
    return false;
}

bool needs_mending(char *const environment[], struct room *room)
{
    if (!heritage.count)
        return false;
    const char *preloads = preloads_in(environment);
    bool lacking = false;
    for (const char *word = preloads_in(heritage.variables); *word; word = next_word(word))
        if (!lists(preloads, word))
            lacking = true;
    for (size_t at = 1; at < heritage.count; at++)
        if (!find_entry(environment, heritage.variables[at]))
            lacking = true;
    /* After a chroot our files are gone, and the loader would complain at the start of every program. */
    if (!lacking || opts_out(environment) || access(heritage.library_path, R_OK) != 0)
        return false;

    room->text = strlen(preloads) + strlen(heritage.variables[0]) + sizeof ":";
    room->entries = heritage.count + 1;
    for (char *const *entry = environment; entry && *entry; entry++)
        room->entries++;
    return true;
}

/* The program's own come first, as some of them must. */
static void join_preloads(const char *preloads, char *text)
{
    char *start = stpcpy(text, PRELOAD);
    char *end = stpcpy(start, preloads);
    for (const char *word = preloads_in(heritage.variables); *word; word = next_word(word)) {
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
    for (size_t at = 1; at < heritage.count; at++)
        if (!find_entry(environment, heritage.variables[at]))
            *mended++ = heritage.variables[at];
    join_preloads(preloads_in(environment), text);
    *mended++ = text;
    *mended = NULL;
}
