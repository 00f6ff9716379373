"""The slices that a bound pod holds."""

from aliquot.kube.hami.pods import hami_grants
from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import read_grants
from aliquot.model.grant import Grant, Slice
from aliquot.podspec.kai import has_gpu_from_kai
from aliquot.podspec.pod import Container, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


def held_grants(pod: Pod, reader: PodReader) -> tuple[Grant, ...] | None:
    """Return the pod's grants, or None if it may be using devices that we can't name."""
    try:
        return checked_grants(pod, reader)
    except InputError:
        return None


def checked_grants(pod: Pod, reader: PodReader) -> tuple[Grant, ...]:
    """Return the pod's grants: ours, or else by HAMi's record. Raise InputError if its devices are unknown.

    They are what placement counts: without any loan, and with the greater size of a resize that is under way.
    """
    if has_gpu_from_kai(pod):
        raise InputError("KAI's scheduler chose its GPU")
    grants = read_grants(pod)
    holders = {grant.container for grant in grants}
    for container, _ in pod.spec.in_start_order():
        if container.name in holders:
            continue
        if left := reader.names.left_in(container):
            raise InputError(f"another device plugin gave it {left}")
        if not _asks_for_devices(container, reader):
            continue
        if grants:
            raise InputError("only some of its containers have a grant")
        return hami_grants(pod, reader)
    for grant in grants:
        for piece in grant.slices:
            _check_known(piece, reader)
    if record := resizes.read(resizes.Record, pod.metadata.annotations):
        grants = resizes.set_aside(grants, record.step)
    return tuple(grant.guaranteed() for grant in grants)


def _asks_for_devices(container: Container, reader: PodReader) -> bool:
    limits = container.resources.limits
    return any(str(value) != "0" and reader.names.is_ours(name) for name, value in limits.items())


def _check_known(piece: Slice, reader: PodReader) -> None:
    if piece.kind not in reader.config.kinds:
        raise InputError("its kind of device is no longer in the configuration")
    if piece.mode not in reader.config.vendor_of(piece.kind).modes:
        raise InputError(f"it has a slice in the mode {piece.mode}, which this release can't count")
