/* The programs and libraries that a task runs. The kernel and the loader read these, and call no hook. */
#include "inherit.h"
#include "recorder.h"
#include "trampoline.h"

#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define RECORDER "libaliquot-recorder.so"
enum { MAX_SEGMENTS = 32 };

/* These copy all their variables as they start. So does Python, if it can't be observed. */
static const char *const SCRIPT_READERS[] = {
    "sh",   "bash", "dash", "ash",   "zsh", "ksh",   "csh",  "tcsh", "fish", "busybox", "awk",    "gawk",     "mawk",
    "nawk", "perl", "make", "gmake", "jq",  "tclsh", "wish", "php",  "pypy", "python",  "expect", "printenv",
};

static const char *const NEED_OPERANDS[] = {"env", "printenv", "sh", "bash", "dash", "zsh"};

bool reads_scripts;
static size_t libraries_noted;

/* Whether the name is this program's, perhaps with a version, as in perl5.36. */
static bool is_named(const char *name, const char *program)
{
    size_t length = strlen(program);
    return !strncmp(name, program, length) && !name[length + strspn(name + length, "0123456789.")];
}

static bool is_one_of(const char *name, const char *const programs[], size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (is_named(name, programs[at]))
            return true;
    return false;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *counted)
{
    (void)size;
    size_t *count = counted;
    if (++*count > libraries_noted && strchr(library->dlpi_name, '/'))
        note_path(RAN, AT_FDCWD, library->dlpi_name);
    return 0;
}

__attribute__((destructor)) static void note_libraries(void)
{
    size_t count = 0;
    if (!is_recording())
        return;
    dl_iterate_phdr(note_library, &count);
    libraries_noted = count;
}

/* Without operands, env and printenv print every variable, and a shell runs a script that we never see. Java hands
 * them all to its program. */
static bool takes_every_variable(const char *name, char *const arguments[])
{
    if (is_named(name, "java"))
        return true;
    if (!is_one_of(name, NEED_OPERANDS, COUNT(NEED_OPERANDS)))
        return false;
    for (arguments++; *arguments; arguments++)
        if (**arguments != '-')
            return false;
    return true;
}

/* glibc gives a constructor the program's arguments. musl doesn't, so they are found below the first environment. */
static char **program_arguments(void)
{
    char **start = environ - 1;
    size_t count = 0;
    while ((size_t)start[-1] != count) {
        start--;
        count++;
    }
    return start;
}

__attribute__((constructor)) static void note_program(int count, char **arguments)
{
    (void)count;
    if (!is_in_a_task())
        return;
    int saved_errno = errno;
    if (!dlvsym)
        arguments = program_arguments();
    char program[PATH_MAX] = {0};
    NEXT(readlink)("/proc/self/exe", program, sizeof program - 1);
    note_path(RAN, AT_FDCWD, program);
    note_path(RAN, AT_FDCWD, (const char *)getauxval(AT_EXECFN)); /* as it was named, or the script with the #! line */
    note_libraries();

    const char *name = basename(program);
    bool is_observed = observe_python();
    if (is_observed)
        share_repeats_with_forks();
    reads_scripts = !is_observed && is_one_of(name, SCRIPT_READERS, COUNT(SCRIPT_READERS));
    if (*arguments && takes_every_variable(name, arguments))
        note_text(VARIABLE, "*");
    for (char **argument = arguments; reads_scripts && *argument; argument++)
        note_text(COMMAND, *argument);
    errno = saved_errno;
}

/* What the last call loaded is noted now, since this one has to return straight to its caller. */
__attribute__((used)) void *route_dlopen(const char *file, int mode)
{
    cover_deep_library(file, mode);
    note_libraries();
    if (file && strchr(file, '/'))
        note_path(READ, AT_FDCWD, file);
    else if (file)
        note_text(SOUGHT_LIBRARY, file);
    return NEXT(dlopen);
}

TRAMPOLINE(dlopen);

EXPORT int dlclose(void *library)
{
    note_libraries();
    libraries_noted = 0; /* The rest move up in the loader's list. */
    return NEXT(dlclose)(library);
}

/* AddressSanitizer otherwise stops a program in which it is not the first library. */
EXPORT const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

static bool is_go_note(int fd, const Elf64_Phdr *segment)
{
    struct {
        Elf64_Nhdr header;
        char owner[4];
    } note;
    off_t at = (off_t)segment->p_offset;
    off_t end = at + (off_t)segment->p_filesz;
    while (at < end && pread(fd, &note, sizeof note, at) == sizeof note) {
        if (!memcmp(note.owner, "Go\0", sizeof note.owner))
            return true;
        at += (off_t)(sizeof note.header + round_up(note.header.n_namesz, 4) + round_up(note.header.n_descsz, 4));
    }
    return false;
}

/* A static program loads no library, and one in Go makes its own system calls. */
static bool bypasses_libc(int fd)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[MAX_SEGMENTS];
    if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG))
        return false;
    if (header.e_ident[EI_CLASS] != ELFCLASS64)
        return true;
    size_t count = least(header.e_phnum, MAX_SEGMENTS);
    if (pread(fd, segments, count * sizeof *segments, (off_t)header.e_phoff) != (ssize_t)(count * sizeof *segments))
        return false;
    bool has_loader = false;
    for (size_t at = 0; at < count; at++) {
        if (segments[at].p_type == PT_INTERP)
            has_loader = true;
        if (segments[at].p_type == PT_NOTE && is_go_note(fd, &segments[at]))
            return true;
    }
    return !has_loader;
}

/* The files that such a program's arguments name are the best guess at what it reads. */
static void note_unseen(const char *path, char *const arguments[])
{
    note_path(UNSEEN, AT_FDCWD, path);
    for (size_t at = 1; arguments && arguments[0] && arguments[at]; at++) {
        const char *equals = strchr(arguments[at], '=');
        const char *named = arguments[at][0] == '-' && equals ? equals + 1 : arguments[at];
        struct stat status;
        if (raw_stat(AT_FDCWD, named, &status))
            note_status(S_ISDIR(status.st_mode) ? WALKED : READ, AT_FDCWD, named, &status);
    }
}

/* Returns whether there is such a program. */
static bool note_candidate(const char *path, char *const arguments[])
{
    struct stat status;
    bool exists = raw_stat(AT_FDCWD, path, &status);
    note_status(LOOKED, AT_FDCWD, path, exists ? &status : NULL);
    if (!exists || !S_ISREG(status.st_mode) || !(status.st_mode & S_IXUSR))
        return false;
    int fd = raw_open(path, O_RDONLY);
    if (fd < 0 || bypasses_libc(fd))
        note_unseen(path, arguments);
    if (fd >= 0)
        close(fd);
    return true;
}

static void note_search(const char *file, char *const arguments[])
{
    const char *folders = variable_value("PATH");
    while (folders && *folders) {
        int length = (int)strcspn(folders, ":");
        char path[PATH_MAX];
        bool fits = snprintf(path, sizeof path, "%.*s/%s", length, folders, file) < PATH_MAX;
        if (length && fits && note_candidate(path, arguments))
            return;
        folders += length + strspn(folders + length, ":");
    }
}

void will_start(const char *file, bool search, char *const arguments[])
{
    if (!file || !is_recording())
        return;
    int saved_errno = errno;
    write_gathered();
    if (search && !strchr(file, '/'))
        note_search(file, arguments);
    else
        note_candidate(file, arguments);
    errno = saved_errno;
}

/* A program that is given an environment of its own is recorded all the same. They are copied, since a shell reuses
 * the memory of its variables. */
void read_heritage(struct heritage *found)
{
    static char preload[sizeof PRELOAD + PATH_MAX], log_entry[PATH_MAX], observer_entry[PATH_MAX];
    if (!is_in_a_task() || !environment_entry(OBSERVER_VARIABLE))
        return;
    for (const char *word = preloads_in(environ); *word; word = next_word(word))
        if (memmem(word, word_length(word), RECORDER, strlen(RECORDER)))
            snprintf(preload, sizeof preload, PRELOAD "%.*s", (int)word_length(word), word);
    if (!preload[0])
        return;
    snprintf(log_entry, sizeof log_entry, "%s", environment_entry(LOG_VARIABLE));
    snprintf(observer_entry, sizeof observer_entry, "%s", environment_entry(OBSERVER_VARIABLE));
    *found = (struct heritage){
        .variables = {preload, log_entry, observer_entry},
        .count = 3,
        .library_path = preload + strlen(PRELOAD),
    };
}

/* Whoever names another log, or none, is starting a task of its own or a container. */
bool opts_out(char *const environment[])
{
    const char *own_entry = heritage.variables[1];
    const char *entry = find_entry(environment, own_entry);
    return entry && strcmp(entry, own_entry);
}
