/* Reaches the driver in each way that a program can, and prints what happened. */
#include "common.h"
#include "cuda_abi.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define CALL(base, suffix, since, parameters) CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    CUresult base##suffix parameters;                                                                                  \
    CUresult base##suffix##_ptsz parameters;
#include "cuda_calls.h"

static void try(const char *route, void *function, int async)
{
    CUdeviceptr address;
    CUresult result = async ? ((__typeof__(&cuMemAllocAsync))function)(&address, 3000 * MIB, NULL)
                            : ((__typeof__(&cuMemAlloc_v2))function)(&address, 3000 * MIB);
    printf("%s: %d\n", route, result);
}

int main(void)
{
    CUcontext context;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *found;
    void *again;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    try("linked", cuMemAlloc_v2, 0);
    try("linked, per thread", cuMemAllocAsync_ptsz, 1);
    try("dlsym", dlsym(library, "cuMemAlloc_v2"), 0);
    try("dlsym, per thread", dlsym(library, "cuMemAllocAsync_ptsz"), 1);
    try("RTLD_DEFAULT", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"), 0);
    try("RTLD_NEXT", dlsym(RTLD_NEXT, "cuMemAlloc_v2"), 0);
    cuGetProcAddress("cuMemAlloc", &found, 11030, 0);
    try("cuGetProcAddress", found, 0);
    ((__typeof__(&cuGetProcAddress_v2))dlsym(library, "cuGetProcAddress_v2"))("cuMemAllocAsync", &found, 12000, 2,
                                                                              NULL);
    try("cuGetProcAddress_v2, per thread", found, 1);
    cuGetProcAddress("cuGetProcAddress", &again, 12000, 0);
    ((__typeof__(&cuGetProcAddress_v2))again)("cuMemAlloc", &found, 12000, 1, NULL);
    try("cuGetProcAddress by itself", found, 0);

    int versions[] = {11030, 11040, 12050};
    void *expected[] = {cuCtxCreate_v2, cuCtxCreate_v3, cuCtxCreate_v4};
    for (int at = 0; at < 3; at++)
        if (cuGetProcAddress_v2("cuCtxCreate", &found, versions[at], 0, NULL) || found != expected[at])
            return 2;
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__ /* which have handlers of their own */
    for (int number = 1; number < 32; number++) {
        struct sigaction action = {0};
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            return 3;
    }
#endif
    return 0;
}
