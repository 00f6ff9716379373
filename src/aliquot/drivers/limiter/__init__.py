"""Reads and changes the counters file that a job's limiters share. docs/limiter.md has the protocol.

Never call these from one of the job's own processes that uses a device: closing the file would drop its locks.
"""

from aliquot.drivers.limiter.counters import Counters, counted_slices, read_counters, read_open_counters
from aliquot.drivers.limiter.layout import COUNTERS_BYTES
from aliquot.drivers.limiter.limits import make_resizable, read_limits, reset_counters
from aliquot.drivers.limiter.resizing import check_resizable, set_limits
from aliquot.drivers.limiter.wishes import Wishes, deny_wishes, is_wishing, read_wishes

__all__ = [
    "COUNTERS_BYTES",
    "Counters",
    "Wishes",
    "check_resizable",
    "counted_slices",
    "deny_wishes",
    "is_wishing",
    "make_resizable",
    "read_counters",
    "read_limits",
    "read_open_counters",
    "read_wishes",
    "reset_counters",
    "set_limits",
]
