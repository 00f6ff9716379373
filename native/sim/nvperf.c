/* libnvperf_dcgm_host.so, through which DCGM reads the counters of GPUs before Hopper. It only has to be found. */
#include "common.h"

EXPORT int NVPW_InitializeHost(void *parameters)
{
    (void)parameters;
    return 0;
}
