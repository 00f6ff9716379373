"""What a pod's containers hold at this moment, going by its grants. No I/O."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.injection import read_grants
from aliquot.model.grant import Grant, Slice
from aliquot.model.holding import Holding, Owner, holding_of_slice, instances_name
from aliquot.podspec.claims import is_claimed, users_of
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


def granted_to(pod: Pod, reader: PodReader) -> Iterator[Holding]:
    """Yield one holding for each slice, however many containers share it."""
    try:
        grants = read_grants(pod) or held_grants(pod, reader) or ()  # Our own need no configuration.
    except InputError:  # Its processes still show, without limits.
        return
    running = pod.status.running()
    for grant in _in_force(grants, running):
        names = _current_users(pod, grant.container, running)
        owner, *sharers = [Owner(pod.metadata.namespace, pod.metadata.name, name) for name in names]
        claim = grant.container if is_claimed(grant.container) else ""
        for position, piece in enumerate(grant.slices):
            holding = _holding(owner, piece, is_running=not running.isdisjoint(names))
            yield replace(holding, position=position, claim=claim, sharers=tuple(sharers))


def _holding(owner: Owner, piece: Slice, is_running: bool) -> Holding:
    if piece.mode == "mig" and piece.template and piece.start is not None:
        instances = instances_name(piece.id, piece.template)
        # Until its container runs, what is at that position may be an earlier pod's instance, with that pod's work.
        return Holding(owner, instances, whole=is_running, memory_mib=piece.memory_mib, start=piece.start)
    # A soft slice always has a limiter, and is not to be charged for what the chip's firmware holds.
    return holding_of_slice(owner, piece, whole=piece.cores == 100 and piece.mode == "fraction")


def _in_force(grants: Sequence[Grant], running: set[str]) -> list[Grant]:
    """An init container and the app containers take turns with the same room. Sidecars and claims keep theirs."""
    starting = [grant for grant in grants if grant.role == "init" and grant.container in running]
    if starting:
        return [grant for grant in grants if grant.role == "sidecar" or grant in starting]
    return [grant for grant in grants if grant.role in ("sidecar", "app")]


def _current_users(pod: Pod, holder: str, running: set[str]) -> list[str]:
    """Return the containers that use a grant, app containers first, so that the first is the same all the pod's life.

    A claim takes its room even if only init containers use it, so the list is never empty.
    """
    users = users_of(pod, holder)
    roles = {container.name: role for container, role in pod.spec.in_start_order()}
    apps = [name for name in users if roles[name] == "app"]
    sidecars = [name for name in users if roles[name] == "sidecar"]
    starting = [name for name in users if roles[name] == "init" and name in running]
    return [*apps, *sidecars, *starting] or users[:1] or [holder]
