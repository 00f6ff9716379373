"""The names of the GPU's checks, and of its parts of a recording, in the order in which they run."""

from aliquot.selftest.slices.names import SLICE_CHECKS

LIMITER_CHECKS = SLICE_CHECKS
MIG_CHECKS = ("mig-placements", "mig-overlap", "mig-memory", "mig-neighbour")
CHECKS = (*LIMITER_CHECKS, *MIG_CHECKS)

MIG_PART = "mig-profiles"
# Those that teach most come first, in case the recording is cut short.
LIMITER_PARTS = ("fields", "samples", "memory", "caps", "time-slices", "calls", "frameworks", "kernel-names")
PARTS = (MIG_PART, *LIMITER_PARTS)
