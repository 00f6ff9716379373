/* Field values: many figures in one call, each of which can fail by itself. */
#include "nvml_sim.h"

#define ALL_LINKS 0xFFFFFFFFu

/* A narrow value leaves the rest of the union as the caller had it. */
static nvmlReturn_t narrow(nvmlFieldValue_t *field, int supported, unsigned value)
{
    SUPPORTED_IF(supported);
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.uiVal = value;
    return NVML_SUCCESS;
}

static nvmlReturn_t wide(nvmlFieldValue_t *field, int supported, uint64_t value)
{
    SUPPORTED_IF(supported);
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field->value.ullVal = value;
    return NVML_SUCCESS;
}

/* In KiB, spread evenly over the links. */
static nvmlReturn_t link_traffic(struct sim_gpu *gpu, nvmlFieldValue_t *field, enum sim_counter counter,
                                 struct activity *activity)
{
    SUPPORTED_IF(gpu->nvlinks && (field->scopeId == ALL_LINKS || field->scopeId < gpu->nvlinks));
    if (!activity->at_ns)
        activity_read(machine, gpu, activity);
    unsigned parts = field->scopeId == ALL_LINKS ? 1 : gpu->nvlinks;
    return wide(field, 1, (uint64_t)(activity->totals[counter] / 1024 / parts));
}

static nvmlReturn_t fill(struct sim_gpu *gpu, nvmlFieldValue_t *field, struct activity *activity)
{
    int remaps_rows = gpu->cc_major >= 8; /* Older GPUs retire pages. */
    switch (field->fieldId) {
    case NVML_FI_DEV_ECC_CURRENT:
    case NVML_FI_DEV_ECC_PENDING:
        return narrow(field, 1, 1);
    case NVML_FI_DEV_ECC_SBE_VOL_TOTAL:
    case NVML_FI_DEV_ECC_SBE_AGG_TOTAL:
        return wide(field, 1, 0);
    case NVML_FI_DEV_ECC_DBE_VOL_TOTAL:
    case NVML_FI_DEV_ECC_DBE_AGG_TOTAL:
        return wide(field, 1, gpu->needs_reset);
    case NVML_FI_DEV_RETIRED_SBE:
        return narrow(field, !remaps_rows, 0);
    case NVML_FI_DEV_RETIRED_DBE:
    case NVML_FI_DEV_RETIRED_PENDING:
        return narrow(field, !remaps_rows, gpu->needs_reset);
    case NVML_FI_DEV_REMAPPED_COR:
    case NVML_FI_DEV_REMAPPED_FAILURE:
        return narrow(field, remaps_rows, 0);
    case NVML_FI_DEV_REMAPPED_UNC:
    case NVML_FI_DEV_REMAPPED_PENDING:
        return narrow(field, remaps_rows, gpu->needs_reset);
    case NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_L0 ... NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL:
        return wide(field, gpu->nvlinks > 0, 0);
    case NVML_FI_DEV_PERF_POLICY_POWER ... NVML_FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS:
        return wide(field, 1, 0);
    case NVML_FI_DEV_MEMORY_TEMP:
        return narrow(field, has_hbm(gpu), sensed_celsius(machine, gpu) + 4);
    case NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION:
        return wide(field, 1, sensed_energy_mj(machine, gpu));
    case NVML_FI_DEV_POWER_INSTANT:
        return narrow(field, 1, sensed_power_mw(machine, gpu));
    case NVML_FI_DEV_PCIE_REPLAY_COUNTER:
        return narrow(field, 1, 0);
    case NVML_FI_DEV_NVLINK_LINK_COUNT:
        return narrow(field, 1, gpu->nvlinks);
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
        return link_traffic(gpu, field, SIM_NVLINK_TX, activity);
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
        return link_traffic(gpu, field, SIM_NVLINK_RX, activity);
    default:
        return NVML_ERROR_NOT_SUPPORTED;
    }
}

EXPORT nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
    WITH_GPU(device, fields && count > 0);
    struct activity activity = {0};
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->nvmlReturn = fill(gpu, field, &activity);
        field->timestamp = (long long)(clock_ns(CLOCK_REALTIME) / US);
        field->latencyUsec = 0;
    }
    return NVML_SUCCESS;
}
