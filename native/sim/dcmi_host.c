/* The list of vNPUs to make again at boot, which Huawei's library keeps on its host. */
#include "dcmi_sim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FOLDER "/run/vnpu_cfg_lock"
#define LIST "/etc/vnpu.cfg"
#define LIST_START "vnpu_config_recover:enable\n[vnpu-config start]\n"
#define LIST_END "[vnpu-config end]\n"

enum { LINE_BYTES = 256 };

/* A container has only its own files, and whatever is mounted in it. */
static const char *locate(const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s%s", in_container() ? "" : machine->ascend_host.files, name);
    return path;
}

static int write_list(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return DCMI_FILE_FAILED;
    int written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written ? DCMI_OK : DCMI_FILE_FAILED;
}

int lock_vnpu_list(int *lock)
{
    char path[PATH_MAX];
    mkdir(locate(LOCK_FOLDER, path), 0700);
    *lock = open(locate(LOCK_FOLDER "/vnpu_cfg_lock_flag", path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*lock < 0)
        return DCMI_OCCUPIED;
    while (flock(*lock, LOCK_EX) != 0 && errno == EINTR)
        continue;
    struct stat status;
    if (stat(locate(LIST, path), &status) == 0 && status.st_size > 0)
        return DCMI_OK;
    int result = write_list(path, LIST_START LIST_END);
    if (result != DCMI_OK)
        close(*lock);
    return result;
}

/* On the host the list becomes a new file each time, so a container that mounts only the file soon has a stale one. */
static int replace_list(const char *text)
{
    char path[PATH_MAX];
    locate(LIST, path);
    if (!in_container())
        unlink(path);
    return write_list(path, text);
}

/* Drops the vNPU's line, if the list has one, and adds `added`, which may be empty. */
static int edit_list(const struct sim_npu *npu, unsigned id, const char *added)
{
    char path[PATH_MAX];
    char line[LINE_BYTES];
    char start[LINE_BYTES];
    char *text = NULL;
    size_t size = 0;
    snprintf(start, sizeof start, "%u:%u:", npu->physical, id);
    FILE *old = fopen(locate(LIST, path), "re");
    if (!old)
        return DCMI_FILE_FAILED;
    FILE *edited = open_memstream(&text, &size);
    int changed = *added != '\0';
    while (edited && fgets(line, sizeof line, old)) {
        if (strcmp(line, LIST_END) == 0)
            fputs(added, edited);
        if (strncmp(line, start, strlen(start)) == 0)
            changed = 1;
        else
            fputs(line, edited);
    }
    fclose(old);
    if (!edited || fclose(edited) != 0)
        return DCMI_INTERNAL;
    int result = changed ? replace_list(text) : DCMI_OK;
    free(text);
    return result;
}

int list_vnpu(const struct sim_npu *npu, unsigned id, const char *template)
{
    char line[LINE_BYTES];
    snprintf(line, sizeof line, "%u:%u:npu-smi set -t create-vnpu -i %d -c %d -f %.32s -v %u\n", npu->physical, id,
             npu->card, npu->chip, template, id);
    return edit_list(npu, id, line);
}

int unlist_vnpu(const struct sim_npu *npu, unsigned id)
{
    return edit_list(npu, id, "");
}
