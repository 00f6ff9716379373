"""Checks the records of the pods that HAMi placed against the node's real devices. No I/O."""

from collections.abc import Iterable

from aliquot.drivers.health import unhealthy
from aliquot.kube.hami.pods import check_on_node
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.injection import is_grant_key
from aliquot.model.device import Device
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


def withhold_doubtful(devices: tuple[Device, ...], pods: Iterable[Pod], reader: PodReader) -> tuple[Device, ...]:
    """A pod whose record doesn't fit this node may be on any device of its kind, so none of those is offered.

    The scheduler would count such a record, and see the pod's real device as free.
    """
    doubts: dict[str, str] = {}  # by kind
    for pod in pods:
        is_ours = any(is_grant_key(key) for key in pod.metadata.annotations)
        if pod.ended or is_ours:
            continue
        grants = held_grants(pod, reader)
        if not grants:
            continue
        try:
            check_on_node(pod, reader, devices)
        except InputError as error:
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            note = f"HAMi's pod {name} may be on it, as its record is off: {error}"
            for kind in {piece.kind for grant in grants for piece in grant.slices}:
                # The least, so that the inventory doesn't change with the order of the pods.
                doubts[kind] = min(note, doubts.get(kind, note))
    return tuple(unhealthy(device, doubts[device.kind]) if device.kind in doubts else device for device in devices)
