"""Compares a device's partitions, such as vNPUs, with the pods on its node. No I/O.

A driver doesn't say whose a partition is, and reports one as unused until its container opens it. So a partition counts
as leaked only when no pod could own it. Those of prepared claims are the exception, since their ledger names each one.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.drivers.base import Partition, Partitioner
from aliquot.kube.dra.ledger import MadePartition, Records
from aliquot.kube.objects import injection
from aliquot.kube.objects.held import held_grants
from aliquot.model.device import MAX_MIG_POSITIONS, Device
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

NO_RECORDS = Records()


class Audit(NamedTuple):
    leaked: tuple[Partition, ...]  # nobody's, so safe to destroy
    surplus: Counter[str]  # by template: more than running containers account for, the leaked included


def audit(
    device: Device,
    partitions: Sequence[Partition],
    pods: Iterable[Pod],
    reader: PodReader,
    partitioner: Partitioner,
    records: Records = NO_RECORDS,
) -> Audit:
    """The pods must have been read after the device, since a partition is made only after its pod is bound."""
    granted_templates: set[str] = set()
    running_templates = Counter[str]()
    any_could_be_owned = False  # by a pod that has the whole device, or one that we didn't place
    live_pods = [pod for pod in pods if not pod.ended]
    recorded_pods = {claim.pod_uid for claim in records.claims}
    for pod in live_pods:
        if pod.metadata.uid in recorded_pods:
            continue
        try:
            grants = injection.read_grants(pod)
        except InputError:
            any_could_be_owned = True
            continue
        with_grants = {grant.container for grant in grants}
        for container, _ in pod.spec.in_start_order():
            if container.name not in with_grants and _may_have_partitions(container, device, reader, partitioner):
                any_could_be_owned = True

        # HAMi's record is good enough to count by, as the scheduler does, but never to destroy by.
        for grant in grants or held_grants(pod, reader) or ():
            for piece in grant.slices:
                if piece.id != device.id or piece.mode == "soft":
                    continue
                if piece.template is None:
                    any_could_be_owned = True
                    continue
                granted_templates.add(piece.template)
                if grant.container in pod.status.running():
                    running_templates[piece.template] += 1

    recorded = _recorded(device, partitions, records)
    unaccounted = [each for each in partitions if not _is_a_live_pods(recorded.get(each), live_pods)]
    surplus = Counter(partition.template for partition in unaccounted) - running_templates
    is_being_cut = any(intent.device_id == device.id for intent in records.intents)
    if any_could_be_owned or is_being_cut:
        return Audit(leaked=(), surplus=surplus)
    # One with a position is a MIG instance. If no claim has it, it is an operator's own.
    suspects = [each for each in partitions if each not in recorded and each.start is None]
    leaked = tuple(each for each in suspects if each.template not in granted_templates and not each.in_use)
    return Audit(leaked=leaked, surplus=surplus)


def with_blocked_positions(
    device: Device, instances: Sequence[Partition], pods: Iterable[Pod], records: Records
) -> Device:
    """Return a GPU in MIG mode with the positions of the instances that no live pod accounts for."""
    live_pods = [pod for pod in pods if not pod.ended]
    recorded = _recorded(device, instances, records)
    blocked: set[int] = set()
    foreign = []
    for instance in sorted(instances, key=lambda each: each.start or 0):
        if not _is_a_live_pods(recorded.get(instance), live_pods):
            blocked.update(_positions(instance))
        if instance not in recorded:
            foreign.append(f"{instance.template} at {instance.start}")
    notes = device.notes
    if foreign:
        note = f"it has MIG instances that Aliquot didn't make, and won't use or destroy: {', '.join(foreign)}"
        notes += (note,)
    return replace(device, mig_blocked=tuple(sorted(blocked)), notes=notes)


def _positions(instance: Partition) -> range:
    first = instance.start or 0
    end = first + instance.size if instance.size else MAX_MIG_POSITIONS
    return range(first, min(end, MAX_MIG_POSITIONS))


def _recorded(device: Device, partitions: Sequence[Partition], records: Records) -> dict[Partition, MadePartition]:
    """Return the partitions that were made for claims, each with its record."""
    found = ((made.among(partitions), made) for made in records.partitions if made.device_id == device.id)
    return {partition: made for partition, made in found if partition is not None}


def _is_a_live_pods(made: MadePartition | None, live_pods: Sequence[Pod]) -> bool:
    owner = made.owner if made else None
    return owner is not None and any(pod.metadata.uid == owner.pod_uid for pod in live_pods)


def _may_have_partitions(container: Container, device: Device, reader: PodReader, partitioner: Partitioner) -> bool:
    """Return whether a container with no grant asks for this vendor's devices in some way."""
    vendor = reader.config.vendor_of(device.kind)
    kind_resources = reader.config.kinds[device.kind].resources.by_role().values()
    for resource in container.resources.limits:
        if resource in kind_resources:
            return True
        if vendor.is_in_hardware_domain(resource.lower()) and reader.names.is_ours(resource):
            return True
    for variable in container.env:
        if variable.name == partitioner.template_variable and (variable.value or variable.value_from):
            return True
    return False
