/* What Huawei's kernel driver knows of a caller, and which chips it lets the caller reach. */
#ifndef SIM_NPU_ACCESS_H
#define SIM_NPU_ACCESS_H

#include "machine.h"

extern struct sim_machine *machine;

int is_root(void);
int in_container(void);
int in_virtual_machine(void);
/* Whether this is an unprivileged container that was given device files, and so finds only their chips. */
int is_confined_to_chips(void);
int has_device_file(unsigned id);
int may_open_npu(const struct sim_npu *npu);
int has_vnpus(const struct sim_npu *npu);

/* A confined container occupies the chips that it opens, and keeps the others out of those that aren't shared. The
 * host and privileged containers occupy nothing, and are never kept out. */
int is_occupied(const struct sim_npu *npu);
/* Whether another container keeps the caller out of one of its chips, in which case it gets none of them. */
int is_locked_out(void);
/* Occupies the caller's chips until the process ends. Returns 0 if it is locked out. */
int occupy_chips(void);

/* The chip's memory and time, which the runtime's processes share as CUDA's share a GPU's. */
static inline struct sim_gpu *engine_of(const struct sim_npu *npu)
{
    return &machine->npu_engines[npu - machine->npus];
}

#endif
