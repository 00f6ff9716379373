/* The few calls that the tests' and the benchmarks' C programs make, on CUDA, or with -DASCEND on AscendCL.
 * Those that return an int give the driver's status. The others end the program if they fail. */
#include "common.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        int failure = (call);                                                                                          \
        if (failure) {                                                                                                 \
            fprintf(stderr, "%s: error %d\n", #call, failure);                                                         \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

#ifdef ASCEND
#include "device_ascend.h"
#else
#include "device_cuda.h"
#endif
