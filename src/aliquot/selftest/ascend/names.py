"""The names of the chips' checks, and of their part of a recording, in the order in which they run."""

from aliquot.selftest.slices.names import SLICE_CHECKS

SOFT_PREFIX = "soft-"
SOFT_CHECKS = tuple(SOFT_PREFIX + name for name in SLICE_CHECKS)
CHECKS = ("ascend-discovery", "ascend-templates", "ascend-share-flag", *SOFT_CHECKS)
VNPUS_PART = "vnpus"
PARTS = (VNPUS_PART,)
