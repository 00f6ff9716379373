/* What the programs of a job inherit. Its variables are in the file "environment" beside this library, as NAME=VALUE
 * with a NUL after each. */
#include "inherit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LIMITER "libaliquot-limiter.so"
enum { MAX_FILE_BYTES = 4 * PATH_MAX };

static char file_text[MAX_FILE_BYTES + 1];

void read_heritage(struct heritage *found)
{
    Dl_info self;
    char path[PATH_MAX];
    const char *slash = dladdr(file_text, &self) ? strrchr(self.dli_fname, '/') : NULL;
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
    found->library_path = self.dli_fname;
    size_t count = 0;
    for (char *entry = file_text; entry < file_text + length && count < MAX_VARIABLES; entry += strlen(entry) + 1)
        found->variables[count++] = entry;
    found->count = count;
}

/* Whoever names another limiter is starting a job of its own. */
bool opts_out(char *const environment[])
{
    for (const char *word = preloads_in(environment); *word; word = next_word(word)) {
        size_t length = word_length(word);
        size_t name_length = strlen(LIMITER);
        bool is_limiter = length >= name_length && !strncmp(word + length - name_length, LIMITER, name_length);
        if (is_limiter && !lists(preloads_in(heritage.variables), word))
            return true;
    }
    return false;
}

void will_start(const char *file, bool search, char *const arguments[])
{
    (void)file, (void)search, (void)arguments;
}
