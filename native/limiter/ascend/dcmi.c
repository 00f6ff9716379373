/* Asks DCMI how much of a chip's memory this process holds. In a container it lists processes by their ids in there. */
#include "ascend_limiter.h"

#include <dlfcn.h>
#include <unistd.h>

enum { DCMI_OK = 0, MOST_PROCESSES = 256 }; /* It takes no size for its list, and writes up to 64 today. */

struct process {
    int32_t pid;
    uint64_t memory_bytes;
};

static const char *const library_names[] = {
    "libdcmi.so",
    "/usr/local/dcmi/libdcmi.so",
    "/usr/local/Ascend/driver/lib64/driver/libdcmi.so",
};

static struct dcmi {
    int (*init)(void);
    int (*find_chip)(int *card, int *chip, unsigned physical_id);
    int (*list_processes)(int card, int chip, struct process *out, int *count);
} dcmi;
static atomic_bool is_loaded;

static struct address {
    atomic_flag was_sought;
    atomic_bool is_known;
    int card, chip;
} addresses[MAX_SLICES];

static void load(void)
{
    void *library = NULL;
    for (unsigned at = 0; at < COUNT(library_names) && !library; at++)
        library = real_dlopen()(library_names[at], RTLD_LAZY);
    if (library) {
        dcmi = (struct dcmi){
            .init = real_dlsym()(library, "dcmi_init"),
            .find_chip = real_dlsym()(library, "dcmi_get_card_id_device_id_from_phyid"),
            .list_processes = real_dlsym()(library, "dcmi_get_device_resource_info"),
        };
    }
    dlerror();
    is_loaded = dcmi.init && dcmi.find_chip && dcmi.list_processes && dcmi.init() == DCMI_OK;
}

/* A thread that finds another at it goes on without, since that one may be waiting for the loader's lock. */
void find_chip_in_dcmi(const struct slice *slice)
{
    static atomic_flag was_tried = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&was_tried))
        load();
    struct address *address = &addresses[slice->index];
    if (is_loaded && !atomic_flag_test_and_set(&address->was_sought))
        address->is_known = dcmi.find_chip(&address->card, &address->chip, slice->physical_id) == DCMI_OK;
}

bool read_npu_usage(const struct slice *slice, uint64_t *bytes)
{
    const struct address *address = &addresses[slice->index];
    struct process processes[MOST_PROCESSES];
    int count = 0;
    if (!address->is_known || dcmi.list_processes(address->card, address->chip, processes, &count) != DCMI_OK)
        return false;
    pid_t own_pid = getpid();
    for (int at = 0; at < count && at < MOST_PROCESSES; at++) {
        *bytes = processes[at].memory_bytes;
        if (processes[at].pid == own_pid)
            return *bytes < HUGE_BYTES;
    }
    return false;
}
