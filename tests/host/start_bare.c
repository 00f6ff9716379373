/* start_bare PROGRAM starts it with no environment, in each way that libc has. Its arguments are the way and "it's". */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;
static char *empty[] = {NULL};

#define ARGUMENTS(way) ((char *[]){program, way, "it's", NULL})
#define IN_CHILD(call)                                                                                                 \
    do {                                                                                                               \
        if (vfork() == 0) {                                                                                            \
            call;                                                                                                      \
            _exit(1);                                                                                                  \
        }                                                                                                              \
        wait(NULL);                                                                                                    \
    } while (0)

static void exec_in_handler(int number)
{
    (void)number;
    execve(program, ARGUMENTS("handler"), empty);
}

int main(int count, char **arguments)
{
    program = arguments[count - 1];
    int fd = open(program, O_RDONLY);
    IN_CHILD(execve(program, ARGUMENTS("execve"), empty));
    IN_CHILD(execve(program, ARGUMENTS("null"), NULL));
    IN_CHILD(execvpe(program, ARGUMENTS("execvpe"), empty));
    IN_CHILD(execle(program, program, "execle", "it's", NULL, empty));
    IN_CHILD(fexecve(fd, ARGUMENTS("fexecve"), empty));
    IN_CHILD(execveat(AT_FDCWD, program, ARGUMENTS("execveat"), empty, 0));
    posix_spawn(NULL, program, NULL, NULL, ARGUMENTS("posix_spawn"), empty);
    wait(NULL);
    posix_spawnp(NULL, program, NULL, NULL, ARGUMENTS("posix_spawnp"), empty);
    wait(NULL);

    clearenv();
    IN_CHILD(execv(program, ARGUMENTS("execv")));
    IN_CHILD(execvp(program, ARGUMENTS("execvp")));
    IN_CHILD(execl(program, program, "execl", "it's", NULL));
    IN_CHILD(execlp(program, program, "execlp", "it's", NULL));
    char command[4096];
    char line[4096];
    snprintf(command, sizeof command, "unset LD_PRELOAD; %s system \"it's\"; exit 7", program);
    if (WEXITSTATUS(system(command)) != 7 || !system(NULL))
        return 1;
    snprintf(command, sizeof command, "%s popen \"it's\"", program);
    FILE *pipe = popen(command, "r");
    if (!fgets(line, sizeof line, pipe) || pclose(pipe) || write(STDOUT_FILENO, line, strlen(line)) < 0)
        return 2;
    if (environ) /* The caller's own must be left alone. */
        return 3;
    signal(SIGUSR1, exec_in_handler);
    raise(SIGUSR1);
    return 4;
}
