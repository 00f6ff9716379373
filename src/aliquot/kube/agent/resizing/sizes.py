"""What a pod's annotations say about the sizes of its slices. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import read_grants
from aliquot.kube.objects.resizes import Record, Report, Step, Wish
from aliquot.model.device import Device
from aliquot.model.grant import Grant, Slice
from aliquot.model.resize import Refusal, covering, with_limits
from aliquot.podspec.pod import Pod, phases
from aliquot.support.errors import InputError


class PodSizes(NamedTuple):
    grants: dict[str, Grant]  # by holder
    record: Record
    report: Report | None
    wish: Wish | None

    @property
    def open_step(self) -> Step | None:
        """The Step that has no Report yet."""
        step = self.record.step
        if step is None or (self.report and self.report.step == step.number):
            return None
        return step

    @property
    def open_wish(self) -> Wish | None:
        """The Wish that has not been served yet."""
        if self.wish is None:
            return None
        is_under_way = self.record.step is not None and self.record.step.wish == self.wish.number
        return self.wish if is_under_way or self.wish.number != self.record.wish else None

    def fits(self, step: Step) -> bool:
        """Return whether the Step is for the devices of one of the grants."""
        grant = self.grants.get(step.container)
        return grant is not None and [piece.id for piece in grant.slices] == [piece.id for piece in step.slices]

    def in_force(self, holder: str) -> tuple[Slice, ...]:
        """Return a holder's slices as they were last reported. The scheduler rewrites the grant a little later."""
        step, report = self._step_of(holder), self.report
        if step and report and report.step == step.number and len(report.limits_mib) == len(step.slices):
            return with_limits(step.slices, report.limits_mib)
        return self.grants[holder].slices

    def at_most(self, holder: str) -> tuple[Slice, ...]:
        """Return the largest sizes that a holder's limiter may have at this moment."""
        step = self._step_of(holder)
        if step and self.open_step:
            return covering(self.in_force(holder), step.slices)
        return self.in_force(holder)

    def memory_by_device(self) -> Counter[str]:
        """Return the most MiB that the pod's limits allow at one time."""
        most: Counter[str] = Counter()
        for holders in phases([(grant.role, holder) for holder, grant in self.grants.items()]):
            together: Counter[str] = Counter()
            for holder in holders:
                together.update({piece.id: piece.memory_mib for piece in self.at_most(holder)})
            most |= together
        return most

    def _step_of(self, holder: str) -> Step | None:
        step = self.record.step
        return step if step and step.container == holder and self.fits(step) else None


def read_sizes(pod: Pod, unseen: Mapping[str, str] | None = None) -> PodSizes:
    """Raise InputError if a grant or the Record can't be read. `unseen` are annotations that the watch may not show."""
    annotations = {**pod.metadata.annotations, **(unseen or {})}
    return PodSizes(
        grants={grant.container: grant for grant in read_grants(pod)},
        record=resizes.read(Record, annotations) or Record(version=1),
        report=resizes.readable(Report, annotations),
        wish=resizes.readable(Wish, annotations),
    )


def why_no_room(sizes: PodSizes, step: Step, neighbours: Iterable[Pod], devices: Sequence[Device]) -> Refusal | None:
    """Check the open Step's growth against the node's other pods. The scheduler has too, so this is a safeguard."""
    pairs = zip(sizes.in_force(step.container), step.slices, strict=True)
    growing = {new.id for old, new in pairs if new.memory_mib > old.memory_mib}
    if not growing:
        return None
    total_mib = sizes.memory_by_device()
    for pod in neighbours:
        # The scheduler gives nothing more to a node that has a pod whose grants it can't read.
        with suppress(InputError):
            total_mib += read_sizes(pod).memory_by_device()
    for device in devices:
        if device.id in growing and total_mib[device.id] > device.memory_mib:
            excess = f"{total_mib[device.id]} MiB, and it has {device.memory_mib}"
            return Refusal("no-room", f"the limits of the pods on {device.id} would add up to {excess}.")
    return None
