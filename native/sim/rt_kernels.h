/* What rt_launches.c needs to know of the kernels that rt_kernels.c has registered. */
#ifndef SIM_RT_KERNELS_H
#define SIM_RT_KERNELS_H

#include "rt_sim.h"

enum behaviour behaviour_of(const char *name);
/* The function that was registered under this stub, or NULL. */
struct object *function_of_stub(const void *stub);
/* The name of the binary's kernel for a tiling key, or NULL. */
const char *kernel_with_key(const struct object *binary, uint64_t key);

#endif
