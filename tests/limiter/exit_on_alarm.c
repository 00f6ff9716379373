/* Launches until a signal's handler calls exit. POSIX forbids that, and programs do it all the same. */
#include "cuda_abi.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define CALL(base, suffix, since, parameters) CUresult base##suffix parameters;
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments) CALL(base, suffix, since, parameters)
#include "cuda_calls.h"

static const char PTX[] = ".version 6.0\n.target sm_52\n.address_size 64\n.visible .entry nothing() { ret; }\n";

static void leave(int number)
{
    (void)number;
    exit(0);
}

int main(void)
{
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    if (cuModuleLoadData(&module, PTX) || cuModuleGetFunction(&kernel, module, "nothing"))
        return 2;
    /* The first launch starts a thread, and libc itself can't exit from the middle of that. */
    CUresult result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    signal(SIGALRM, leave);
    ualarm(10000, 0);
    while (result == CUDA_SUCCESS)
        result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return 3;
}
