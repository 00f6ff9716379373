"""What advice may suggest, and how sure it has to be."""

import math
from typing import NamedTuple

from aliquot.config.config import Config

AT_LIMIT = 0.95
KNOWN = 0.8  # of its time, for a figure to count as measured
LEAST_SAVING = 0.1
MEMORY_STEP_MIB = 256


class Rules(NamedTuple):
    config: Config = Config()
    headroom: float = 0.2
    least_hours: float = 24
    namespace: str | None = None  # the only one to advise
    slowdown: float = 0.05  # the most that less compute may add to a job's time, whatever its pulses
    # A job that stays within this share of the device may be advised to drop its cap. With 0, none is.
    uncapped_cores: int = 50
    # Bounds on a suggestion. An upper one takes from its headroom, and there is no suggestion if too little is left.
    least_memory_mib: int = 0
    most_memory_mib: int | None = None
    least_cores: int = 0
    most_cores: int | None = None


def is_at_limit(used: float | None, limit: int | None) -> bool:
    if not used or not limit:
        return False
    return used >= AT_LIMIT * limit


def round_up(amount: int, step: int) -> int:
    return math.ceil(amount / step) * step
