"""What a compute cap costs a job that works in pulses. Shares are in percent of the device.

A device is busy or idle, so a job that uses a third of it uses all of it for a third of the time. Under a cap it runs
at full speed only while it has credit, and after a pause it has what its cap earns in BANK_S.
"""

import math

BANK_S = 0.1  # IDLE_BANK_NS in the limiter's budget.c
# A job that runs out also waits for the next resume instant, which adds up to this much to the delay of a short pulse.
RESUME_FACTOR = 1.6


def cap_never_reached(busy_s: float, period_s: float) -> int:
    """Return the least cap whose credit can't run out, if no sampling period has more work than this one.

    The work of two periods may be one pulse, where they meet.
    """
    pulse_s = 2 * busy_s
    share = max(pulse_s / (pulse_s + BANK_S), busy_s / period_s)
    return min(100, math.ceil(100 * share))


def most_slowdown(used_percent: float, old_cores: int, new_cores: int, factor: float = 1) -> float:
    """Return by how much of its time a job can get slower, however long its pulses. 0.05 is a twentieth."""
    return factor * (used_percent / new_cores - used_percent / old_cores)


def cores_within(slowdown: float, used_percent: float, old_cores: int, factor: float = 1) -> int:
    """Return the least share for which `most_slowdown` is no more than this."""
    if not used_percent:
        return 0
    work = factor * used_percent
    return min(old_cores, math.ceil(work / (slowdown + work / old_cores)))
