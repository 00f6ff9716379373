/* A simulated chip's sensors. Each family answers only what Huawei's own exporter asks of it. */
#include "access.h"
#include "dcmi_sim.h"
#include "engine.h"

#include <string.h>

enum { WITH_HBM = ANY_910 | FAMILY_950, SINCE_910B = NEWER_910 | FAMILY_950 };
enum { DDR_OF_910A_MIB = 15039, PERIODS_IN_A_READING = 3 };

struct load load_of(struct sim_npu *npu, unsigned vnpu)
{
    uint64_t memory_mib = 0;
    double percent = 0;
    EACH_USER (user, npu) {
        if (!user->pid || (vnpu && user->vnpu != vnpu))
            continue;
        const struct sim_vnpu *part = vnpu ? NULL : sim_vnpu_by_id(npu, user->vnpu);
        memory_mib += user->memory_mib;
        double share_of_chip = part ? (double)npu->templates[part->template].ai_cores / npu->ai_cores : 1;
        percent += user->percent * share_of_chip;
    }
    return (struct load){.memory_mib = (unsigned)least(memory_mib, npu->memory_mib),
                         .percent = (unsigned)least((uint64_t)(percent + 0.5), 100)};
}

/* What was injected, and what the runtime's processes hold and ran. */
static struct load chip_load(struct sim_npu *npu)
{
    sim_lock(machine);
    struct load load = load_of(npu, 0);
    sim_unlock(machine);
    struct sim_gpu *engine = engine_of(npu);
    if (!engine->seats_used)
        return load;
    uint64_t memory_mib = load.memory_mib + round_up(engine_memory_used(engine), MIB) / MIB;
    double percent = load.percent + 100 * engine_recent(engine, SIM_BUSY, PERIODS_IN_A_READING);
    return (struct load){.memory_mib = (unsigned)least(memory_mib, npu->memory_mib),
                         .percent = (unsigned)least((uint64_t)(percent + 0.5), 100)};
}

static int celsius_of(struct sim_npu *npu)
{
    int forced = npu->forced_celsius;
    return forced >= 0 ? forced : (int)(38 + npu->physical % 4 + chip_load(npu).percent * 3 / 10);
}

EXPORT int dcmi_get_device_hbm_info(int card, int chip, struct hbm_info *info)
{
    WITH_FAMILY(WITH_HBM, card, chip, info != NULL);
    struct load load = chip_load(npu);
    *info = (struct hbm_info){.size_mib = npu->memory_mib,
                              .mhz = 1600,
                              .used_mib = load.memory_mib,
                              .celsius = celsius_of(npu) - 4,
                              .bandwidth_percent = load.percent / 2};
    return DCMI_OK;
}

/* This is DDR. A 910A has some beside its HBM, for its own CPUs, and the newer 910s report none. */
EXPORT int dcmi_get_device_memory_info_v3(int card, int chip, struct memory_info *info)
{
    WITH_NPU(card, chip, info != NULL);
    unsigned size_mib = 0;
    if (npu->family == FAMILY_310P)
        size_mib = npu->memory_mib;
    else if (npu->family == FAMILY_910A)
        size_mib = DDR_OF_910A_MIB;
    unsigned used_mib = npu->family & WITH_HBM ? size_mib / 16 : chip_load(npu).memory_mib;
    *info = (struct memory_info){.size_mib = size_mib, .available_mib = size_mib - used_mib};
    return DCMI_OK;
}

static int families_that_report(int utilization_kind)
{
    switch (utilization_kind) {
    case DCMI_USE_AI_CORE:
        return FAMILY_310P | WITH_HBM;
    case DCMI_USE_VECTOR:
        return FAMILY_310P | SINCE_910B;
    case DCMI_USE_HBM:
        return WITH_HBM;
    case DCMI_USE_OVERALL:
        return SINCE_910B;
    default:
        return 0;
    }
}

EXPORT int dcmi_get_device_utilization_rate(int card, int chip, int kind, unsigned *percent)
{
    WITH_FAMILY(families_that_report(kind), card, chip, percent != NULL);
    struct load load = chip_load(npu);
    if (kind == DCMI_USE_HBM)
        *percent = 100 * load.memory_mib / npu->memory_mib;
    else if (kind == DCMI_USE_VECTOR)
        *percent = load.percent / 4;
    else
        *percent = load.percent;
    return DCMI_OK;
}

EXPORT int dcmi_get_device_multi_utilization_rate(int card, int chip, struct utilization_info *info)
{
    WITH_FAMILY(SINCE_910B, card, chip, info != NULL);
    unsigned percent = chip_load(npu).percent;
    *info = (struct utilization_info){
        .cube = percent * 3 / 4, .vector = percent / 4, .ai_core = percent, .overall = percent};
    return DCMI_OK;
}

EXPORT int dcmi_get_device_temperature(int card, int chip, int *celsius)
{
    WITH_NPU(card, chip, celsius != NULL);
    *celsius = celsius_of(npu);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_power_info(int card, int chip, int *deciwatts)
{
    WITH_FAMILY(WITH_HBM, card, chip, deciwatts != NULL);
    *deciwatts = (int)(905 + 25 * chip_load(npu).percent);
    return DCMI_OK;
}

/* An inference card's controller measures the whole board. */
EXPORT int dcmi_mcu_get_power_info(int card, int *deciwatts)
{
    WITH_FAMILY(FAMILY_310P, card, 0, deciwatts != NULL);
    *deciwatts = (int)(215 + 5 * chip_load(npu).percent);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_voltage(int card, int chip, unsigned *centivolts)
{
    WITH_NPU(card, chip, centivolts != NULL);
    *centivolts = chip_load(npu).percent ? 87 : 79;
    return DCMI_OK;
}

EXPORT int dcmi_get_device_frequency(int card, int chip, int kind, unsigned *mhz)
{
    WITH_NPU(card, chip, mhz != NULL);
    if (kind != DCMI_AI_CORE_CLOCK)
        return DCMI_UNSUPPORTED;
    if (npu->family & SINCE_910B)
        *mhz = chip_load(npu).percent ? 1800 : 800;
    else
        *mhz = 1000;
    return DCMI_OK;
}

EXPORT int dcmi_get_device_errorcode_v2(int card, int chip, int *count, unsigned *codes, unsigned room)
{
    WITH_NPU(card, chip, count && codes);
    sim_lock(machine);
    *count = (int)least(npu->error_count, room);
    memcpy(codes, npu->errors, (size_t)*count * sizeof *codes);
    sim_unlock(machine);
    return DCMI_OK;
}

EXPORT int dcmi_get_device_ecc_info(int card, int chip, int kind, struct ecc_info *info)
{
    WITH_FAMILY(kind == DCMI_ECC_OF_HBM ? WITH_HBM : 0, card, chip, info != NULL);
    *info = (struct ecc_info){.enabled = 1};
    return DCMI_OK;
}

EXPORT int dcmi_get_device_network_health(int card, int chip, unsigned *result)
{
    WITH_FAMILY(WITH_HBM, card, chip, result != NULL);
    *result = 0;
    return DCMI_OK;
}

EXPORT int dcmi_get_device_pcie_info_v2(int card, int chip, struct pcie_info *info)
{
    WITH_NPU(card, chip, info != NULL);
    *info = (struct pcie_info){.vendor = 0x19E5, .bus = 0x81 + npu->physical};
    return DCMI_OK;
}

/* A privileged container is told the host's ids. Any other is told of its own processes alone, by its own ids. */
static unsigned listed_pid(struct sim_seat *seat)
{
    if (in_container() && is_administrator())
        return engine_host_pid(seat);
    return seat->contexts ? (unsigned)sim_claimant_here(seat) : 0;
}

/* As in Huawei's, the caller can't say how much room it has. */
EXPORT int dcmi_get_device_resource_info(int card, int chip, struct process_info *processes, int *count)
{
    WITH_NPU(card, chip, processes && count);
    *count = 0;
    sim_lock(machine);
    EACH_USER (user, npu)
        if (user->pid)
            processes[(*count)++] = (struct process_info){(int32_t)user->pid, user->memory_mib * MIB};
    sim_unlock(machine);
    struct sim_gpu *engine = engine_of(npu);
    for (struct sim_seat *seat = engine->seats; seat < engine->seats + engine->seats_used; seat++) {
        unsigned pid = listed_pid(seat);
        if (pid && *count < DCMI_MAX_PROCESSES)
            processes[(*count)++] = (struct process_info){(int32_t)pid, seat->memory_bytes};
    }
    return DCMI_OK;
}

/* These two measure while the caller waits, and only on a chip that is not sliced. */
EXPORT int dcmi_get_pcie_link_bandwidth_info(int card, int chip, struct pcie_bandwidth *info)
{
    WITH_FAMILY(FAMILY_910B, card, chip, info && info->window_ms >= 1 && info->window_ms <= 2000);
    if (has_vnpus(npu))
        return DCMI_NOT_PERMITTED;
    sleep_ns((uint64_t)info->window_ms * MS);
    unsigned mean = chip_load(npu).percent / 10;
    *info = (struct pcie_bandwidth){.window_ms = info->window_ms, .rx_completions = {0, 2 * mean, mean}};
    return DCMI_OK;
}

EXPORT int dcmi_get_hccs_link_bandwidth_info(int card, int chip, struct hccs_bandwidth *info)
{
    WITH_FAMILY(NEWER_910, card, chip, info && info->window_ms >= 1 && info->window_ms <= 1000);
    if (has_vnpus(npu))
        return DCMI_NOT_PERMITTED;
    sleep_ns((uint64_t)info->window_ms * MS);
    double sent = chip_load(npu).percent / 8.0;
    *info = (struct hccs_bandwidth){
        .window_ms = info->window_ms, .total_tx = sent, .total_rx = sent / 2, .tx[1] = sent, .rx[1] = sent / 2};
    return DCMI_OK;
}
