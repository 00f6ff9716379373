/* The state of one simulated machine: a file that every simulated driver library maps. */
#ifndef SIM_MACHINE_H
#define SIM_MACHINE_H

#include "common.h"
#include "dcgm_state.h"
#include "npu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { SIM_DEVICES = 64, SIM_XIDS = 16 };

enum { SIM_SEATS = 128, SIM_MARKS = 1024, SIM_PERIODS = 128 };

enum { SIM_MIG_SLICES = 7, SIM_MIG_PROFILES = 8, SIM_INSTANCE_IDS = 15 };

/* Nanoseconds at full activity, and from SIM_PCIE_TX on, bytes. TX leaves the GPU. */
enum sim_counter {
    SIM_BUSY,     /* with anything, copies included */
    SIM_GRAPHICS, /* with kernels */
    SIM_SM,
    SIM_OCCUPANCY,
    SIM_TENSOR,
    SIM_DRAM,
    SIM_FP64,
    SIM_FP32,
    SIM_FP16,
    SIM_PCIE_TX,
    SIM_PCIE_RX,
    SIM_NVLINK_TX,
    SIM_NVLINK_RX,
    SIM_COUNTERS
};

/* A seat's counters at two points of its device time. What is queued counts as an even blend, so between them is a
 * line. */
struct sim_account {
    uint64_t from_ns, to_ns;
    double at_from[SIM_COUNTERS], at_to[SIM_COUNTERS];
};

/* Which processes have work on a GPU, and whose turn it is, as of `clock`. See engine.c. */
struct sim_runlist {
    uint64_t clock, turn_left_ns;
    unsigned count;
    struct sim_runner {
        unsigned seat, serial;
        uint64_t submitted_ns, done_ns; /* device time, summed over the seat's life */
        int spins;                      /* it keeps its turns once that is done */
    } runners[SIM_SEATS];               /* the first is running */
};

/* One process on one GPU. It is taken while its process holds a lock on the seat's first byte of the file. */
struct sim_seat {
    _Atomic unsigned serial, contexts;
    _Atomic uint64_t memory_bytes;
    _Atomic uint64_t cgroup;                         /* whose limit it is held to, or 0 */
    _Atomic uint64_t managed_bytes, uncounted_bytes; /* the parts of its memory that this limit doesn't see */
    _Atomic uint64_t busy[SIM_PERIODS]; /* a sampling period's number, above 32 bits of nanoseconds used in it */
    _Atomic uint64_t marks_made, marks_stamped;
    struct sim_mark {
        _Atomic uint64_t work_ns, reached_at;
    } marks[SIM_MARKS];
    struct sim_runlist drafts[2];
    _Atomic uint64_t done_ns, accounts_made; /* these and the accounts carry on from one process to the next */
    struct sim_account accounts[2];          /* accounts_made % 2 is current */
};

/* NVML and CUDA number these alike. */
enum { SIM_COMPUTE_SHARED = 0, SIM_COMPUTE_PROHIBITED = 2, SIM_COMPUTE_EXCLUSIVE = 3 };

/* A size of GPU instance. A GPU's memory is a row of equal positions, and an instance takes neighbouring ones. */
struct sim_mig_profile {
    char name[16];
    unsigned index, id; /* NVML describes a profile by the one, and makes an instance by the other */
    unsigned slices, multiprocessors, memory_mib;
    unsigned size, starts; /* how many positions it takes, and a bit for each that may be the first */
    unsigned has_media;    /* it takes the GPU's only JPEG and optical flow engines */
};

/* A GPU instance is bare until it has a compute instance. A simulated one has at most one, which fills it. */
enum sim_stage { SIM_GONE, SIM_BARE, SIM_READY };

/* A GPU, or a MIG instance, which has its own memory and runs beside the others. */
struct sim_gpu {
    char name[96];
    char uuid[48];
    uint64_t memory_bytes, reserved_bytes;
    unsigned minor, bus, numa, nvlink_set; /* set 0 is no NVLink */
    int cc_major, cc_minor;
    unsigned multiprocessors, power_limit_w;
    unsigned sm_clock_mhz, memory_clock_mhz, dram_gb_per_s, pcie_generation, nvlinks;
    unsigned parent; /* an instance's GPU's index plus 1, and 0 for a GPU */
    /* Only an instance has these. A process that uses it holds a shared lock on `stage`. */
    unsigned instance_id, start;
    struct sim_mig_profile profile;
    _Atomic enum sim_stage stage;
    /* Only a GPU has these. */
    unsigned mig_slices, mig_positions, mig_profile_count;
    struct sim_mig_profile mig_profiles[SIM_MIG_PROFILES];
    _Atomic unsigned instance_places[SIM_INSTANCE_IDS]; /* by id: an index of the machine's `instances` plus 1, or 0 */
    double past_totals[SIM_COUNTERS];                   /* what its destroyed instances added to its counters */
    _Atomic unsigned mig, pending_mig;
    unsigned mig_is_fault; /* the mode was injected, and ends when the GPU's faults are cleared */
    _Atomic unsigned lost, needs_reset, hung, padded;
    _Atomic int forced_celsius; /* -1 for none */
    _Atomic unsigned compute_mode;
    _Atomic unsigned xid_count;
    _Atomic unsigned xids[SIM_XIDS];
    _Atomic unsigned seats_used, serials;
    _Atomic uint64_t runlist; /* a version, above 16 bits that say which draft is current */
    struct sim_seat seats[SIM_SEATS];
};

enum { SIM_CGROUP_LIMITS = 256 };

/* On one GPU. See cgroups.h. */
struct sim_cgroup_limit {
    _Atomic uint64_t cgroup, soft_bytes, hard_bytes;
    unsigned gpu;
    char folder[500];
};

struct sim_machine {
    uint64_t pid_namespace; /* the one that counts as the host's */
    uint64_t boot_time_ns;  /* since 1970 */
    uint64_t started_ns;
    union {
        pthread_mutex_t lock; /* for the vNPUs, MIG instances and XIDs */
        char on_any_architecture[64];
    };
    unsigned gpu_count, npu_count;
    unsigned instances_made;
    uid_t owner; /* who built the machine, and counts as root */
    _Atomic unsigned nobody_is_privileged;
    _Atomic unsigned lottery;       /* each period's utilisation is given to one process */
    _Atomic unsigned nvidia_driver; /* the version's first number */
    _Atomic unsigned cgroup_limits_used;
    struct sim_cgroup_limit cgroup_limits[SIM_CGROUP_LIMITS];
    struct sim_gpu gpus[SIM_DEVICES], instances[SIM_DEVICES];
    struct sim_npu npus[SIM_DEVICES];
    char ascend_version[32]; /* empty for a recent one */
    _Atomic int vnpu_mode;
    struct sim_ascend_host ascend_host;
    struct sim_dcgm dcgm;
    struct sim_gpu npu_engines[SIM_DEVICES]; /* each chip's memory, seats and runlist */
};

/* The GPU's instance with the lowest id from `id` on that has reached `stage`, or NULL. */
struct sim_gpu *sim_instance_from(struct sim_machine *machine, const struct sim_gpu *gpu, unsigned id,
                                  enum sim_stage stage);

#define EACH_INSTANCE_AT(stage, name, machine, gpu)                                                                    \
    for (struct sim_gpu *name = sim_instance_from(machine, gpu, 0, stage); name;                                       \
         name = sim_instance_from(machine, gpu, name->instance_id + 1, stage))
/* Those that programs can run on, which NVML calls MIG devices. */
#define EACH_INSTANCE(name, machine, gpu) EACH_INSTANCE_AT(SIM_READY, name, machine, gpu)
#define EACH_GPU_INSTANCE(name, machine, gpu) EACH_INSTANCE_AT(SIM_BARE, name, machine, gpu)

static inline struct sim_gpu *sim_whole(struct sim_machine *machine, struct sim_gpu *gpu)
{
    return gpu->parent ? &machine->gpus[gpu->parent - 1] : gpu;
}

/* The id, and index, of the compute instance profile that fills an instance: 0 to 3 for 1 to 4 slices, and 4 for 7. */
static inline unsigned sim_compute_profile(const struct sim_gpu *instance)
{
    return (unsigned)least(instance->profile.slices - 1, 4);
}

static inline void sim_wait_while_hung(const struct sim_gpu *gpu)
{
    while (gpu->hung)
        sleep_ns(10 * MS);
}

static inline int sim_linked(const struct sim_gpu *gpu, const struct sim_gpu *peer)
{
    return gpu->nvlink_set && gpu->nvlink_set == peer->nvlink_set;
}

/* Each returns NULL on failure. */
struct sim_machine *sim_map(const char *path, int create);
struct sim_machine *sim_beside_library(void);
/* The GPU or instance whose UUID has the same first `length` characters. */
struct sim_gpu *sim_by_uuid(struct sim_machine *machine, const char *uuid, size_t length);

void sim_lock(struct sim_machine *machine);
void sim_unlock(struct sim_machine *machine);

/* A process's POSIX lock on the byte of the state at `field`. */
int sim_claim(const void *field);
/* 0 if nobody has claimed it. Otherwise the claimant's id on the host, or -1 if that can't be seen from here. */
int sim_claimant(const void *field);
/* The claimant's id in the caller's own PID namespace, or 0 if it has none there. */
int sim_claimant_here(const void *field);
/* A lock that any number of processes may hold at once, and that `sim_claimant` reports too. */
int sim_share(const void *field);

#endif
