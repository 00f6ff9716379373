"""npu-exporter's fields, by what follows npu_chip_info_ in their names, with their help texts.

Each group is in the order in which one call to DCMI returns it.
"""

from collections.abc import Mapping

USE = {
    "cube_utilization": "Use of the cube units, in percent.",
    "vector_utilization": "Use of the vector units, in percent.",
    "utilization": "Use of the AI cores, in percent.",
    "overall_utilization": "Use of the chip as a whole, in percent.",
}
HBM = {
    "hbm_total_memory": "Size of the HBM, in MiB.",
    "hbm_used_memory": "HBM in use, in MiB.",
    "hbm_temperature": "Temperature of the HBM, in degrees Celsius.",
    "hbm_bandwidth_utilization": "Use of the HBM's bandwidth, in percent.",
}
DDR = {
    "total_memory": "Size of the DDR memory, in MiB.",
    "used_memory": "DDR memory in use, in MiB.",
}
ECC = {
    "hbm_ecc_enable_flag": "1 if the HBM's error correction is on.",
    "hbm_ecc_single_bit_error_cnt": "Single-bit HBM errors.",
    "hbm_ecc_double_bit_error_cnt": "Double-bit HBM errors.",
    "hbm_ecc_total_single_bit_error_cnt": "Single-bit HBM errors in the chip's life.",
    "hbm_ecc_total_double_bit_error_cnt": "Double-bit HBM errors in the chip's life.",
    "hbm_ecc_single_bit_isolated_pages_cnt": "HBM pages retired for single-bit errors.",
    "hbm_ecc_double_bit_isolated_pages_cnt": "HBM pages retired for double-bit errors.",
}
PCIE = {
    "pcie_tx_p_bw": "PCIe posted requests sent, in MB/ms.",
    "pcie_tx_np_bw": "PCIe non-posted requests sent, in MB/ms.",
    "pcie_tx_cpl_bw": "PCIe completions sent, in MB/ms.",
    "pcie_rx_p_bw": "PCIe posted requests received, in MB/ms.",
    "pcie_rx_np_bw": "PCIe non-posted requests received, in MB/ms.",
    "pcie_rx_cpl_bw": "PCIe completions received, in MB/ms.",
}
HCCS = {
    "hccs_bandwidth_info_total_tx": "Sent over all HCCS links, in GB/s.",
    "hccs_bandwidth_info_total_rx": "Received over all HCCS links, in GB/s.",
}
# A reading has as many of these as the chip has errors.
ERROR_CODES = dict.fromkeys(
    ["error_code", *(f"error_code_{number}" for number in range(1, 10))], "The code of an error that the chip has now."
)

NPU_FIELDS: Mapping[str, str] = {
    **USE,
    **HBM,
    "hbm_utilization": "HBM in use, in percent.",
    **DDR,
    "temperature": "Temperature of the chip, in degrees Celsius.",
    "power": "Power drawn, in watts. On a 310P, by the whole card.",
    "voltage": "Voltage of the chip, in volts.",
    "aicore_current_freq": "Clock of the AI cores, in MHz.",
    "health_status": "1 if the chip is healthy, and 0 if not.",
    "network_status": "1 if the chip's network is healthy, and 0 if not.",
    "process_info_num": "Processes on the chip.",
    **ERROR_CODES,
    **ECC,
    **PCIE,
    **HCCS,
}
# Labels that npu-exporter adds to a field. Of its least, most and mean PCIe traffic, we give the mean.
NPU_FIELD_LABELS: Mapping[str, Mapping[str, str]] = {field: {"pcie_bw_type": "avgPcieBw"} for field in PCIE}
