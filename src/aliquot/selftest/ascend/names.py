"""The names of the chips' checks, and of their part of a recording, in the order in which they run."""

CHECKS = ("ascend-discovery", "ascend-templates")
VNPUS_PART = "vnpus"
PARTS = (VNPUS_PART,)
