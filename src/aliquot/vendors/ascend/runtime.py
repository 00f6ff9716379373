"""What Ascend Docker Runtime reads from a container. It trims the names of variables first."""

ASCEND_DEVICES = "ASCEND_VISIBLE_DEVICES"
ASCEND_TEMPLATE = "ASCEND_VNPU_SPECS"

# With these it hands out more than a grant.
RUNTIME_OPTIONS = "ASCEND_RUNTIME_OPTIONS"
RUNTIME_SOCKETS = "MOUNT_BY_RUNTIME_FOR_DP"

NPU_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"  # CANN reads this one, in each program.
