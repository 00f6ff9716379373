"""The names of the GPU's checks, and of its parts of a recording, in the order in which they run."""

CHECKS = ("memory-limit", "cap-30", "cap-70", "caps-side-by-side", "compute-figures", "memory-figures")
# Those that teach most come first, in case the recording is cut short.
PARTS = ("fields", "samples", "memory", "caps", "time-slices", "calls", "frameworks", "kernel-names")
