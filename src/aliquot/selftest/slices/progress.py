"""A worker's true share of the device, from the work that it finished. No I/O."""

from bisect import bisect_right

from aliquot.selftest.slices.messages import Progress


def work_done_s(progress: Progress, moment: float) -> float:
    """Return the seconds of work finished by a moment. Between two looks, it is taken to have gone on evenly."""
    after = bisect_right(progress, moment, key=lambda look: look[0])
    if after == 0:
        return 0
    if after == len(progress):
        _, done_in_all = progress[-1]
        return done_in_all
    earlier, done_earlier = progress[after - 1]
    later, done_later = progress[after]
    return done_earlier + (done_later - done_earlier) * (moment - earlier) / (later - earlier)


def percent_of_device(progress: Progress, start: float, end: float) -> float:
    return 100 * (work_done_s(progress, end) - work_done_s(progress, start)) / (end - start)
