"""What is written on a pod at each stage of a resize, and the event that goes with it. No I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import GRANT_PREFIX
from aliquot.kube.objects.resizes import Answer, Record, Report, Step
from aliquot.kube.scheduler.notices import Event
from aliquot.kube.scheduler.resizes.planning import UNDO_REASON
from aliquot.kube.scheduler.resizes.pods import ResizingPod, Write
from aliquot.model.device import Device
from aliquot.model.grant import Slice, with_slices
from aliquot.model.resize import Refusal, describe_size, with_limits
from aliquot.placement.growth import strands_memory

_DENIAL_EVENT_S = 60  # A program may ask again and again.


def beginning(resizing: ResizingPod, step: Step) -> Write:
    record = replace(resizing.record, steps=step.number, step=step)
    return Write(resizing.pod.metadata, resizes.written(record))


def refusing(resizing: ResizingPod, request: str | None, wish: int | None, refusal: Refusal, now: float) -> Write:
    """Serve a request or a wish, or end a step, with the old size."""
    record = _served(resizing.record, request, wish, refusal)
    pod = resizing.pod.metadata
    event = None
    if request is not None:
        event = Event(pod, "ResizeRefused", refusal.message, is_warning=True)
    elif wish is not None and (resizing.told_of_denial is None or now - resizing.told_of_denial > _DENIAL_EVENT_S):
        resizing.told_of_denial = now
        event = Event(pod, "MemoryDenied", f"its memory limit stays as it is: {refusal.message}", is_warning=True)
    return Write(pod, resizes.written(record), event)


def finishing(resizing: ResizingPod, step: Step, report: Report, devices: Sequence[Device], now: float) -> Write:
    """End a step that the agent has reported on. The new grant and the step's end are one write."""
    grant = resizing.grant_of(step.container)
    if report.refusal or grant is None:
        refusal = report.refusal or Refusal("impossible", "it has no such grant.")
        request = step.request if step.trial_for is None else step.trial_for
        return refusing(resizing, request, step.wish, refusal, now)
    if step.trial_for is not None:
        resizing.passed_trial.add(step.container)
        return Write(resizing.pod.metadata, resizes.written(replace(resizing.record, step=None)))
    slices = _yielded(grant.slices, step, report) if step.yielding else step.slices
    pod = resizing.pod.metadata
    key = GRANT_PREFIX + step.container
    record = _served(resizing.record, step.request, step.wish, refusal=None)
    if step.request is not None:
        record = replace(record, answer=Answer(step.request, strands_memory=strands_memory(devices, slices)))
    annotations = resizes.written(record)
    annotations[key] = with_slices(pod.annotations[key], slices)
    return Write(pod, annotations, _event_of(resizing, step, grant.slices, slices))


def _served(record: Record, request: str | None, wish: int | None, refusal: Refusal | None) -> Record:
    record = replace(record, step=None)
    if request is not None:
        record = replace(record, answer=Answer(request, refusal))
    if wish is not None:
        record = replace(record, wish=wish)
    return record


def _yielded(old: tuple[Slice, ...], step: Step, report: Report) -> tuple[Slice, ...]:
    """Return the slices with the limits that the agent got them down to. No report can raise one."""
    if len(report.limits_mib) != len(old):
        return old
    limits_mib = [min(piece.memory_mib, limit) for piece, limit in zip(old, report.limits_mib, strict=True)]
    return with_limits(step.slices, limits_mib)


def _event_of(resizing: ResizingPod, step: Step, old: Sequence[Slice], new: Sequence[Slice]) -> Event | None:
    """Loans come and go, so only the first of a run of them has an event."""
    pod = resizing.pod.metadata
    if step.request is not None or step.reason == UNDO_REASON:
        change = f"{step.container} had {describe_size(old)}, and now has {describe_size(new)}"
        message = f"{change}: {step.reason}" if step.reason else change
        return Event(pod, "CutUndone" if step.request is None else "Resized", message, is_warning=False)
    if any(piece.borrowed_mib for piece in new) and not any(piece.borrowed_mib for piece in old):
        message = (
            f"{step.container} has grown past its guaranteed {describe_size(old)}. "
            "It is evicted if another pod needs that memory while it holds it."
        )
        return Event(pod, "Borrowing", message, is_warning=False)
    return None
