"""The calls into NVML, DCGM and CUDA's driver."""
