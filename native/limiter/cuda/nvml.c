/* NVML: our own questions to it, and the two calls in which it must report the slice as the device. */
#include "cuda_limiter.h"

#include <dlfcn.h>
#include <string.h>

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory);
EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory);

static struct nvml {
    nvmlReturn_t (*init)(void);
    nvmlReturn_t (*by_uuid)(const char *, nvmlDevice_t *);
    nvmlReturn_t (*uuid)(nvmlDevice_t, char *, unsigned);
    nvmlReturn_t (*memory)(nvmlDevice_t, nvmlMemory_t *);
    nvmlReturn_t (*memory_v2)(nvmlDevice_t, nvmlMemory_v2_t *);
    nvmlReturn_t (*processes)(nvmlDevice_t, unsigned *, nvmlProcessInfo_t *);
    nvmlReturn_t (*samples)(nvmlDevice_t, nvmlProcessUtilizationSample_t *, unsigned *, unsigned long long);
    nvmlReturn_t (*utilization)(nvmlDevice_t, nvmlUtilization_t *);
} nvml;
#define NVML(name, ...) (nvml.name ? nvml.name(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

static _Atomic(nvmlDevice_t) handles[MAX_SLICES];

static bool load(bool even_if_unused)
{
    static atomic_bool loaded;
    int flags = even_if_unused ? RTLD_LAZY : RTLD_LAZY | RTLD_NOLOAD;
    void *library = loaded ? NULL : real_dlopen()("libnvidia-ml.so.1", flags);
    if (library) {
        dlsym_function *find = real_dlsym();
        struct nvml found = {
            .init = find(library, "nvmlInit_v2"),
            .by_uuid = find(library, "nvmlDeviceGetHandleByUUID"),
            .uuid = find(library, "nvmlDeviceGetUUID"),
            .memory = find(library, "nvmlDeviceGetMemoryInfo"),
            .memory_v2 = find(library, "nvmlDeviceGetMemoryInfo_v2"),
            .processes = find(library, "nvmlDeviceGetComputeRunningProcesses_v3"),
            .samples = find(library, "nvmlDeviceGetProcessUtilization"),
            .utilization = find(library, "nvmlDeviceGetUtilizationRates"),
        };
        if (!found.processes)
            found.processes = find(library, "nvmlDeviceGetComputeRunningProcesses_v2");
        lock(SETUP_LOCK);
        if (!loaded)
            nvml = found;
        loaded = true;
        unlock(SETUP_LOCK);
    }
    dlerror();
    return loaded;
}

/* NULL if there is no NVML. */
static nvmlDevice_t handle_of(const struct slice *slice)
{
    nvmlDevice_t handle = handles[slice->index];
    if (!handle && load(true) && NVML(init, ) == NVML_SUCCESS && NVML(by_uuid, slice->uuid, &handle) == NVML_SUCCESS)
        handles[slice->index] = handle;
    return handles[slice->index];
}

bool list_processes(const struct slice *slice, struct processes *out)
{
    nvmlDevice_t handle = handle_of(slice);
    out->count = MAX_PROCESSES;
    bool listed = handle && NVML(processes, handle, &out->count, out->all) == NVML_SUCCESS;
    if (!listed)
        out->count = 0;
    return listed;
}

unsigned read_samples(const struct slice *slice, uint64_t after_us, nvmlProcessUtilizationSample_t *out, unsigned room)
{
    nvmlDevice_t handle = host_pid() ? handle_of(slice) : handles[slice->index];
    unsigned count = room;
    if (!handle || NVML(samples, handle, out, &count, after_us) != NVML_SUCCESS)
        return 0;
    return (unsigned)least(count, room);
}

bool gpu_is_idle(const struct slice *slice)
{
    nvmlDevice_t handle = handles[slice->index];
    nvmlUtilization_t percent;
    return handle && NVML(utilization, handle, &percent) == NVML_SUCCESS && percent.gpu == 0;
}

/* Overwrites the device's figures with the slice's. Returns false if they are to stay as they are. */
static bool report(nvmlDevice_t device, unsigned long long *total, unsigned long long *used, unsigned long long *spare)
{
    char uuid[96];
    if (NVML(uuid, device, uuid, sizeof uuid) != NVML_SUCCESS)
        return false;
    const struct slice *slice = slice_with_uuid(uuid);
    if (!slice)
        return false;
    bool is_whole = slice->granted.memory_bytes == *total && slice->granted.cores == 100;
    if ((is_whole && !has_been_resized()) || !counters_open())
        return false;
    struct memory_use use = memory_use(slice);
    /* NVML's total is not CUDA's, and a process may use NVML alone. */
    if (slice->is_always_counted && use.total_bytes / MIB >= *total / MIB)
        return false;
    *total = use.total_bytes;
    *used = use.total_bytes - use.free_bytes;
    *spare = use.free_bytes;
    return true;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    load(true);
    nvmlReturn_t result = NVML(memory, device, memory);
    if (result == NVML_SUCCESS)
        report(device, &memory->total, &memory->used, &memory->free);
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    load(true);
    nvmlReturn_t result = NVML(memory_v2, device, memory);
    if (result == NVML_SUCCESS && report(device, &memory->total, &memory->used, &memory->free))
        memory->reserved = 0;
    return result;
}

void *nvml_hook(const char *name, void **real_function)
{
    bool first = !strcmp(name, "nvmlDeviceGetMemoryInfo");
    if (!first && strcmp(name, "nvmlDeviceGetMemoryInfo_v2"))
        return NULL;
    if (real_function && load(false))
        *real_function = first ? (void *)nvml.memory : (void *)nvml.memory_v2;
    return first ? (void *)nvmlDeviceGetMemoryInfo : (void *)nvmlDeviceGetMemoryInfo_v2;
}
