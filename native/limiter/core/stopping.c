/* A job whose limits can't be applied gets no device. */
#include "limiter.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static void say_stopped(const char *runtime_name, const char *file, const char *problem, const char *remedy)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    char path[PATH_MAX];
    path_beside_library(path, sizeof path, file);
    if (!atomic_flag_test_and_set(&said))
        say("%s is stopped, because this job's limits can't be applied. %s: %s.%s", runtime_name, path, problem,
            remedy);
}

bool can_apply_limits(const char *runtime_name, const char *grant_problem)
{
    if (grant_problem) {
        say_stopped(runtime_name, "grant/grant.json", grant_problem, "");
        return false;
    }
    if (counters_open())
        return true;
    const char *remedy = "";
    if (errno == ENOSPC || errno == EDQUOT)
        remedy = " Free some space on its disk.";
    else if (errno == ENOENT)
        remedy = " In a pod, the node's agent was older than the webhook: upgrade it, and create the pod again.";
    say_stopped(runtime_name, "counters", strerror(errno), remedy);
    return false;
}
