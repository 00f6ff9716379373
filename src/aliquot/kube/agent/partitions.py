"""Compares a device's partitions, such as vNPUs, with the pods on its node. No I/O.

A driver doesn't say whose a partition is, and reports one as unused until its container opens it. So a partition counts
as leaked only when no pod could own it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aliquot.drivers.base import Partition, Partitioner
from aliquot.kube.objects import injection
from aliquot.kube.objects.held import held_grants
from aliquot.model.device import Device
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


class Audit(NamedTuple):
    leaked: tuple[Partition, ...]  # nobody's, so safe to destroy
    surplus: Counter[str]  # by template: more than running containers account for, the leaked included


def audit(
    device: Device, partitions: Sequence[Partition], pods: Iterable[Pod], reader: PodReader, partitioner: Partitioner
) -> Audit:
    """The pods must have been read after the device, since a partition is made only after its pod is bound."""
    granted_templates: set[str] = set()
    running_templates = Counter[str]()
    any_could_be_owned = False  # by a pod that has the whole device, or one that we didn't place
    for pod in pods:
        if pod.ended:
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
                if piece.id != device.id:
                    continue
                if piece.template is None:
                    any_could_be_owned = True
                    continue
                granted_templates.add(piece.template)
                if grant.container in pod.status.running():
                    running_templates[piece.template] += 1

    surplus = Counter(partition.template for partition in partitions) - running_templates
    if any_could_be_owned:
        return Audit(leaked=(), surplus=surplus)
    leaked = tuple(each for each in partitions if each.template not in granted_templates and not each.in_use)
    return Audit(leaked=leaked, surplus=surplus)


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
