#include "cgroups.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

uint64_t cgroup_id(const char *folder)
{
    struct statfs filesystem;
    struct stat status;
    if (statfs(folder, &filesystem) != 0 || filesystem.f_type != CGROUP2_SUPER_MAGIC)
        return 0;
    return stat(folder, &status) == 0 && S_ISDIR(status.st_mode) ? status.st_ino : 0;
}

struct sim_cgroup_limit *cgroup_own_limit(struct sim_machine *machine, const struct sim_gpu *gpu, uint64_t id)
{
    for (unsigned at = 0; at < machine->cgroup_limits_used; at++) {
        struct sim_cgroup_limit *limit = &machine->cgroup_limits[at];
        if (limit->cgroup == id && &machine->gpus[limit->gpu] == gpu)
            return limit;
    }
    return NULL;
}

struct sim_cgroup_limit *cgroup_limit_at(struct sim_machine *machine, const struct sim_gpu *gpu, const char *folder)
{
    char path[PATH_MAX];
    size_t length = (size_t)snprintf(path, sizeof path, "%s", folder);
    for (uint64_t id; length + sizeof "/.." <= sizeof path && (id = cgroup_id(path));) {
        struct sim_cgroup_limit *limit = cgroup_own_limit(machine, gpu, id);
        if (limit)
            return limit;
        length += (size_t)sprintf(path + length, "/..");
    }
    return NULL;
}

/* This process's place in the hierarchy of version 2, such as /a/b. */
static int read_own_cgroup(char path[PATH_MAX])
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return 0;
    char line[PATH_MAX];
    int found = 0;
    while (!found && fgets(line, sizeof line, file))
        found = sscanf(line, "0::%4095[^\n]", path) == 1;
    fclose(file);
    return found;
}

/* A container may have only a part of the hierarchy mounted, whose top is the mount's root. */
static int find_own_folder(char folder[PATH_MAX])
{
    char path[PATH_MAX];
    FILE *file = read_own_cgroup(path) ? fopen("/proc/self/mountinfo", "re") : NULL;
    if (!file)
        return 0;
    char line[PATH_MAX], root[1024], point[1024];
    int found = 0;
    while (!found && fgets(line, sizeof line, file)) {
        if (!strstr(line, " - cgroup2 ") || sscanf(line, "%*s %*s %*s %1023s %1023s", root, point) != 2)
            continue;
        size_t skipped = strcmp(root, "/") == 0 ? 0 : strlen(root);
        if (strncmp(path, root, skipped) == 0)
            found = snprintf(folder, PATH_MAX, "%s%s", point, path + skipped) < PATH_MAX && cgroup_id(folder);
    }
    fclose(file);
    return found;
}

struct sim_cgroup_limit *cgroup_limit_here(struct sim_machine *machine, const struct sim_gpu *gpu)
{
    char folder[PATH_MAX];
    if (!machine->cgroup_limits_used || !find_own_folder(folder))
        return NULL;
    return cgroup_limit_at(machine, gpu, folder);
}

static uint64_t countable(const struct sim_seat *seat)
{
    return minus(seat->memory_bytes, seat->managed_bytes);
}

uint64_t cgroup_used(struct sim_gpu *gpu, const struct sim_cgroup_limit *limit)
{
    uint64_t bytes = 0;
    for (struct sim_seat *seat = gpu->seats; seat < gpu->seats + gpu->seats_used; seat++)
        if (seat->cgroup == limit->cgroup && sim_claimant(seat))
            bytes += minus(countable(seat), seat->uncounted_bytes);
    return bytes;
}

int cgroup_admits(struct sim_gpu *gpu, struct sim_seat *seat, uint64_t bytes)
{
    struct sim_cgroup_limit *limit = cgroup_limit_here(sim_beside_library(), gpu);
    if (!limit)
        return 1;
    /* What a process took before there was a limit is never counted. Its newest memory is taken to be freed first. */
    uint64_t held_before = minus(countable(seat), bytes);
    seat->uncounted_bytes = seat->cgroup == limit->cgroup ? least(seat->uncounted_bytes, held_before) : held_before;
    seat->cgroup = limit->cgroup;
    return cgroup_used(gpu, limit) <= limit->hard_bytes;
}
