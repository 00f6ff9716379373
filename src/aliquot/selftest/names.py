"""The names of the checks, and of the parts of a recording, in the order in which they run."""

GPU_CHECKS = ("memory-limit", "cap-30", "cap-70", "caps-side-by-side", "compute-figures", "memory-figures")
ASCEND_CHECKS = ("ascend-discovery", "ascend-templates")
CHECKS = (*GPU_CHECKS, *ASCEND_CHECKS)

# Those that teach most come first, in case the recording is cut short.
GPU_PARTS = ("fields", "samples", "memory", "caps", "time-slices", "calls", "frameworks", "kernel-names")
ASCEND_PART = "vnpus"
PARTS = (ASCEND_PART, *GPU_PARTS)
