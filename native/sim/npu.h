/* The state of a simulated Ascend chip. */
#ifndef SIM_NPU_H
#define SIM_NPU_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { SIM_TEMPLATES = 8, SIM_VNPUS = 16, SIM_NPU_USERS = 32, SIM_NPU_ERRORS = 16 };
enum { SIM_FIRST_VNPU_ID = 100 };

struct sim_template {
    char name[16];
    unsigned memory_mib, ai_cores, ai_cpus;
};

/* From Linux 5.17 on, the real driver isn't told of a container's end. It looks when asked to destroy the vNPU. */
enum sim_vnpu_use { SIM_VNPU_UNUSED, SIM_VNPU_OPEN, SIM_VNPU_LEFT };

struct sim_vnpu {
    unsigned exists, template, group;
    unsigned open; /* an enum sim_vnpu_use */
};

/* A process. Its percentage is of its vNPU's AI cores, or with vNPU 0 of the chip's. */
struct sim_npu_user {
    unsigned pid, memory_mib, percent, vnpu;
};

/* Bits, so that a call can name the families that answer it. 910A stands for the whole first generation. */
enum family { FAMILY_310P = 1, FAMILY_910A = 2, FAMILY_910B = 4, FAMILY_910C = 8, FAMILY_950 = 16 };

/* What the driver knows of the host that it runs on. */
struct sim_ascend_host {
    char files[1024];                 /* stands for / in the paths of the driver's files, outside containers */
    uint64_t root_device, root_inode; /* a process with another root is in a container */
    unsigned owner;                   /* the user who built the machine, and counts as its root */
    _Atomic unsigned nobody_is_root, is_virtual_machine, is_smp;
    _Atomic unsigned multi_die_policy;
    _Atomic unsigned super_pod, server_in_super_pod;
};

struct sim_npu {
    char name[32], variant[32], product[32];
    unsigned family;
    unsigned die[5];
    int card, chip;
    unsigned physical;
    unsigned memory_mib, ai_cores, ai_cpus; /* 0 AI CPUs: they are shared, and never run out */
    _Atomic unsigned lost, health, hung;
    _Atomic int forced_celsius; /* -1 for none */
    uint8_t address[16];        /* of its RoCE port */
    unsigned address_bytes;     /* 4, 16, or 0 for none */
    unsigned error_count, errors[SIM_NPU_ERRORS];
    struct sim_npu_user users[SIM_NPU_USERS]; /* pid 0 is nobody */
    _Atomic unsigned is_shared, has_made_up_occupant;
    uint64_t occupant; /* a container's mount namespace, for as long as a process holds a shared lock on this */
    unsigned template_count;
    struct sim_template templates[SIM_TEMPLATES];
    struct sim_vnpu vnpus[SIM_VNPUS];
};

static inline unsigned sim_vnpu_id(const struct sim_npu *npu, unsigned slot)
{
    return SIM_FIRST_VNPU_ID + SIM_VNPUS * npu->physical + slot;
}

static inline struct sim_vnpu *sim_vnpu_by_id(struct sim_npu *npu, unsigned id)
{
    unsigned slot = id - sim_vnpu_id(npu, 0);
    return slot < SIM_VNPUS && npu->vnpus[slot].exists ? &npu->vnpus[slot] : NULL;
}

#define EACH_USER(name, npu) for (struct sim_npu_user *name = (npu)->users; name < (npu)->users + SIM_NPU_USERS; name++)

#endif
