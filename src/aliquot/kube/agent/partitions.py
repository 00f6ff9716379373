"""Compares a chip's vNPUs with the pods on its node. No I/O.

DCMI doesn't say whose a vNPU is, and reports one as unused until its container opens it. So a vNPU counts as leaked
only when no pod could own it.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from aliquot.drivers.ascend.dcmi import Npu, Vnpu
from aliquot.kube.objects import injection
from aliquot.kube.objects.held import held_grants
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resource_names import ResourceNames
from aliquot.support.errors import InputError
from aliquot.vendors.ascend.runtime import ASCEND_TEMPLATE


class Audit(NamedTuple):
    leaked: tuple[Vnpu, ...]  # nobody's, so safe to destroy
    surplus: Counter[str]  # by template: more than running containers account for, the leaked included
    scattered_groups: int


def audit(npu: Npu, pods: Iterable[Pod], reader: PodReader) -> Audit:
    """The pods must have been read after the chip, since a vNPU is made only after its pod is bound."""
    granted: set[str | None] = set()
    running = Counter[str | None]()
    for pod in pods:
        if pod.ended:
            continue
        try:
            grants = injection.read_grants(pod)
        except InputError:
            granted.add(None)
            continue
        holders = {grant.container for grant in grants}
        if any(c.name not in holders and _reaches_chips(c, reader.names) for c, _ in pod.spec.in_start_order()):
            granted.add(None)
        # HAMi's record is good enough to count by, as the scheduler does, but never to destroy by.
        for grant in grants or held_grants(pod, reader) or ():
            templates = [piece.template for piece in grant.slices if piece.id == npu.uuid]
            granted.update(templates)
            running.update(templates if grant.container in pod.status.running() else ())

    vnpus = npu.vnpus or ()
    # None stands for a pod that could own any vNPU: one with the whole chip, or one that we didn't place.
    leaked = () if None in granted else tuple(v for v in vnpus if v.template not in granted and not v.in_use)
    surplus = Counter(vnpu.template for vnpu in vnpus)
    surplus.subtract({template: count for template, count in running.items() if template})
    singles = [vnpu.group for vnpu in vnpus if vnpu.ai_cores == 1 and vnpu.group is not None]
    groups = len(set(singles))
    return Audit(leaked, +surplus, groups if groups > (len(singles) + 1) // 2 else 0)


def _reaches_chips(container: Container, names: ResourceNames) -> bool:
    asks = any(name.lower().startswith("huawei.com/") and names.is_ours(name) for name in container.resources.limits)
    return asks or any(v.name == ASCEND_TEMPLATE and (v.value or v.value_from) for v in container.env)
