/* A library to open with RTLD_DEEPBIND. With LINKED it links to the driver, and otherwise looks its functions up. */
#include "common.h"
#include "cuda_abi.h"
#include "nvml_abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(base, suffix, since, parameters) CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments) CUresult base##suffix parameters;
#include "cuda_calls.h"
nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory);

#ifdef LINKED
#define CUDA(name) name
#define NVML(name) name
#else
#define CUDA(name) ((__typeof__(&name))dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_DEEPBIND), #name))
#define NVML(name) ((__typeof__(&name))dlsym(dlopen("libnvidia-ml.so.1", RTLD_LAZY), #name))
#endif

static void try(const char *route, __typeof__(&cuMemAlloc_v2) allocate)
{
    CUdeviceptr address;
    printf("%s: %s\n", route, allocate(&address, 3000 * MIB) == CUDA_ERROR_OUT_OF_MEMORY ? "limited" : "escaped");
    fflush(stdout);
}

static CUresult by_call(CUdeviceptr *out, size_t bytes)
{
    return CUDA(cuMemAlloc_v2)(out, bytes);
}

__attribute__((constructor)) static void start(void)
{
    CUcontext context;
    if (CUDA(cuInit)(0) || CUDA(cuDevicePrimaryCtxRetain)(&context, 0) || CUDA(cuCtxSetCurrent)(context))
        exit(3);
    try("constructor", by_call);
}

#ifdef LINKED
static __typeof__(&cuMemAlloc_v2) const volatile table[] = {cuMemAlloc_v2};
#endif

void allocate(void)
{
    void *found;
    try("call", by_call);
    CUDA(cuGetProcAddress)("cuMemAlloc", &found, 11030, 0);
    try("cuGetProcAddress", found);
    CUDA(cuGetProcAddress_v2)("cuMemAlloc", &found, 12000, 0, NULL);
    try("cuGetProcAddress_v2", found);
    try("RTLD_DEFAULT", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
#ifdef LINKED
    try("table", table[0]);
    try("RTLD_NEXT", dlsym(RTLD_NEXT, "cuMemAlloc_v2"));
    CUdeviceptr address; /* Its address is never taken, so the loader may bind it at this call. */
    printf("lazy call: %s\n", cuMemAllocManaged(&address, 3000 * MIB, 1) ? "limited" : "escaped");
#endif
    nvmlDevice_t device;
    nvmlMemory_t memory;
    if (NVML(nvmlInit_v2)() || NVML(nvmlDeviceGetHandleByIndex_v2)(0, &device) ||
        NVML(nvmlDeviceGetMemoryInfo)(device, &memory))
        exit(4);
    printf("NVML: %s\n", memory.total < 3000 * MIB ? "limited" : "escaped");
    fflush(stdout);
}

/* Prints the percentage of the time for which its kernels ran. */
void burn(void)
{
    enum { ON_CREDIT = 3, KERNELS = 20 };
    CUmodule module;
    CUfunction kernel;
    uint64_t each_ns = 10 * MS;
    uint64_t began = 0;
    if (CUDA(cuModuleLoadData)(&module, ".entry burn() {}") || CUDA(cuModuleGetFunction)(&kernel, module, "burn"))
        exit(5);
    for (int count = 0; count < ON_CREDIT + KERNELS; count++) {
        if (count == ON_CREDIT)
            began = now_ns();
        if (CUDA(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&each_ns}, NULL) ||
            CUDA(cuCtxSynchronize)())
            exit(6);
    }
    printf("busy: %d\n", (int)(100 * KERNELS * each_ns / (now_ns() - began)));
    fflush(stdout);
}
