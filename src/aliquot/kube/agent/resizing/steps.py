"""Changes one container's limits. These functions may wait for its lock, for a bounded time."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aliquot.drivers import limiter
from aliquot.kube.objects.resizes import Report, Step
from aliquot.model.grant import Slice
from aliquot.model.resize import Refusal, ResizeRefusedError, with_limits


def in_use(files: Sequence[Path]) -> Path:
    """Return the one of a container's counters files that its processes hold memory in, if any do."""
    return next((path for path in files[1:] if limiter.read_counters(path).pids), files[0])


def carry_out(step: Step, files: Sequence[Path], old: Sequence[Slice], objection: Refusal | None) -> Report:
    """Put a Step's limits in force, unless there is an objection. An earlier run of the agent may have done so."""
    counters = in_use(files)
    report = _carry_out(step, counters, old, objection)
    if report.refusal is None:
        # The container's next run may get another file. If this fails, `put_back` goes on trying.
        for spare in set(files) - {counters}:
            with suppress(ResizeRefusedError):
                limiter.set_limits(spare, None, old, with_limits(step.slices, report.limits_mib))
    return report


def _carry_out(step: Step, counters: Path, old: Sequence[Slice], objection: Refusal | None) -> Report:
    refusal = objection
    if refusal is None:
        try:
            return _success(step, limiter.set_limits(counters, None, old, step.slices, yielding=step.yielding))
        except ResizeRefusedError as error:
            refusal = error.refusal
    # After a refusal the scheduler counts the old size, so there must be none while the new one holds.
    live = limiter.read_limits(counters, old)
    if live and live != tuple(old) and _is_outcome(step, old, live):
        return _success(step, live)
    return refused(step, refusal)


def refused(step: Step, refusal: Refusal) -> Report:
    return Report(version=1, step=step.number, refusal=refusal)


def _success(step: Step, slices: Sequence[Slice]) -> Report:
    return Report(version=1, step=step.number, limits_mib=tuple(piece.memory_mib for piece in slices))


def _is_outcome(step: Step, old: Sequence[Slice], live: tuple[Slice, ...]) -> bool:
    """Return whether the Step can lead to these sizes. A container can write any in its counters."""
    if not step.yielding:
        return live == step.slices
    sizes = zip(step.slices, live, old, strict=True)
    is_between = all(new.memory_mib <= now.memory_mib <= before.memory_mib for new, now, before in sizes)
    return is_between and live == with_limits(step.slices, [piece.memory_mib for piece in live])


def put_back(counters: Path, slices: tuple[Slice, ...], *, was_resized: bool) -> bool:
    """Give the limiter these sizes if it has others, and return whether it had. Raise ResizeRefusedError on failure."""
    live = limiter.read_limits(counters, slices)
    if live is None and was_resized:
        # The limiter goes by its grant file, which the kubelet updates late. If it can't be resized, it never was.
        with suppress(ResizeRefusedError):
            limiter.set_limits(counters, None, slices, slices)
    if live in (None, slices):
        return False
    limiter.set_limits(counters, None, slices, slices)
    return True
