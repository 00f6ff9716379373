import pytest

from aliquot.host.usage import Reading
from aliquot.host.watch import IdleTimer

IDLE = Reading(memory_mib=500, peak_memory_mib=500, cores=0, is_busy=False)


def verdicts(timeout_s, readings_at, seconds):
    """Return the second and the kind of each warning, and of the first stop."""
    timer = IdleTimer(timeout_s, now=0)
    found = []
    for second in seconds:
        verdict = timer.observe(readings_at(second), second)
        if isinstance(verdict, str):
            found.append((second, "warning"))
        elif verdict:
            return [*found, (second, verdict.reason)]
    return found


@pytest.mark.parametrize(("timeout_s", "warned_at"), [(10, 5), (3600, 3300)])
def test_an_idle_job_is_warned_once_and_then_ended(timeout_s, warned_at):
    assert verdicts(timeout_s, lambda _: [IDLE], range(1, 4000)) == [(warned_at, "warning"), (timeout_s, "idle")]


@pytest.mark.parametrize(
    "readings_at",
    [
        lambda _: [IDLE._replace(is_busy=True)],  # too lightly to count as one percent
        lambda _: [IDLE, IDLE._replace(is_busy=True)],
        lambda _: [IDLE._replace(is_busy=None)],
        lambda second: [IDLE._replace(memory_mib=second)],
        lambda second: [IDLE._replace(paid_until_ns=second)],
        lambda second: [IDLE._replace(is_busy=second % 4 == 0)],
    ],
)
def test_any_use_or_use_that_cannot_be_read_keeps_a_job(readings_at):
    assert verdicts(10, readings_at, range(1, 100)) == []


def test_work_after_a_warning_starts_the_count_again():
    found = verdicts(10, lambda second: [IDLE._replace(is_busy=second == 9)], range(1, 100))
    assert found == [(5, "warning"), (14, "warning"), (19, "idle")]


def test_a_job_has_the_whole_warning_even_if_its_watcher_was_stopped():
    assert verdicts(10, lambda _: [IDLE], [1, *range(500, 600)]) == [(500, "warning"), (505, "idle")]
