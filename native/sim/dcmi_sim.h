/* What the files of the simulated libdcmi.so share. */
#ifndef SIM_DCMI_SIM_H
#define SIM_DCMI_SIM_H

#include "dcmi_abi.h"
#include "npu_access.h"

int find_npu(int card, int chip, int outputs_given, struct sim_npu **found);

/* Declares `npu`, or returns the error that a real driver gives for this chip and these outputs. */
#define WITH_NPU(card, chip, outputs_given)                                                                            \
    struct sim_npu *npu;                                                                                               \
    int refusal = find_npu(card, chip, (outputs_given), &npu);                                                         \
    if (refusal != DCMI_OK)                                                                                            \
    return refusal

/* Declares `npu` as WITH_NPU does, and also returns an error if the chip's family doesn't answer this call. */
#define WITH_FAMILY(families, card, chip, outputs_given)                                                               \
    WITH_NPU(card, chip, outputs_given);                                                                               \
    if (!(npu->family & (families)))                                                                                   \
    return DCMI_UNSUPPORTED

enum { NEWER_910 = FAMILY_910B | FAMILY_910C, ANY_910 = FAMILY_910A | NEWER_910 };

/* An Ascend 950 answers the calls that take a card and a chip only while dcmi_v2.c is passing one on. */
extern _Thread_local int is_v2_call;
int speaks_only_v2(void);

const char *driver_version(void);

/* dcmi_sharing.c */
int lacks_a_die(const struct sim_npu *npu);

/* dcmi_network.c */
int describe_super_pod(const struct sim_npu *npu, struct super_pod_info *info, unsigned size);

/* dcmi_host.c */
/* Takes the lock on the driver's list of vNPUs, and creates the list if need be. Close `*lock` afterwards. */
int lock_vnpu_list(int *lock);
int list_vnpu(const struct sim_npu *npu, unsigned id, const char *template);
int unlist_vnpu(const struct sim_npu *npu, unsigned id);

struct load {
    unsigned memory_mib, percent;
};

/* Of one vNPU, or with 0 of the chip. The caller holds the machine's lock. */
struct load load_of(struct sim_npu *npu, unsigned vnpu);

/* Declared here for dcmi_v2.c, which passes calls on to them. */
EXPORT int dcmi_get_device_chip_info_v2(int card, int chip, struct chip_info_v2 *info);
EXPORT int dcmi_get_device_die_v2(int card, int chip, int kind, unsigned die[5]);
EXPORT int dcmi_get_device_health(int card, int chip, unsigned *health);
EXPORT int dcmi_get_device_info(int card, int chip, int command, unsigned query, void *out, unsigned *size);
EXPORT int dcmi_get_device_hbm_info(int card, int chip, struct hbm_info *info);
EXPORT int dcmi_get_device_utilization_rate(int card, int chip, int kind, unsigned *percent);
EXPORT int dcmi_get_device_multi_utilization_rate(int card, int chip, struct utilization_info *info);
EXPORT int dcmi_get_device_temperature(int card, int chip, int *celsius);
EXPORT int dcmi_get_device_power_info(int card, int chip, int *deciwatts);
EXPORT int dcmi_get_device_voltage(int card, int chip, unsigned *centivolts);
EXPORT int dcmi_get_device_frequency(int card, int chip, int kind, unsigned *mhz);
EXPORT int dcmi_get_device_errorcode_v2(int card, int chip, int *count, unsigned *codes, unsigned room);
EXPORT int dcmi_get_device_ecc_info(int card, int chip, int kind, struct ecc_info *info);
EXPORT int dcmi_get_device_network_health(int card, int chip, unsigned *result);
EXPORT int dcmi_get_device_pcie_info_v2(int card, int chip, struct pcie_info *info);
EXPORT int dcmi_get_device_share_enable(int card, int chip, int *is_shared);
EXPORT int dcmi_set_device_share_enable(int card, int chip, int is_shared);
EXPORT int dcmi_get_device_resource_info(int card, int chip, struct process_info *processes, int *count);

#endif
