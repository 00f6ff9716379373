// A job for benchmarks/detached.py. It adds the times of its start and its end to a file, in nanoseconds.
//
// stamp FILE MILLISECONDS lasts that long. stamp FILE MILLISECONDS FIFO first waits until the FIFO is opened.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
    long long started_ns = now_ns();
    if (argc < 3)
        return 2;
    int file = open(argv[1], O_WRONLY | O_APPEND);
    if (argc > 3 && open(argv[3], O_RDONLY) < 0)
        return 1;
    int milliseconds = atoi(argv[2]);
    if (milliseconds)
        usleep(1000 * milliseconds);
    return dprintf(file, "%lld %lld\n", started_ns, now_ns()) < 0;
}
