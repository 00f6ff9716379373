"""The slices that a bound pod holds."""

from aliquot.kube.hami.pods import hami_grants
from aliquot.kube.objects.injection import read_grants
from aliquot.model.grant import Grant
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


def held_grants(pod: Pod, reader: PodReader) -> tuple[Grant, ...] | None:
    """By our grants, or else by HAMi's record. None if the pod may be using devices that we can't name."""
    try:
        return checked_grants(pod, reader)
    except InputError:
        return None


def checked_grants(pod: Pod, reader: PodReader) -> tuple[Grant, ...]:
    """The same, but raises InputError with the reason."""
    grants = read_grants(pod)
    holders = {grant.container for grant in grants}
    others = (container for container, _ in pod.spec.in_start_order() if container.name not in holders)
    limits = (item for container in others for item in container.resources.limits.items())
    if any(str(value) != "0" and reader.names.is_ours(name) for name, value in limits):
        if grants:
            raise InputError("only some of its containers have a grant")
        return hami_grants(pod, reader)
    if any(piece.kind not in reader.config.kinds for grant in grants for piece in grant.slices):
        raise InputError("its kind of device is no longer in the configuration")
    return grants
